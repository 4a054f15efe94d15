//! Settling a run that has ended: `apply`, `discard` and `undo`.

use std::io::Write;

use anyhow::{Result, ensure};

use super::databases::split;
use super::diff::{self, Form};
use super::ledger::{Ledger, Lock};
use super::record::{self, Area, Change, Record, Status};
use super::report::{self, count};
use super::{prune, repository};
use crate::base::text::say;
use crate::host::runs::Run;
use std::path::PathBuf;

/// A finished run that changed something. Its methods tell the owner what they did, and return
/// whether that was all that was asked.
pub struct Past {
    run: Run,
    ledger: Ledger,
    record: Record,
    lock: Lock,
    paths: Vec<PathBuf>,
}

impl Past {
    pub fn has_changes(run: &Run) -> bool {
        Record::file(run).exists()
            || prune::tombstone(run).exists()
            || Ledger::of(run).marker(run).exists()
    }

    /// If the run changed nothing, says so and gives none.
    pub fn open(run: Run) -> Result<Option<Self>> {
        let ledger = Ledger::of(&run);
        ensure!(!run.is_active(), "run {} has not ended yet", run.id);
        ledger.create()?;
        let lock = ledger.lock()?;
        if let Some(record) = Record::load(&run)? {
            return Ok(Some(Self {
                run,
                ledger,
                record,
                lock,
                paths: Vec::new(),
            }));
        }
        ensure!(
            !ledger.marker(&run).exists(),
            "the changes of run {} could not be read, and stay in {} until `blindado discard`",
            run.id,
            run.dir.display()
        );
        ensure!(
            !prune::tombstone(&run).exists(),
            "the changes of run {} were pruned; `keep_size` under [workspace] says how much is kept",
            run.id
        );
        say(format!("run {} changed nothing", run.id));
        if let Some(other) = ledger
            .runs()?
            .iter()
            .rfind(|other| Record::file(other).exists())
        {
            say(format!(
                "the project's last run with changes is {}",
                other.id
            ));
        }
        Ok(None)
    }

    /// Narrows what follows to the changes at and below these absolute paths, if there are any.
    pub fn only(mut self, paths: &[PathBuf]) -> Self {
        paths.clone_into(&mut self.paths);
        self
    }

    fn is_picked(paths: &[PathBuf], change: &Change) -> bool {
        let file = match change.area {
            Area::Earlier => &change.path.with_extension(""),
            _ => &change.path,
        };
        // A database goes with its side files.
        let is_named = |path: &PathBuf| file.starts_with(path) || split(file).0 == split(path).0;
        paths.is_empty() || paths.iter().any(is_named)
    }

    /// The first of the picked paths at which the run changed nothing.
    pub fn unchanged_path(&self) -> Option<&PathBuf> {
        self.paths
            .iter()
            .find(|path| record::below(&self.record.changes, path).is_empty())
    }

    pub fn show(self, form: Form, only_held: bool, out: &mut dyn Write) -> std::io::Result<()> {
        // A pager may stay open for long.
        drop(self.lock);
        let shown = |at: usize| {
            let change = &self.record.changes[at];
            Self::is_picked(&self.paths, change) && (!only_held || change.status.is_open())
        };
        diff::write(&self.record, &self.ledger.store, form, &shown, out)
    }

    pub fn apply(mut self, held: bool) -> Result<bool> {
        let complete = self.shift("applied", false, |change| match change.status {
            status if status.is_open() && repository::is_litter(change) => Some(Status::Discarded),
            Status::Undone | Status::Waiting | Status::Unconfirmed
                if held || change.hold.is_none() =>
            {
                Some(Status::Applied)
            }
            _ => None,
        })?;
        report::tell_held(&self.run, &self.record);
        Ok(complete)
    }

    pub fn discard(mut self) -> Result<bool> {
        let undone = self.record.undone;
        self.shift("discarded", undone, |change| {
            change.status.is_open().then_some(Status::Discarded)
        })
    }

    /// Takes the changes back; if that has been done, brings them back.
    pub fn undo(mut self) -> Result<bool> {
        // The owner who interrupted an `undo` and gives it again wants it finished, which it now is.
        if self.lock.resumed.as_ref() == Some(&self.run.id) {
            return Ok(true);
        }
        let picked = || {
            self.record
                .changes
                .iter()
                .filter(|change| Self::is_picked(&self.paths, change))
        };
        let is_undone = match self.paths.is_empty() {
            true => self.record.undone,
            false => {
                picked().all(|change| !change.status.is_in_project())
                    && picked().any(|change| change.status == Status::Undone)
            }
        };
        if is_undone {
            return self.shift("brought back", false, |change| match change.status {
                Status::Undone if repository::is_litter(change) => None,
                status => (status == Status::Undone).then_some(Status::Applied),
            });
        }
        let complete = self.take_back()?;
        if self.record.undone {
            say(format!("`blindado undo {}` brings them back", self.run.id));
        }
        Ok(complete)
    }

    /// As [`Self::undo`], but never brings anything back.
    pub fn take_back(&mut self) -> Result<bool> {
        let stays = |change: &Change| {
            change.status.is_in_project() && !Self::is_picked(&self.paths, change)
        };
        let is_whole = !self.record.changes.iter().any(stays);
        self.shift("undid", is_whole, |change| {
            change.status.is_in_project().then_some(Status::Undone)
        })
    }

    fn shift(
        &mut self,
        verb: &str,
        undone: bool,
        wanted: impl Fn(&Change) -> Option<Status>,
    ) -> Result<bool> {
        let changes = self.record.changes.iter().enumerate();
        let steps = changes
            .filter(|(_, change)| Self::is_picked(&self.paths, change))
            .filter_map(|(at, change)| Some((at, wanted(change)?)))
            .collect();
        let moved = self
            .ledger
            .shift(&self.lock, &self.run, &mut self.record, steps, undone)?;
        say(format!(
            "{verb} {} of run {}",
            count(moved.done, "change"),
            self.run.id
        ));
        moved.tell_snags();
        Ok(moved.conflicts.is_empty() && moved.failures.is_empty())
    }
}
