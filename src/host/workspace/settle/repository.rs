//! What moving files needs to know of git. This is for a repository that lands or goes whole, and for
//! the runs of blindado 0.1, which recorded refs as files.

use std::collections::BTreeSet;
use std::path::Path;

use super::files::Files;
use super::git::FILE_LIMIT;
use super::node::Node;
use super::record::{Change, Record, find};
use super::store::Store;
use crate::host::git::index;
use crate::host::git::roles::Role;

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

/// Whether this is an object, a folder of objects, or the end of a shallow history.
pub fn is_history(change: &Change) -> bool {
    let is_listed = |inner: &Path| {
        ["objects", "lfs", "shallow"]
            .iter()
            .any(|name| inner.starts_with(name))
    };
    change.in_git().is_some_and(|(_, inner)| is_listed(inner))
        && !matches!(
            change.role(),
            Some(Role::Control | Role::Temporary | Role::Cache | Role::Private)
        )
}

/// A lock that a git process in the cage did not live to remove, or another file that never lands.
pub fn is_litter(change: &Change) -> bool {
    change.before.is_none()
        && !change.is_folder()
        && matches!(change.role(), Some(Role::Temporary | Role::Private))
}

fn is_index(change: &Change) -> bool {
    change.in_git().is_some() && change.path.ends_with("index")
}

/// Editors run `git status` all the time, which rewrites the index and stages nothing.
pub fn is_same_index(files: &Files, store: &Store, change: &Change, version: &Node) -> bool {
    let both = || {
        files
            .bytes(&change.path, FILE_LIMIT)
            .zip(store.bytes(version, FILE_LIMIT))
    };
    is_index(change) && both().is_some_and(|(now, then)| index::same_entries(&now, &then))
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
        && !is_litter(change)
        && (is_config
            || NAMES_OBJECTS
                .iter()
                .chain(&["objects", "lfs", "shallow"])
                .any(is_basic))
}
