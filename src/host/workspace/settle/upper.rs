//! Changes, read from an overlay's upper folder or from what a live run of blindado 0.1 set aside.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::FileType;

use super::attributes::{self, Attributes};
use super::files::Skipped;
use super::files::{self, Files, LONGEST_PATH};
use super::journal::Aliases;
use super::node::{Body, Node, Time};
use super::record::{Change, Status};
use super::store::Store;
use super::work::{Budget, Progress, spread};
use crate::base::text::printable_path;

/// A layer of the agent's files that lies over `target` in the project.
pub struct Upper<'a> {
    pub source: &'a Path,
    pub target: &'a Path,
    pub project: &'a Files,
    pub masked: &'a BTreeSet<PathBuf>,
    /// What the owner changed later than this is contested.
    pub started: Time,
    /// How a file of the layer gets into the store.
    pub keep: fn(&Store, &Files, &Path, &mut Node) -> std::io::Result<()>,
}

/// A path at which the layer decides what is there.
struct Visit {
    path: PathBuf,
    before: Option<Node>,
    after: Option<Node>,
    /// A folder above hides all of the project's entries.
    opaque: bool,
}

impl Upper<'_> {
    /// The changes, unsorted, with both of their contents in the store.
    pub fn changes(&self, store: &Store, skipped: &mut Vec<Skipped>) -> Result<Vec<Change>> {
        self.changes_with(store, skipped, &mut Attributes::default())
    }

    /// As [`Self::changes`], and notes the extended attributes of the agent's files.
    pub fn changes_with(
        &self,
        store: &Store,
        skipped: &mut Vec<Skipped>,
        attributes: &mut Attributes,
    ) -> Result<Vec<Change>> {
        let layer = Files::open(&[files::split(self.source)?.0.canonicalize()?])?;
        let source = layer
            .roots()
            .collect::<PathBuf>()
            .join(files::split(self.source)?.1);
        let this = Upper {
            source: &source,
            ..*self
        };
        let found = this.walk(&layer, skipped)?;
        let edited: BTreeSet<_> = found
            .iter()
            .filter(|change| this.is_link_edited(change))
            .map(|change| change.path.clone())
            .collect();
        let bytes = |change: &Change| change.nodes().map(|node| node.bytes).sum();
        let progress = Progress::new("reading the changes", found.iter().map(bytes).sum());
        let save = |mut change: Change| {
            let saved = this.save(&layer, store, &mut change);
            progress.advance(bytes(&change));
            saved.with_context(|| {
                format!("cannot keep a copy of {}", printable_path(&change.path))
            })?;
            let (path, is_file) = (
                this.in_layer(&change.path),
                change.after.as_ref().is_some_and(Node::is_file),
            );
            let file = (is_file && attributes::has_any(&path))
                .then(|| layer.read(&path).ok())
                .flatten();
            Ok((
                change,
                file.as_ref().map(Attributes::of_agents).unwrap_or_default(),
            ))
        };
        let mut changes = Vec::new();
        for saved in spread(found, save) {
            let saved: Result<_> = saved;
            let (change, list) = saved?;
            change
                .after
                .iter()
                .for_each(|node| attributes.add(&change.path, node, list.clone()));
            // A file that has only got a further name is needed, for the link to be made to it.
            changes.extend(
                (!change.is_void() || change.after.as_ref().is_some_and(|new| new.hard_linked))
                    .then_some(change),
            );
        }
        self.share_edits(&mut changes, &edited);
        Ok(changes)
    }

    /// Whether the agent wrote into a file with several names, rather than put another in its place.
    /// The overlay keeps no access times, and its copy of a file starts with that of the original.
    fn is_link_edited(&self, change: &Change) -> bool {
        let accessed = |path: &Path| {
            path.symlink_metadata()
                .and_then(|file| file.accessed())
                .ok()
        };
        change
            .before
            .as_ref()
            .is_some_and(|old| old.is_file() && old.hard_linked)
            && change.after.as_ref().is_some_and(Node::is_file)
            && accessed(&change.path)
                .is_some_and(|time| accessed(&self.in_layer(&change.path)) == Some(time))
    }

    /// An overlay copies one name of such a file. Without it, the edit would show under them all.
    fn share_edits(&self, changes: &mut Vec<Change>, edited: &BTreeSet<PathBuf>) {
        let (mut aliases, roots, mut added) =
            (Aliases::default(), [self.target.to_owned()], Vec::new());
        let mut taken: BTreeSet<_> = changes
            .iter()
            .filter(|_| !edited.is_empty())
            .map(|change| change.path.clone())
            .collect();
        for change in changes
            .iter_mut()
            .filter(|change| edited.contains(&change.path) && !change.is_void())
        {
            change
                .after
                .iter_mut()
                .for_each(|new| new.hard_linked = true);
            for path in aliases.of(&change.path, &roots) {
                let is_hidden = path.ancestors().any(|above| self.masked.contains(above));
                if !is_hidden && taken.insert(path.clone()) {
                    added.push(Change {
                        path,
                        ..change.clone()
                    });
                }
            }
        }
        changes.extend(added);
    }

    fn in_layer(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(self.target) {
            Ok(below) if !below.as_os_str().is_empty() => self.source.join(below),
            _ => self.source.to_owned(),
        }
    }

    fn walk(&self, layer: &Files, skipped: &mut Vec<Skipped>) -> Result<Vec<Change>> {
        let top = self
            .project
            .roots()
            .find(|root| self.target.starts_with(root));
        let owner = self
            .project
            .look(top.unwrap_or(self.target))?
            .context("the project is gone")?
            .owner;
        let (mut changes, mut budget) = (Vec::new(), Budget::default());
        let mut left = vec![Visit {
            path: self.target.to_owned(),
            before: self.project.look(self.target)?,
            after: layer.look(self.source)?,
            opaque: false,
        }];
        while let Some(mut visit) = left.pop() {
            if visit.path.as_os_str().len() > LONGEST_PATH {
                skipped.push((visit.path, rustix::io::Errno::NAMETOOLONG.into()));
                continue;
            }
            visit.after.take_if(|node| is_whiteout(node));
            if self.masked.contains(&visit.path)
                || (visit.before.is_none() && visit.after.is_none())
            {
                continue;
            }
            match self.entries(layer, &visit) {
                Ok(entries) => {
                    budget.spend(&visit.path, entries.len())?;
                    left.extend(entries.into_iter().map(|entry| Visit {
                        path: visit.path.join(&entry.path),
                        ..entry
                    }));
                }
                Err(error) => skipped.push((visit.path.clone(), error)),
            }
            if let Some(after) = &mut visit.after {
                after.owner = visit.before.as_ref().map_or(owner, |before| before.owner);
            }
            if Some(visit.path.as_path()) != top {
                changes.push(Change::new(
                    visit.path,
                    visit.before,
                    visit.after,
                    Status::Waiting,
                ));
            }
        }
        Ok(changes)
    }

    /// What is in a folder, each with only its name for a path.
    fn entries(&self, layer: &Files, visit: &Visit) -> std::io::Result<Vec<Visit>> {
        let is_folder = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_folder);
        let (mut opaque, mut above) = (true, Vec::new());
        if is_folder(&visit.after) {
            let source = self.in_layer(&visit.path);
            above = layer.list(&source)?;
            let mut mark = [0; 1];
            let marked =
                rustix::fs::fgetxattr(layer.folder(&source)?, "user.overlay.opaque", &mut mark);
            opaque = visit.opaque || (marked.is_ok() && mark == *b"y");
        }
        let mut entries = Vec::new();
        if opaque && is_folder(&visit.before) {
            for (name, node) in self.project.list(&visit.path)? {
                if above
                    .binary_search_by(|(other, _)| other.cmp(&name))
                    .is_err()
                {
                    entries.push(Visit {
                        path: name.into(),
                        before: Some(node),
                        after: None,
                        opaque,
                    });
                }
            }
        }
        let folder = is_folder(&visit.before)
            .then(|| self.project.folder(&visit.path))
            .transpose()?;
        for (name, node) in above {
            let before = match &folder {
                Some(folder) => files::look_in(folder.as_fd(), &name)?,
                None => None,
            };
            entries.push(Visit {
                path: name.into(),
                before,
                after: Some(node),
                opaque,
            });
        }
        Ok(entries)
    }

    fn save(&self, layer: &Files, store: &Store, change: &mut Change) -> std::io::Result<()> {
        if let Some(after) = &mut change.after {
            (self.keep)(store, layer, &self.in_layer(&change.path), after)?;
        }
        let Some(before) = change.before.as_mut().filter(|node| !node.is_folder()) else {
            return Ok(());
        };
        // A file that cannot be read stays unsaved, and so is never replaced.
        match store.save(self.project, &change.path, before) {
            Err(error) if files::is_disk_full(&error) => return Err(error),
            _ => change.contested = before.ctime > self.started,
        }
        change.contested &= !change.is_touch();
        Ok(())
    }
}

fn is_whiteout(node: &Node) -> bool {
    node.body
        == Body::Special {
            format: FileType::CharacterDevice.as_raw_mode(),
            device: 0,
        }
}
