//! A run's change set, and where each change stands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::node::{Node, Time};
use super::stored;
use crate::base::atomic::Durability;
use crate::host::git::refs::Move;
use crate::host::git::roles::Role;
use crate::host::runs::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// In the project.
    Applied,
    /// In the project, because a live run made it there, and still to be answered.
    Unconfirmed,
    /// Not in the project, and still to be answered.
    Waiting,
    Discarded,
    Undone,
}

impl Status {
    pub fn is_in_project(self) -> bool {
        matches!(self, Self::Applied | Self::Unconfirmed)
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Unconfirmed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Area {
    Ordinary,
    BuildOutput,
    /// This git folder, or something in it.
    Git(OsString),
    /// A version that the agent replaced before the owner, too, changed the file. It merges with
    /// nothing, so `undo` puts it beside the file. It is no change of its own.
    Earlier,
    /// A ref of this git folder, whatever file holds it, and what happens to it in words.
    Ref(OsString, String),
}

/// Why a change needs a yes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    Itself(String),
    /// It makes sense only with the others that name this folder, and one answer settles them.
    Together(OsString, String),
    /// It cannot be made without another change that is held.
    Along,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "crate::base::os_path")]
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub status: Status,
    pub area: Area,
    pub hold: Option<Hold>,
    /// The owner changed this path during a staged run: `before` is a version that the agent may
    /// not have seen.
    pub contested: bool,
    /// The last move left the owner's version in place, and put the other one beside it.
    pub beside: bool,
    /// Its content is never shown.
    pub secret: bool,
}

impl Change {
    pub fn new(path: PathBuf, before: Option<Node>, after: Option<Node>, status: Status) -> Self {
        Self {
            path,
            before,
            after,
            status,
            area: Area::Ordinary,
            hold: None,
            contested: false,
            beside: false,
            secret: false,
        }
    }

    /// The version that the project has when the change has this status.
    pub fn version(&self, status: Status) -> Option<&Node> {
        match status.is_in_project() {
            true => self.after.as_ref(),
            false => self.before.as_ref(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }

    pub fn was_folder(&self) -> bool {
        self.before.as_ref().is_some_and(Node::is_folder)
    }

    pub fn is_folder(&self) -> bool {
        self.after.as_ref().is_some_and(Node::is_folder)
    }

    pub fn only_folders(&self) -> bool {
        self.nodes().all(Node::is_folder)
    }

    pub fn keeps_content(&self) -> bool {
        matches!((&self.before, &self.after), (Some(old), Some(new)) if old.same_content(new))
    }

    /// Nothing differs. It is recorded for the sake of other changes.
    pub fn is_void(&self) -> bool {
        matches!((&self.before, &self.after), (Some(old), Some(new)) if old.same(new))
    }

    /// Nothing differs but the time.
    pub fn is_touch(&self) -> bool {
        self.keeps_content()
            && self.before.as_ref().map(|n| n.mode) == self.after.as_ref().map(|n| n.mode)
    }

    /// The git folder that this is in, and the path within it.
    pub fn in_git(&self) -> Option<(&Path, &Path)> {
        let (Area::Git(folder) | Area::Ref(folder, _)) = &self.area else {
            return None;
        };
        Some((folder.as_ref(), self.path.strip_prefix(folder).ok()?))
    }

    /// The part that the file plays, if it is in a git folder.
    pub fn role(&self) -> Option<Role> {
        let is_file = !self.only_folders() && matches!(self.area, Area::Git(_));
        self.in_git()
            .filter(|_| is_file)
            .map(|(_, inner)| Role::of(inner))
    }

    pub fn of_move(folder: &Path, step: Move, time: Time, status: Status) -> Self {
        let [before, after] = [step.from, step.to].map(|end| Some(Node::of_ref(end?, time)));
        Self {
            area: Area::Ref(folder.into(), String::new()),
            ..Self::new(folder.join(step.name), before, after, status)
        }
    }

    pub fn is_ref(&self) -> bool {
        matches!(self.area, Area::Ref(..))
    }

    /// From before to after, if this is a ref.
    pub fn as_move(&self) -> Option<Move> {
        let (_, name) = self.in_git().filter(|_| self.is_ref())?;
        let [from, to] = [&self.before, &self.after].map(|node| node.as_ref()?.pointer());
        let name = name.to_string_lossy().into_owned();
        Some(Move { name, from, to })
    }

    /// For one answer with the others of its git folder that have this reason.
    pub fn hold_together_with(&mut self, reason: &str) {
        let folder = self
            .in_git()
            .map_or(&*self.path, |(folder, _)| folder)
            .into();
        self.hold
            .get_or_insert_with(|| Hold::Together(folder, reason.to_owned()));
    }

    /// The first reason given is the one that the owner reads.
    pub fn hold_for(&mut self, reason: &str) {
        self.hold
            .get_or_insert_with(|| Hold::Itself(reason.to_owned()));
    }
}

/// Changes are sorted by path, so a folder comes right before what is in it.
pub fn find(changes: &[Change], path: &Path) -> Option<usize> {
    changes
        .binary_search_by(|change| change.path.as_path().cmp(path))
        .ok()
}

/// The changes at and below `path`.
pub fn below(changes: &[Change], path: &Path) -> std::ops::Range<usize> {
    let start = changes.partition_point(|change| change.path.as_path() < path);
    start..start + changes[start..].partition_point(|change| change.path.starts_with(path))
}

/// What pruning needs to know; it is stored first, so the rest need not be read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub open: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(with = "crate::base::os_path")]
    pub project: PathBuf,
    #[serde(with = "crate::base::os_paths")]
    pub roots: Vec<PathBuf>,
    /// What the owner changed from this time on is no part of the changes, but may rest on them.
    pub ended: Time,
    /// The next `undo` brings the changes back.
    pub undone: bool,
    pub changes: Vec<Change>,
}

impl Record {
    pub fn file(run: &Run) -> PathBuf {
        run.dir.join("changes")
    }

    /// A run that changed nothing has no record.
    pub fn load(run: &Run) -> Result<Option<Self>> {
        Ok(stored::read::<(Summary, Self)>(&Self::file(run))?.map(|(_, record)| record))
    }

    pub fn summary(run: &Run) -> Result<Option<Summary>> {
        stored::read_start(&Self::file(run), 64)
    }

    pub fn save(&self, run: &Run) -> Result<()> {
        let saved = self
            .changes
            .iter()
            .flat_map(Change::nodes)
            .filter(|node| node.digest().is_some());
        let summary = Summary {
            bytes: saved.map(|node| node.bytes).sum(),
            open: self.changes.iter().any(|change| change.status.is_open()),
        };
        stored::write(&Self::file(run), &(summary, self), Durability::Synced)?;
        super::ledger::Ledger::of(run).mark_waiting(run, summary.open)
    }

    /// A path as the owner knows it: from the project's top, if it is in the project.
    pub fn name(&self, path: &Path) -> String {
        match path.strip_prefix(&self.project) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            inside => crate::base::text::printable_path(inside.unwrap_or(path)),
        }
    }
}
