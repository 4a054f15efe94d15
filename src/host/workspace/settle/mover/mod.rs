//! Moving changes into or out of the project.
//!
//! Each step looks at what is there before it acts, so a move that was cut short can be made again
//! from its start, and what the owner changed meanwhile is never overwritten.

mod databases;
mod repositories;
mod times;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::files::is_disk_full;
use super::merge;
use super::node::Node;
use super::node::Time;
use super::place::Placer;
use super::record::{Area, Change, Record, Status};
use super::repository;
use super::users::Users;
use crate::host::git::roles::Role;
use crate::host::runs::Run;

/// A change, by its place in the record, and the status that it is to get.
pub type Step = (usize, Status);

/// Why a step did not simply happen.
pub enum Snag {
    /// The owner's version stays; the other one, if there is one, is at this path.
    Conflict(Option<PathBuf>),
    /// The owner's version stays, and that is no news.
    Passed,
    Failed(io::Error),
}

pub struct Mover<'a> {
    placer: Placer<'a>,
    record: &'a Record,
    run: &'a Run,
    users: Users,
    suffix: String,
    snags: HashMap<usize, Snag>,
    /// The files that get a new time, so that build tools see that they changed.
    times: HashMap<usize, Time>,
}

/// One change on its way from one version to the other.
#[derive(Clone, Copy)]
struct Move<'a> {
    at: usize,
    change: &'a Change,
    from: Option<&'a Node>,
    to: Option<&'a Node>,
    contested: bool,
}

impl Move<'_> {
    fn leaves(&self) -> bool {
        self.change.status.is_in_project()
    }

    fn reversed(&self) -> Self {
        Self {
            from: self.to,
            to: self.from,
            contested: false,
            ..*self
        }
    }

    /// Whether it gives a source file other content.
    fn edits(&self) -> bool {
        let is_edit =
            |(from, to): (&Node, &Node)| from.is_file() && to.is_file() && !from.same_content(to);
        self.change.area == Area::Ordinary && self.from.zip(self.to).is_some_and(is_edit)
    }

    /// The old version has to go before the new one can come.
    fn removes(&self) -> bool {
        self.from
            .is_some_and(|from| self.to.is_none_or(|to| to.is_folder() != from.is_folder()))
    }
}

impl<'a> Mover<'a> {
    pub fn new(placer: Placer<'a>, record: &'a Record, run: &'a Run) -> Self {
        let suffix = format!(".blindado-{}", run.id.suffix());
        Self {
            placer,
            record,
            run,
            users: Users::default(),
            suffix,
            snags: HashMap::new(),
            times: HashMap::new(),
        }
    }

    /// Makes the steps, which are sorted. Only a full disk is an error, and then they are rolled back.
    pub fn run(mut self, steps: &[Step], resumed: bool) -> Result<HashMap<usize, Snag>> {
        let mut moves: Vec<_> = steps.iter().filter_map(|step| self.plan(*step)).collect();
        // A path has two changes if a draft waited behind one that landed.
        moves.dedup_by(|second, first| {
            let is_same = second.change.path == first.change.path;
            match second.leaves() {
                true if is_same => first.from = second.from,
                false if is_same => first.to = second.to,
                _ => {}
            }
            is_same
        });
        self.times = times::fresh(&moves);
        let (pointers, files): (Vec<_>, Vec<_>) = moves
            .iter()
            .partition(|step| self.is_moved_by_git(step.change));
        if resumed {
            let folders: BTreeSet<_> = files
                .iter()
                .filter_map(|step: &Move| step.change.path.parent())
                .collect();
            folders
                .into_iter()
                .for_each(|folder| self.placer.clear_draft(folder));
        }
        if let Err(error) = self.make(&files, resumed) {
            self.roll_back(&files)?;
            return Err(io::Error::other(RolledBack(error)));
        }
        self.move_repositories(&pointers, &files);
        Ok(self.snags)
    }

