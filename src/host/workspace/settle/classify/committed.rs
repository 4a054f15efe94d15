//! What git can and cannot bring back. With `delete_committed`, deleting what a commit has needs no
//! yes. Resetting a file over edits that no commit has always does.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::losses::DELETES;
use super::repositories::{self, Repositories, Repository};
use super::{Facts, When};
use crate::base::text;
use crate::host::git::objects::object_id;
use crate::host::git::refs::Kind;
use crate::host::git::{Repo, index};
use crate::host::workspace::settle::git::{Blob, FILE_LIMIT, MOST_SOUGHT, Owners};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Area, Change, Hold, find};

pub fn release(changes: &mut [Change], facts: &Facts, repositories: &Repositories) {
    let is_deletion = |at: &usize| changes[*at].hold == Some(Hold::Itself(DELETES.to_owned()));
    let deleted: Vec<_> = (0..changes.len()).filter(is_deletion).collect();
    match restorable(changes, &deleted, facts, repositories) {
        Ok(found) => found.into_iter().for_each(|at| changes[at].hold = None),
        Err(error) => text::say(format!(
            "cannot tell which deleted files git can restore: {error:#}"
        )),
    }
}

/// Those of the changes whose old content the commit has that was checked out before the run.
pub fn restorable(
    changes: &[Change],
    asked: &[usize],
    facts: &Facts,
    repositories: &Repositories,
) -> Result<Vec<usize>> {
    let Some(repo) = Repo::at(&facts.start.project)?.filter(|_| !asked.is_empty()) else {
        return Ok(Vec::new());
    };
    repositories::with(repositories, facts, &repo.common_dir, |repository| {
        let name = repo.head_name();
        held_by(
            changes,
            asked,
            facts,
            &repo,
            repository,
            &Vec::from_iter(repository.found.resolve(&name)),
        )
    })
}

/// Holds the files that git has put back to an old version, as `git reset --hard` does, although the
/// owner's version is in no commit and no stash.
pub fn hold_discarded(changes: &mut [Change], facts: &Facts, repositories: &Repositories) {
    for repo in facts.used_indexes {
        let discarded = repositories::with(repositories, facts, &repo.common_dir, |repository| {
            let mut reset = reset_files(changes, facts, repo, repository);
            let (found, left, head) = (&repository.found, &repository.left, repo.head_name());
            let stashes = left
                .tips()
                .filter(|(name, _)| Kind::of(name) == Kind::Stash);
            let commits = [found, left]
                .map(|refs| refs.resolve(&head))
                .into_iter()
                .flatten();
            let commits: Vec<_> = commits.chain(stashes.map(|(_, id)| id)).collect();
            let kept = held_by(changes, &reset, facts, repo, repository, &commits)?;
            reset.retain(|at| kept.binary_search(at).is_err());
            // The owner may have committed on top of a version meanwhile.
            let blobs: Vec<_> = reset
                .iter()
                .take(MOST_SOUGHT)
                .filter_map(|at| old_blob(&changes[*at], facts, repo, repository))
                .collect();
            if blobs.len() == reset.len() {
                let owners = Owners::of(
                    &repository.probe,
                    facts.run,
                    &[found, left],
                    std::iter::empty(),
                );
                let mut known = owners.have(&Vec::from_iter(&blobs))?.into_iter();
                reset.retain(|_| known.next() == Some(false));
            }
            Ok(reset)
        });
        for at in discarded.unwrap_or_default() {
            changes[at].hold_for("discards your uncommitted edits");
        }
    }
}

/// The edited files whose new content the index stages, where git had that content before the run.
fn reset_files(
    changes: &[Change],
    facts: &Facts,
    repo: &Repo,
    repository: &Repository,
) -> Vec<usize> {
    let is_edit = |at: &usize| {
        let change = &changes[*at];
        change.area == Area::Ordinary
            && change.hold.is_none()
            && !change.keeps_content()
            && !change.contested
            && change.nodes().filter(|node| node.is_file()).count() == 2
            && change.path.starts_with(&repo.work_tree)
    };
    let mut edited: Vec<_> = (0..changes.len()).filter(is_edit).collect();
    if edited.is_empty() {
        return edited;
    }
    let (file, paths) = (
        repo.git_dir.join("index"),
        Vec::from_iter(edited.iter().map(|at| &*changes[*at].path)),
    );
    let saved = facts
        .node(changes, &file, When::After)
        .and_then(|node| facts.store.bytes(&node, FILE_LIMIT));
    let bytes = saved
        .or_else(|| facts.files.bytes(&file, FILE_LIMIT))
        .unwrap_or_default();
    let staged = index::parse(&bytes, &repo.work_tree, Some(&paths)).unwrap_or_default();
    let id = |node: &Option<Node>| {
        Some(
            Blob::of(
                facts.store,
                Path::new(""),
                node.as_ref()?,
                repository.probe.digits,
            )?
            .id,
        )
    };
    let is_runs = |id: &str| {
        let object = repo
            .common_dir
            .join("objects")
            .join(&id[..2])
            .join(&id[2..]);
        find(changes, &object).is_some()
            || facts
                .files
                .look(&object)
                .is_ok_and(|node| node.is_some_and(|node| node.mtime > facts.start.time))
    };
    edited.retain(|at| {
        let change = &changes[*at];
        staged.get(&change.path).is_some_and(|entry| {
            !is_runs(&entry.object_id) && id(&change.after).as_ref() == Some(&entry.object_id)
        })
    });
    edited
}

/// Those of the changes whose old content one of the commits has at that path.
fn held_by(
    changes: &[Change],
    asked: &[usize],
    facts: &Facts,
    repo: &Repo,
    repository: &Repository,
    commits: &[&str],
) -> Result<Vec<usize>> {
    let blob = |at: &usize| Some((*at, old_blob(&changes[*at], facts, repo, repository)?));
    let (mut left, mut held): (Vec<_>, _) = (asked.iter().filter_map(blob).collect(), Vec::new());
    // git stores a text with LF that it checks out with CRLF.
    let id_with_lf = |at: usize| {
        let bytes = facts
            .store
            .bytes(changes[at].before.as_ref()?, FILE_LIMIT)?;
        let text = String::from_utf8(bytes).ok()?.replace("\r\n", "\n");
        let digits = repository.probe.digits;
        object_id("blob", text.len() as u64, text.as_bytes(), digits).ok()
    };
    for commit in commits {
        if left.is_empty() {
            break;
        }
        let line = |(_, blob): &(usize, Blob)| {
            [
                commit.as_bytes(),
                b":",
                blob.name.as_os_str().as_bytes(),
                b"\n",
            ]
            .concat()
        };
        let questions: Vec<_> = left.iter().flat_map(line).collect();
        let ids = repository
            .probe
            .ask_text("g cat-file --batch-check='%(objectname)'", questions)?;
        let mut ids = ids.lines();
        held.extend(
            left.extract_if(.., |(at, blob)| {
                ids.next().is_some_and(|id| {
                    id == blob.id
                        || id.len() == blob.id.len() && id_with_lf(*at).as_deref() == Some(id)
                })
            })
            .map(|(at, _)| at),
        );
    }
    held.sort_unstable();
    Ok(held)
}

fn old_blob(change: &Change, facts: &Facts, repo: &Repo, repository: &Repository) -> Option<Blob> {
    let name = change.path.strip_prefix(&repo.work_tree).ok()?;
    let blob = Blob::of(
        facts.store,
        name,
        change.before.as_ref()?,
        repository.probe.digits,
    )?;
    (!name.as_os_str().as_bytes().contains(&b'\n')).then_some(blob)
}
