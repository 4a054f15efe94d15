//! What moving files needs to know of git, so that a repository stays sound.

use std::collections::BTreeSet;
use std::fs::File;

use std::path::{Path, PathBuf};

use super::files::{Files, contents};
use super::node::Node;
use super::record::{Change, Record, find};
use super::store::Store;
use crate::host::git::{Repo, index};

pub const INDEX_LIMIT: u64 = 256 << 20;
/// What in a git folder can name an object.
const NAMES_OBJECTS: [&str; 7] = [
    "HEAD",
    "index",
    "packed-refs",
    "refs",
    "reftable",
    "logs",
    "worktrees",
];

pub fn is_object_file(change: &Change) -> bool {
    change
        .in_git()
        .is_some_and(|(_, inner)| inner.starts_with("objects"))
}

/// A lock that a git process in the cage did not live to remove.
pub fn is_stale_lock(change: &Change) -> bool {
    change.in_git().is_some()
        && change.before.is_none()
        && !change.is_folder()
        && change.path.extension().is_some_and(|end| end == "lock")
}

/// opencode notes the project's id in `.git` at each start, works it out again without the note,
/// and would put a forged one into a path.
pub fn is_agents_note(change: &Change) -> bool {
    !change.is_folder()
        && (change.in_git()).is_some_and(|(_, inner)| inner.as_os_str() == "opencode")
}

fn is_index(change: &Change) -> bool {
    change.in_git().is_some() && change.path.ends_with("index")
}

/// Editors run `git status` all the time, which rewrites the index and stages nothing.
pub fn is_same_index(files: &Files, store: &Store, change: &Change, version: &Node) -> bool {
    let both = || {
        files
            .bytes(&change.path, INDEX_LIMIT)
            .zip(store.bytes(version, INDEX_LIMIT))
    };
    is_index(change) && both().is_some_and(|(now, then)| index::same_entries(&now, &then))
}

/// The index as a staged run found it. git replaces the file, so an open one keeps its content.
pub struct StartingIndex {
    path: PathBuf,
    file: File,
}

impl StartingIndex {
    pub fn of(project: &Path) -> Option<Self> {
        let git_dir = Repo::at(project).ok()??.git_dir;
        let path = git_dir.join("index");
        Some(Self {
            file: Files::open(&[git_dir]).ok()?.read(&path).ok()?,
            path,
        })
    }

    /// Where both sides rewrote the index, one that staged nothing gives way.
    pub fn settle_contest(self, store: &Store, changes: &mut Vec<Change>) {
        let Some(at) = find(changes, &self.path).filter(|at| changes[*at].contested) else {
            return;
        };
        let start = contents(self.file, INDEX_LIMIT).unwrap_or_default();
        let staged_nothing = |version: &Option<Node>| {
            let bytes = version
                .as_ref()
                .and_then(|node| store.bytes(node, INDEX_LIMIT));
            bytes.is_some_and(|bytes| index::same_entries(&start, &bytes))
        };
        if staged_nothing(&changes[at].after) {
            changes.remove(at);
        } else if staged_nothing(&changes[at].before) {
            changes[at].contested = false;
        }
    }
}

/// Whether the owner has written this file of git's since the run began, or between two of the
/// agent's writes.
fn is_owners_work(record: &Record, path: &Path, now: &Node) -> bool {
    let change = find(&record.changes, path).map(|at| &record.changes[at]);
    let agents = change.and_then(|change| change.after.as_ref());
    let owners = match agents.is_some_and(|agents| agents.mtime == now.mtime) {
        true => change.and_then(|change| change.before.as_ref()),
        false => Some(now),
    };
    owners.is_some_and(|owners| owners.mtime > record.ended)
}

/// Whether this is `HEAD` or the index, and the owner has committed on the branch that is checked out.
/// Putting either back would take the owner away from that work.
pub fn is_owners_place(files: &Files, record: &Record, change: &Change) -> bool {
    let is_place = change.path.ends_with("HEAD") || change.path.ends_with("index");
    let Some((folder, _)) = change
        .in_git()
        .filter(|_| is_place && change.before.is_some())
    else {
        return false;
    };
    let branch = || {
        let head =
            String::from_utf8(files.bytes(&change.path.with_file_name("HEAD"), 4096)?).ok()?;
        let branch = folder.join(head.strip_prefix("ref: ")?.trim_end());
        let now = files.look(&branch).ok()??;
        let agents =
            find(&record.changes, &branch).and_then(|at| record.changes[at].after.as_ref());
        Some(now.mtime > record.ended && agents.is_none_or(|agents| agents.mtime != now.mtime))
    };
    branch().unwrap_or(false)
}

/// Of the git folders that these changes are in, those in which someone has worked since the run.
pub fn used_since_the_run<'a>(
    files: &Files,
    store: &Store,
    record: &Record,
    changes: impl Iterator<Item = &'a Change>,
) -> BTreeSet<&'a Path> {
    let is_refreshed_index = |path: &Path| {
        let change = find(&record.changes, path).map(|at| &record.changes[at]);
        change.is_some_and(|change| {
            change
                .nodes()
                .any(|node| is_same_index(files, store, change, node))
        })
    };
    let is_used = |folder: &&Path| {
        let top = NAMES_OBJECTS.map(|name| folder.join(name));
        let mut left: Vec<_> = top
            .into_iter()
            .filter_map(|path| Some((files.look(&path).ok()??, path)))
            .collect();
        while let Some((node, path)) = left.pop() {
            if node.is_folder() {
                left.extend(
                    files
                        .list(&path)
                        .into_iter()
                        .flatten()
                        .map(|(name, node)| (node, path.join(name))),
                );
            } else if is_owners_work(record, &path, &node) && !is_refreshed_index(&path) {
                return true;
            }
        }
        false
    };
    let removing = changes
        .filter(|change| change.version(change.status).is_some() && change.nodes().count() == 1);
    let folders: BTreeSet<_> = removing
        .filter_map(|change| Some(change.in_git()?.0))
        .collect();
    folders.into_iter().filter(is_used).collect()
}

/// Whether later work in a repository may rest on this file, which must then not be removed.
pub fn may_need(in_use: &BTreeSet<&Path>, change: &Change) -> bool {
    let Some((folder, inner)) = change.in_git() else {
        return false;
    };
    let is_basic = |name: &&str| inner.starts_with(name) && *name != "worktrees";
    let is_config = inner == Path::new("config") && change.hold.is_none();
    in_use.contains(folder)
        && !is_stale_lock(change)
        && (is_config
            || NAMES_OBJECTS
                .iter()
                .chain(&["objects", "lfs", "shallow"])
                .any(is_basic))
}