    fn plan(&self, (at, status): Step) -> Option<Move<'a>> {
        let change = self.record.changes.get(at)?;
        (change.status.is_in_project() != status.is_in_project()).then(|| Move {
            at,
            change,
            from: change.version(change.status),
            to: change.version(status),
            contested: change.contested && status.is_in_project(),
        })
    }

    fn make(&mut self, moves: &[Move<'a>], resumed: bool) -> Result<()> {
        let changes = moves.iter().map(|step| step.change);
        let in_use = repository::used_since_the_run(
            self.placer.files,
            self.placer.store,
            self.record,
            changes,
        );
        let (withdrawn, mut moves): (Vec<_>, Vec<_>) =
            moves.iter().copied().partition(|step| step.change.beside);
        let stays = |step: &mut Move| {
            step.leaves()
                && repository::is_owners_place(self.placer.files, self.record, step.change)
        };
        let staying: Vec<_> = moves.extract_if(.., stays).collect();
        self.snags
            .extend(staying.iter().map(|step| (step.at, Snag::Conflict(None))));
        repositories::spare_history(&mut moves);
        self.move_databases(&mut moves, resumed)?;
        let removals = moves.iter().rev().copied().filter(|step| {
            step.removes() && (step.to.is_some() || !repository::may_need(&in_use, step.change))
        });
        self.each(&withdrawn, Self::withdraw)?;
        self.each(&Vec::from_iter(removals), Self::remove)?;
        self.each(&moves, Self::offer_link)?;
        self.each(&moves, Self::create)?;
        self.each(&moves, Self::date_folder)
    }

    fn roll_back(&mut self, moves: &[Move<'a>]) -> Result<()> {
        let mut back = Vec::new();
        for step in moves.iter().filter(|step| !step.change.beside) {
            let reverse = step.reversed();
            match self.snags.remove(&step.at) {
                Some(Snag::Conflict(_)) => self.withdraw(reverse)?,
                Some(Snag::Failed(_) | Snag::Passed) => {}
                None => back.push(reverse),
            }
        }
        self.suffix.clear();
        self.times.clear();
        let removals: Vec<_> = back
            .iter()
            .rev()
            .filter(|step| step.removes())
            .copied()
            .collect();
        self.each(&removals, Self::remove)?;
        self.each(&back, Self::create)
    }

    fn each(
        &mut self,
        moves: &[Move<'a>],
        act: fn(&mut Self, Move<'a>) -> Result<()>,
    ) -> Result<()> {
        for step in moves {
            if self.snags.contains_key(&step.at) {
                continue;
            }
            match act(self, *step) {
                Err(error) if is_disk_full(&error) => return Err(error),
                Err(error) => drop(self.snags.insert(step.at, Snag::Failed(error))),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Whether `found` is the version that the step starts from, and so is safe in the store.
    fn is_expected(&self, step: Move, found: &Node) -> bool {
        let Some(from) = step.from.filter(|_| !step.contested) else {
            return false;
        };
        if from.is_unsaved() {
            return step.change.area == Area::BuildOutput && found.is_untouched(from);
        }
        is_version(found, from)
            || repository::is_same_index(self.placer.files, self.placer.store, step.change, from)
    }

    fn remove(&mut self, step: Move<'a>) -> Result<()> {
        let path = &step.change.path;
        match self.placer.examine(path, &[step.from])? {
            Some(found) if self.is_expected(step, &found) => {
                return match self.is_free(step, &found)? {
                    true => self.placer.remove(path, &found),
                    false => Ok(()),
                };
            }
            Some(_) if step.to.is_none() => drop(self.snags.insert(step.at, Snag::Conflict(None))),
            _ => {}
        }
        Ok(())
    }

    /// A program that has the file locked, or open for writing, would go on with one that is gone.
    fn is_free(&mut self, step: Move, found: &Node) -> Result<bool> {
        let is_used =
            found.is_file() && self.users.is_written(self.placer.files, &step.change.path);
        match step.change.area {
            _ if !is_used => Ok(true),
            Area::BuildOutput => Ok(self.snags.insert(step.at, Snag::Passed).is_some()),
            _ => Err(io::Error::other(
                "another program has it locked or open for writing; try again once that has ended",
            )),
        }
    }

    /// A file that stays as it is may get a further name.
    fn offer_link(&mut self, step: Move<'a>) -> Result<()> {
        let path = &step.change.path;
        if let Some(to) = step
            .to
            .filter(|to| to.hard_linked && step.change.is_touch())
            && self
                .placer
                .examine(path, &[step.to])?
                .is_some_and(|found| is_version(&found, to))
        {
            self.placer.note_link(path, to);
        }
        Ok(())
    }

    fn create(&mut self, step: Move<'a>) -> Result<()> {
        let (Some(to), path) = (step.to, &step.change.path) else {
            return Ok(());
        };
        let found = self.placer.examine(path, &[step.from, step.to])?;
        // The owner has deleted or moved what the agent left.
        let is_gone = found.is_none()
            && step.leaves()
            && step.from.is_some()
            && !step.removes()
            && !self.suffix.is_empty();
        let mtime = self.times.get(&step.at).copied().unwrap_or(to.mtime);
        let to = &Node {
            mtime,
            ..to.clone()
        };
        if to.is_folder() {
            match found {
                None if is_gone => return Ok(()),
                None => self.placer.make_folder(path, to)?,
                Some(found) if found.is_folder() => {}
                Some(_) => return Err(io::Error::other("a file of yours is in its place")),
            }
            self.placer.files.leave_mode(path, to.mode);
            return Ok(());
        }
        let is_object = step.change.role().is_some_and(Role::is_object) && step.from.is_none();
        match found {
            // An object's name says what it holds. One that was not saved has never left the repository.
            _ if is_object && (found.is_some() || to.is_unsaved()) => Ok(()),
            None if is_gone => self.keep_both(step, to),
            None => self.placer.put(path, to, None),
            Some(found) if is_version(&found, to) => {
                match found.mtime == to.mtime || step.edits() {
                    true => Ok(()),
                    false => self.placer.set_time(path, to),
                }
            }
            Some(found) if !found.is_folder() && self.is_expected(step, &found) => {
                self.replace(step, to, &found)
            }
            Some(found) => match self.merged(step, &found) {
                Some(merged) => self.replace(step, &Node { mtime, ..merged }, &found),
                None => self.keep_both(step, to),
            },
        }
    }

    fn replace(&mut self, step: Move, version: &Node, found: &Node) -> Result<()> {
        match self.is_free(step, found)? {
            true => self.placer.put(&step.change.path, version, Some(found)),
            false => Ok(()),
        }
    }

    /// The owner's version with the agent's part taken out, or put back after an `undo`.
    fn merged(&self, step: Move, found: &Node) -> Option<Node> {
        let may_merge = step.leaves() || step.change.status == Status::Undone;
        let (from, to) = step
            .from
            .zip(step.to)
            .filter(|_| may_merge && step.edits() && !step.contested)?;
        let content = self.placer.files.read(&step.change.path).ok()?;
        merge::rebase(self.placer.store, from, to, found, content)
    }

    fn keep_both(&mut self, step: Move, version: &Node) -> Result<()> {
        // git would take a copy of one of its files for a ref, or stumble over it.
        let is_gits = step.change.in_git().is_some();
        let wanted = step.change.area != Area::BuildOutput && !step.change.is_touch() && !is_gits;
        let beside = self.beside(&step.change.path).filter(|_| wanted);
        if let Some(path) = &beside {
            match self.placer.examine(path, &[Some(version)])? {
                None => self.placer.put(path, version, None)?,
                Some(found) if found.same_content(version) => {}
                Some(_) => {
                    return Err(io::Error::other(
                        "you changed it, and the name beside it is taken",
                    ));
                }
            }
        }
        self.snags.insert(step.at, Snag::Conflict(beside));
        Ok(())
    }

    /// Reverses a move that met a conflict: all that it did was to leave a copy.
    fn withdraw(&mut self, step: Move<'a>) -> Result<()> {
        if let (Some(copy), Some(path)) = (step.from, self.beside(&step.change.path))
            && let Some(found) = self.placer.examine(&path, &[step.from])?
            && is_version(&found, copy)
        {
            self.placer.remove(&path, &found)?;
        }
        Ok(())
    }

    fn date_folder(&mut self, step: Move<'a>) -> Result<()> {
        match step
            .to
            .filter(|to| to.is_folder() && !step.change.keeps_content())
        {
            Some(folder) => self.placer.set_time(&step.change.path, folder),
            None => Ok(()),
        }
    }

    /// The name for a second version. While rolling back there is none.
    fn beside(&self, path: &Path) -> Option<PathBuf> {
        // SQLite finds a side file by the name of its database.
        let (path, side) = super::databases::split(path);
        let suffix = [&self.suffix, side].concat();
        let name = path
            .file_name()
            .filter(|_| !self.suffix.is_empty())?
            .as_bytes();
        let kept = &name[..name.len().min(255 - suffix.len())];
        Some(path.with_file_name(OsStr::from_bytes(&[kept, suffix.as_bytes()].concat())))
    }
}

fn is_version(found: &Node, version: &Node) -> bool {
    found.same_content(version) && (found.is_folder() || found.mode == version.mode)
}

/// The disk filled up, and the project is as it was before the move.
#[derive(Debug)]
pub struct RolledBack(io::Error);

impl std::fmt::Display for RolledBack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for RolledBack {}
