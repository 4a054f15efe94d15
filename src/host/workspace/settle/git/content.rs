//! What a commit or an index holds that would need a yes in the work tree.
//!
//! Such a file need not be in the work tree at all. A checkout puts it there, and a push runs a
//! workflow.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::owners::Owners;
use crate::host::git::objects::object_id;
use crate::host::workspace::settle::classify::{MANIFEST_LIMIT, new_install_script, would_leave};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::store::Store;
use crate::policy::Policy;

const LINK: u32 = 0o120000;
const SUBMODULE: u32 = 0o160000;
/// Each takes a walk through the history.
pub const MOST_SOUGHT: usize = 1000;

/// What the judge needs to know of the files around a repository.
pub trait WorkTree {
    fn policy(&self) -> &Policy;
    fn store(&self) -> &Store;
    fn is_protected(&self, path: &Path, is_folder: bool) -> bool;
    /// The versions of a path that the owner had before the run, or has agreed to, with their contents.
    fn approved(&self, path: &Path) -> Vec<Option<Node>>;
    /// What the link at `path` says once the run's changes are made.
    fn link(&self, path: &Path) -> Option<PathBuf>;
}

/// A version of a file, as git would list it. One that is deleted has the mode 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blob {
    /// From the top of the work tree.
    pub name: PathBuf,
    pub mode: u32,
    pub id: String,
}

/// One path that a commit or an index changes.
#[derive(Clone, Debug)]
pub struct Entry {
    pub blob: Blob,
    /// The id of what was there before.
    pub earlier: String,
}

impl Blob {
    /// What git would make of a file or a link.
    pub fn of(store: &Store, name: &Path, node: &Node, digits: usize) -> Option<Self> {
        let (mode, id) = match node.link() {
            Some(to) => {
                let to = to.as_os_str().as_bytes();
                (LINK, object_id("blob", to.len() as u64, to, digits))
            }
            None if node.mode & 0o7000 != 0 => return None,
            None => (
                if node.mode & 0o100 == 0 {
                    0o100644
                } else {
                    0o100755
                },
                object_id("blob", node.size(), store.open(node).ok()?, digits),
            ),
        };
        Some(Self {
            name: name.to_owned(),
            mode,
            id: id.ok()?,
        })
    }
}

impl Entry {
    /// From `git diff-tree -c --raw -z`: a colon for each parent, then the modes and the ids of the
    /// parents and of the commit.
    pub fn parse(line: &[u8], name: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let words: Vec<_> = line.trim_start_matches(':').split(' ').collect();
        let parents = line.find(|letter| letter != ':')?;
        let blob = Blob {
            name: OsStr::from_bytes(name).into(),
            mode: u32::from_str_radix(words.get(parents)?, 8).ok()?,
            id: (*words.get(2 * parents + 1)?).to_owned(),
        };
        let earlier = (*words.get(parents + 1)?).to_owned();
        Some(Self { blob, earlier })
    }

    fn is_manifest(&self) -> bool {
        self.blob.name.ends_with("package.json") && self.blob.mode != 0
    }

    /// Whether it only records what the owner's work tree had, or what they agreed to.
    fn is_approved(&self, tree: &dyn WorkTree, path: &Path) -> bool {
        let blob = &self.blob;
        tree.approved(path).iter().any(|version| match version {
            None => blob.mode == 0,
            Some(node) if node.is_folder() => matches!(blob.mode, 0 | SUBMODULE),
            Some(node) => Blob::of(tree.store(), &blob.name, node, blob.id.len())
                .is_some_and(|own| own.id == blob.id && (own.mode == LINK) == (blob.mode == LINK)),
        })
    }

    fn plants(&self, tree: &dyn WorkTree, path: &Path, [earlier, new]: &[Vec<u8>; 2]) -> bool {
        if self.blob.mode == LINK {
            let (to, project) = (
                OsStr::from_bytes(new).as_ref(),
                &tree.policy().subject.project,
            );
            return self.is_manifest() || would_leave(path, to, project, |path| tree.link(path));
        }
        let read = |node: Node| tree.store().bytes(&node, MANIFEST_LIMIT);
        let owners: Vec<_> = tree
            .approved(path)
            .into_iter()
            .flatten()
            .filter_map(read)
            .collect();
        let accepted: Vec<_> = owners.iter().chain([earlier]).map(Vec::as_slice).collect();
        new_install_script(new, &accepted).is_some()
    }
}

/// The entries that need a yes, in a work tree whose top is `top`, if no commit of the owner's has them.
pub fn suspects(
    entries: Vec<Entry>,
    tree: &dyn WorkTree,
    top: &Path,
    probe: &super::Probe,
) -> Result<Vec<Entry>> {
    let (mut by_name, mut by_content) = (Vec::new(), Vec::new());
    let mut seen = std::collections::HashSet::new();
    for entry in entries {
        let (path, mode) = (top.join(&entry.blob.name), entry.blob.mode);
        let list = if tree.is_protected(&path, false)
            || [LINK, SUBMODULE].contains(&mode) && tree.is_protected(&path, true)
        {
            &mut by_name
        } else if (mode == LINK || entry.is_manifest()) && !tree.policy().is_build_output(&path) {
            &mut by_content
        } else {
            continue;
        };
        if seen.insert((entry.blob.clone(), entry.earlier.clone()))
            && !entry.is_approved(tree, &path)
        {
            list.push(entry);
        }
    }
    let texts = contents(probe, &by_content)?;
    let planted = by_content.into_iter().zip(texts);
    let planted =
        planted.filter(|(entry, texts)| entry.plants(tree, &top.join(&entry.blob.name), texts));
    by_name.extend(planted.map(|(entry, _)| entry));
    Ok(by_name)
}

/// Those whose content no commit of the owner's has at that path. A rebase repeats such content.
pub fn unknown(mut entries: Vec<Entry>, owners: &Owners) -> Result<Vec<Entry>> {
    if entries.len() <= MOST_SOUGHT {
        let sought = |entry: &Entry| match entry.blob.mode {
            0 => Blob {
                id: entry.earlier.clone(),
                ..entry.blob.clone()
            },
            _ => entry.blob.clone(),
        };
        let blobs: Vec<_> = entries.iter().map(sought).collect();
        let mut known = owners.have(&Vec::from_iter(&blobs))?.into_iter();
        entries.retain(|_| known.next() == Some(false));
    }
    Ok(entries)
}

/// What each entry held before, and holds now. A missing object counts as empty.
pub fn contents(probe: &super::Probe, entries: &[Entry]) -> Result<Vec<[Vec<u8>; 2]>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let ids = entries
        .iter()
        .flat_map(|entry| [&entry.earlier, &entry.blob.id]);
    let batch = probe.ask("g cat-file --batch", super::probe::lines(ids, ""))?;
    let mut rest = &batch[..];
    let mut next = || {
        next_blob(&mut rest)
            .map(<[u8]>::to_vec)
            .context("git's answer is cut short")
    };
    entries.iter().map(|_| Ok([next()?, next()?])).collect()
}

/// Takes one answer of `git cat-file --batch`.
fn next_blob<'a>(batch: &mut &'a [u8]) -> Option<&'a [u8]> {
    let header = batch.split_off(..=memchr::memchr(b'\n', batch)?)?;
    match str::from_utf8(header).ok()?.split_whitespace().last()? {
        "missing" | "submodule" => Some(&[]),
        size => {
            let blob = batch.split_off(..size.parse::<usize>().ok()?)?;
            batch.split_off_first().map(|_| blob)
        }
    }
}
