//! Which changes land by themselves, and which need a yes.

mod checkouts;
mod committed;
mod databases;
mod git_folders;
mod history;
mod leaks;
mod likeness;
mod links;
mod losses;
mod planted;
mod repositories;
mod work_tree;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::Files;
use super::gather::Start;
use super::git::{Fetches, Pinned};
use super::node::Node;
use super::output::Output;
use super::record::{Area, Change, Hold, Status, find};
use super::repository::is_litter;
use super::store::Store;
use crate::host::git::Repo;
use crate::host::git::roles::Role;
use crate::host::runs::Run;
use crate::policy::Policy;
use crate::policy::secrets::Known;

pub use links::would_leave;
pub use planted::{MANIFEST_LIMIT, new_install_script};

pub struct Facts<'a> {
    pub files: &'a Files,
    pub store: &'a Store,
    pub policy: &'a Policy,
    pub output: &'a Output<'a>,
    pub start: &'a Start,
    pub masked: &'a BTreeSet<PathBuf>,
    pub secrets: &'a Known,
    /// The versions of protected files that landed while the run lasted.
    pub accepted: &'a [(PathBuf, Option<Node>)],
    pub fetched: &'a Fetches,
    pub pinned: &'a [Pinned],
    /// The one branch that a run with `--branch` moves.
    pub only_branch: Option<&'a str>,
    /// The work trees whose index the agent's git has written.
    pub used_indexes: &'a [Repo],
    /// Whether the owner was at the terminal.
    pub attended: bool,
    pub run: &'a Run,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Before,
    After,
}

impl Facts<'_> {
    /// What is at any path without the run's changes, or with all of them.
    fn node(&self, changes: &[Change], path: &Path, when: When) -> Option<Node> {
        match (find(changes, path), when) {
            (Some(at), When::Before) => changes[at].before.clone(),
            (Some(at), When::After) => changes[at].after.clone(),
            (None, _) => self.files.look(path).ok().flatten(),
        }
    }

    fn is_in_build(&self, git_folder: &Path) -> bool {
        crate::host::workspace::view::in_build(self.policy, &git_folder.join("HEAD"))
    }

    /// The top of the work tree that a git folder's commits are checked out in.
    fn top_of(&self, git_folder: &Path) -> PathBuf {
        crate::host::git::top_of(git_folder, &self.start.project)
    }

    fn is_accepted(&self, change: &Change) -> bool {
        let is_same = |version: &Option<Node>| match (version, &change.after) {
            (Some(version), Some(after)) => {
                version.same_content(after) && version.mode == after.mode
            }
            (version, after) => version.is_none() && after.is_none(),
        };
        change.status == Status::Applied
            && self
                .accepted
                .iter()
                .any(|(path, version)| *path == change.path && is_same(version))
    }

    fn is_held_for_its_name(&self, change: &Change) -> bool {
        change.hold == Some(Hold::Itself(planted::PROTECTED.to_owned()))
    }

    fn is_masked(&self, path: &Path) -> bool {
        !self.masked.is_empty() && path.ancestors().any(|above| self.masked.contains(above))
    }

    fn is_build_output(&self, change: &Change) -> bool {
        match change.only_folders() {
            true => self.output.has_folder(&change.path),
            false => self.output.has_file(&change.path),
        }
    }
}

/// Gives each of the sorted changes its area and, if it needs a yes, the reason. The files of a
/// repository's refs become moves, which join those that have `landed` while the run lasted.
pub fn classify(changes: &mut Vec<Change>, landed: Vec<Change>, facts: &Facts) {
    // A socket holds nothing, and in a live run a server of the owner's may be listening on it.
    changes.retain(|change| !change.nodes().all(Node::is_socket));
    // The agent cannot write a masked file.
    changes.retain(|change| !facts.is_masked(&change.path) || losses::loses_content(change, facts));
    git_folders::mark(changes, facts);
    let databases = databases::complete(changes, facts);
    let repositories = repositories::translate(changes, landed, facts);
    changes.retain(|change| change.status != Status::Waiting || !is_litter(change));
    for at in 0..changes.len() {
        if facts.is_accepted(&changes[at]) || git_folders::is_inner_worktree(changes, at, facts) {
            continue;
        }
        if let Some(reason) = planted::reason(changes, at, facts) {
            changes[at].hold_for(&reason);
        } else if changes[at].status == Status::Waiting
            && facts.start.is_brokered(&changes[at].path)
            && !changes[at].is_ref()
            && changes[at]
                .role()
                .is_none_or(|role| matches!(role, Role::Config | Role::Data))
        {
            // A draft that has not landed by now is never let through for looking harmless.
            changes[at].hold_for(planted::PROTECTED);
        }
    }
    leaks::hold(changes, facts);
    history::hold(changes, facts, &repositories);
    git_folders::hold_new_ones_whole(changes, facts);
    let wiped = git_folders::hold_wrecked(changes, facts);
    // Whoever destroys the repository is not cleaning up after a build.
    for change in changes
        .iter_mut()
        .filter(|change| facts.is_build_output(change) && !change.is_ref())
    {
        if !(wiped && (change.after.is_none() || losses::loses_content(change, facts))) {
            change.area = Area::BuildOutput;
        }
    }
    let moves = losses::hold(changes, facts, &repositories);
    let is_agreed_loss =
        |change: &&mut Change| facts.is_accepted(change) && losses::loses_content(change, facts);
    for change in changes.iter_mut().filter(is_agreed_loss) {
        change.hold.take_if(|hold| matches!(hold, Hold::Itself(_)));
    }
    checkouts::release(changes, facts, &repositories);
    committed::hold_discarded(changes, facts, &repositories);
    if facts.policy.sections.workspace.delete_committed && !wiped {
        committed::release(changes, facts, &repositories);
    }
    databases::hold(changes, facts, databases);
    hold_dependents(changes, &moves);
}

/// Holds what depends on a held change: also the place that a file left, if its new one is held.
fn hold_dependents(changes: &mut [Change], moves: &[(usize, usize)]) {
    loop {
        let mut held: Vec<_> = changes.iter().map(|change| change.hold.is_some()).collect();
        spread_holds(changes, &mut held);
        for (change, _) in changes.iter_mut().zip(&held).filter(|(_, held)| **held) {
            change.hold.get_or_insert(Hold::Along);
        }
        let broken: Vec<_> = moves
            .iter()
            .filter(|(from, to)| held[*to] && !held[*from])
            .collect();
        if broken.is_empty() {
            return;
        }
        for (from, _) in broken {
            changes[*from].hold_for("is moved to a place that is held");
        }
    }
}

/// Also holds what cannot happen without a held change, and new folders that would stay empty.
pub fn spread_holds(changes: &[Change], held: &mut [bool]) {
    if !held.contains(&true) {
        return;
    }
    let parents: Vec<_> = changes
        .iter()
        .map(|change| find(changes, change.path.parent()?))
        .collect();
    for (at, parent) in parents.iter().enumerate() {
        held[at] |= parent.is_some_and(|parent| held[parent] && !changes[parent].was_folder());
    }
    let mut all_held = vec![None; changes.len()];
    for (at, parent) in parents.iter().enumerate().rev() {
        held[at] |= changes[at].before.is_none() && all_held[at] == Some(true);
        if let Some(parent) = *parent {
            held[parent] |= held[at] && !changes[parent].is_folder();
            *all_held[parent].get_or_insert(true) &= held[at];
        }
    }
}
