//! The state of whole trees, as a live run of blindado 0.1 stored it at its start.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{self, Files, LONGEST_PATH, Skipped};
use super::node::{Body, Digest, Node, Time};
use super::record::{Change, Status};
use super::work::{Budget, spread};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    taken: Time,
    folders: BTreeMap<OsString, Folder>,
}

#[derive(Serialize, Deserialize)]
struct Folder {
    node: Node,
    /// Sorted by name.
    entries: Vec<(OsString, Node)>,
}

pub struct Scan {
    pub snapshot: Snapshot,
    pub skipped: Vec<Skipped>,
}

impl Folder {
    fn get(&self, name: &OsStr) -> Option<&Node> {
        let at = self
            .entries
            .binary_search_by(|(entry, _)| entry.as_os_str().cmp(name));
        at.ok().map(|at| &self.entries[at].1)
    }
}

impl Snapshot {
    /// Looks at every entry, and reads no content: an untouched file keeps the digest it has here.
    pub fn rescan(&self, files: &Files) -> anyhow::Result<Scan> {
        let mut budget = Budget::default();
        let mut scan = Scan {
            snapshot: Self {
                taken: Time::of_files(),
                folders: BTreeMap::new(),
            },
            skipped: Vec::new(),
        };
        let mut level: Vec<_> = files.roots().map(Path::to_owned).collect();
        while !level.is_empty() {
            let read = |path: PathBuf| (self.reread(files, &path), path);
            for (folder, path) in spread(std::mem::take(&mut level), read) {
                match folder {
                    Ok(folder) => {
                        budget.spend(&path, folder.entries.len())?;
                        let inner = folder.entries.iter().filter(|(_, node)| node.is_folder());
                        level.extend(inner.map(|(name, _)| path.join(name)));
                        scan.snapshot.folders.insert(path.into(), folder);
                    }
                    Err(error) if files::is_absent(&error) => {}
                    Err(error) => scan.skipped.push((path, error)),
                }
            }
        }
        Ok(scan)
    }

    fn reread(&self, files: &Files, path: &Path) -> io::Result<Folder> {
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(rustix::io::Errno::NAMETOOLONG.into());
        }
        // A root's mode is in no listing, and has to be read before it is opened up.
        let root = files
            .roots()
            .find(|root| root.as_os_str() == path.as_os_str());
        let root = root.map(|root| files.look(root)).transpose()?.flatten();
        let handle = files.folder(path)?;
        let node = root.unwrap_or(Node::new(&rustix::fs::fstat(&handle)?, Body::Folder));
        let known = self.folders.get(path.as_os_str());
        let same_names = known.filter(|known| self.vouches_for(&known.node, &node));
        let names = match same_names {
            Some(known) => known.entries.iter().map(|(name, _)| name.clone()).collect(),
            None => files::names(handle.as_fd())?,
        };
        let mut entries = files::look_at_all(handle.as_fd(), names)?;
        for (at, (name, node)) in entries.iter_mut().enumerate() {
            let old = known.and_then(|known| match known.entries.get(at) {
                Some((old_name, old)) if old_name == name => Some(old),
                _ => known.get(name),
            });
            if let Some(old) = old.filter(|old| self.vouches_for(old, node)) {
                node.body.clone_from(&old.body);
            }
        }
        Ok(Folder { node, entries })
    }

    /// A file written in the clock tick of the snapshot could have been written again unseen.
    fn vouches_for(&self, old: &Node, now: &Node) -> bool {
        now.is_untouched(old) && old.ctime.is_well_before(self.taken)
    }

    /// The files of which the store has no copy yet.
    pub fn unsaved(&mut self) -> Vec<(PathBuf, &mut Node)> {
        let mut unsaved = Vec::new();
        for (path, folder) in &mut self.folders {
            let entries = folder
                .entries
                .iter_mut()
                .filter(|(_, node)| node.is_unsaved());
            unsaved.extend(entries.map(|(name, node)| (Path::new(path).join(name), node)));
        }
        unsaved
    }

    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        let entries = self.folders.values().flat_map(|folder| &folder.entries);
        entries.filter_map(|(_, node)| node.digest())
    }

    pub fn has_listing(&self, folder: &Path) -> bool {
        self.folders.contains_key(folder.as_os_str())
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.folders
            .get(path.parent()?.as_os_str())?
            .get(path.file_name()?)
    }

    /// What differs in `later`, unsorted. Of a folder that could not be read, nothing is known.
    pub fn changes(&self, later: &Self, roots: &[PathBuf]) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut note = |path: &dyn Fn() -> PathBuf, old: Option<&Node>, new: Option<&Node>| {
            if !matches!((old, new), (Some(old), Some(new)) if old.same(new)) {
                changes.push(Change::new(
                    path(),
                    old.cloned(),
                    new.cloned(),
                    Status::Applied,
                ));
            }
        };
        let unread = |snapshot: &Self, path: &Path| {
            !snapshot.has_listing(path) && snapshot.get(path).is_some_and(Node::is_folder)
        };
        let mut left: Vec<_> = roots.to_vec();
        while let Some(path) = left.pop() {
            let (old, new) = (
                self.folders.get(path.as_os_str()),
                later.folders.get(path.as_os_str()),
            );
            if unread(self, &path) || unread(later, &path) {
                continue;
            }
            if roots.contains(&path) {
                let (Some(old), Some(new)) = (old, new) else {
                    continue;
                };
                note(&|| path.clone(), Some(&old.node), Some(&new.node));
            }
            let kept = old.iter().flat_map(|old| &old.entries);
            let kept =
                kept.map(|(name, node)| (name, Some(node), new.and_then(|new| new.get(name))));
            let added = new.iter().flat_map(|new| &new.entries);
            let added = added.filter(|(name, _)| old.is_none_or(|old| old.get(name).is_none()));
            for (name, old, new) in kept.chain(added.map(|(name, node)| (name, None, Some(node)))) {
                note(&|| path.join(name), old, new);
                if old.into_iter().chain(new).any(Node::is_folder) {
                    left.push(path.join(name));
                }
            }
        }
        changes
    }
}
