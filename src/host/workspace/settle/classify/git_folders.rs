//! Which folders are git's, and what becomes of one that the run makes or destroys.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Facts, When};
use crate::host::workspace::settle::record::{Area, Change, Hold, below, find};

/// git's own test for a repository, on a tree that has the files of each of these moments.
pub fn is_repository(changes: &[Change], facts: &Facts, folder: &Path, moments: &[When]) -> bool {
    let has = |name| {
        moments
            .iter()
            .any(|when| facts.node(changes, &folder.join(name), *when).is_some())
    };
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// Whether the folder is a repository once the run's changes are made.
pub fn survives(changes: &[Change], facts: &Facts, folder: &Path) -> bool {
    let head = facts.node(changes, &folder.join("HEAD"), When::After);
    head.is_some_and(|head| head.size() > 0 || !head.is_file())
        && is_repository(changes, facts, folder, &[When::After])
}

/// Sets the area of every change that is in a git folder, under any name.
pub fn mark(changes: &mut [Change], facts: &Facts) {
    let mut known: HashMap<PathBuf, Option<Rc<Path>>> = HashMap::new();
    for at in 0..changes.len() {
        let change = &changes[at];
        let folders = change
            .path
            .ancestors()
            .skip(usize::from(!change.only_folders()));
        let new: Vec<_> = folders
            .take_while(|up| !known.contains_key(*up) && facts.files.contains(up))
            .collect();
        let nearest = change.path.ancestors().find_map(|up| known.get(up));
        let mut within = nearest.cloned().flatten();
        for folder in new.into_iter().rev() {
            // The project may be a worktree that lies in its own bare repository.
            within.take_if(|_| folder == facts.start.project);
            let is_worktree = within
                .as_ref()
                .is_some_and(|git| folder.parent() == Some(&git.join("worktrees")));
            // Any part of the changes may be held, so no mix of the two trees may be a repository.
            if folder.ends_with(".git")
                || !is_worktree
                    && is_repository(changes, facts, folder, &[When::Before, When::After])
            {
                within = Some(folder.into());
            }
            known.insert(folder.to_owned(), within.clone());
        }
        if let Some(folder) = within {
            changes[at].area = Area::Git(folder.as_os_str().to_owned());
        }
    }
}

pub fn changed(changes: &[Change]) -> BTreeSet<PathBuf> {
    let folders: BTreeSet<_> = changes
        .iter()
        .filter_map(|change| Some(change.in_git()?.0))
        .collect();
    folders.into_iter().map(Path::to_owned).collect()
}

/// Holds every change below `folder` for one answer. What has a reason of its own keeps it.
pub fn hold_together(changes: &mut [Change], folder: &Path, reason: &str) {
    let range = below(changes, folder);
    for change in &mut changes[range] {
        change
            .hold
            .get_or_insert_with(|| Hold::Together(folder.into(), reason.to_owned()));
    }
}

/// Whether this is the `gitdir` of a worktree that a live run has added inside the project. Its
/// `commondir` and its config were judged as drafts.
pub fn is_inner_worktree(changes: &[Change], at: usize, facts: &Facts) -> bool {
    let change = &changes[at];
    let is_new = |change: &Change| change.before.is_none() && facts.is_accepted(change);
    let is_added = change.path.ends_with("gitdir")
        && find(changes, &change.path.with_file_name("commondir"))
            .is_some_and(|at| is_new(&changes[at]));
    let pointer = || facts.store.bytes(change.after.as_ref()?, 8192);
    is_added
        && pointer().is_some_and(|pointer| {
            let named = Path::new(std::ffi::OsStr::from_bytes(pointer.trim_ascii_end()));
            let named = crate::base::links::collapse(&change.path.with_file_name(""), named);
            named.starts_with(&facts.start.project)
                && find(changes, &named).is_some_and(|at| is_new(&changes[at]))
        })
}

/// A new repository or worktree lands whole or not at all, and one under another name never does.
pub fn hold_new_ones_whole(changes: &mut [Change], facts: &Facts) {
    let mut folders = changed(changes);
    let worktrees = changes
        .iter()
        .filter(|change| change.in_git().is_some() && change.path.ends_with("commondir"));
    folders.extend(worktrees.filter_map(|change| Some(change.path.parent()?.to_owned())));
    for folder in folders {
        let pointer = find(changes, &folder.join("commondir"))
            .filter(|_| folder.parent().is_some_and(|up| up.ends_with("worktrees")));
        let is_worktree =
            pointer.is_some_and(|at| changes[at].hold.is_some() || facts.is_accepted(&changes[at]));
        if is_worktree
            && changes[below(changes, &folder)]
                .iter()
                .any(|change| change.hold.is_some())
        {
            hold_together(changes, &folder, "adds, changes or removes a git worktree");
        }
        if is_worktree || is_repository(changes, facts, &folder, &[When::Before]) {
            continue;
        }
        let is_usual = folder.ancestors().skip(1).any(|up| {
            up.ends_with("modules") && up.parent().is_some_and(|git| git.ends_with(".git"))
        });
        if !folder.ends_with(".git") && !is_usual {
            hold_together(
                changes,
                &folder,
                "is a bare git repository, whose settings git would obey there",
            );
        } else if splits_project(changes, facts, &folder) {
            let reason = "makes a folder of yours a project of its own, without this one's rules";
            hold_together(changes, &folder, reason);
        } else if changes[below(changes, &folder)]
            .iter()
            .any(|change| change.hold.is_some())
        {
            hold_together(
                changes,
                &folder,
                "is a new git folder with something held in it",
            );
        }
    }
}

/// A later run that starts in there would take the new work tree for its project, and so miss the
/// `blindado.toml` that hides its files.
fn splits_project(changes: &[Change], facts: &Facts, git: &Path) -> bool {
    let top = git.parent().filter(|top| *top != facts.start.project);
    git.ends_with(".git")
        && top.is_some_and(|top| {
            facts.node(changes, top, When::Before).is_some()
                && !facts.policy.is_build_output(&top.join("-"))
        })
}

/// Holds all changes to a repository that the run destroyed. Returns whether the project's is one.
pub fn hold_wrecked(changes: &mut [Change], facts: &Facts) -> bool {
    let mut wiped = false;
    for folder in changed(changes) {
        // The broker keeps the project's `HEAD` and objects, whatever else is removed.
        let loses_config =
            find(changes, &folder.join("config")).is_some_and(|at| changes[at].after.is_none());
        if survives(changes, facts, &folder) && !loses_config
            || !is_repository(changes, facts, &folder, &[When::Before])
            || facts.is_in_build(&folder)
        {
            continue;
        }
        wiped |=
            folder == facts.start.project.join(".git") || !folder.starts_with(&facts.start.project);
        let range = below(changes, &folder);
        for change in &mut changes[range] {
            // That its hooks and config go too is no news.
            change.hold.take_if(|_| {
                change
                    .after
                    .as_ref()
                    .is_none_or(|new| new.is_file() && new.size() == 0)
            });
        }
        hold_together(changes, &folder, "destroys a git repository");
    }
    wiped
}
