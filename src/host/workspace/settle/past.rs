//! Settling a run that has ended: `apply`, `discard` and `undo`.

use std::io::Write;

use anyhow::{Result, ensure};

use super::diff::{self, Form};
use super::ledger::{Ledger, Lock};
use super::record::{Change, Record, Status};
use super::report::{self, count};
use super::{prune, repository};
use crate::base::text::say;
use crate::host::runs::Run;

/// A finished run that changed something. Its methods tell the owner what they did, and return
/// whether that was all that was asked.
pub struct Past {
    run: Run,
    ledger: Ledger,
    record: Record,
    lock: Lock,
}

impl Past {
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

    pub fn show(self, form: Form, only_held: bool, out: &mut dyn Write) -> std::io::Result<()> {
        // A pager may stay open for long.
        drop(self.lock);
        let shown = |at: usize| !only_held || self.record.changes[at].status.is_open();
        diff::write(&self.record, &self.ledger.store, form, &shown, out)
    }

    pub fn apply(mut self, held: bool) -> Result<bool> {
        let complete = self.shift("applied", false, |change| match change.status {
            status if status.is_open() && repository::is_stale_lock(change) => {
                Some(Status::Discarded)
            }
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

    pub fn undo(mut self) -> Result<bool> {
        if self.record.undone {
            return self.shift("brought back", false, |change| match change.status {
                Status::Undone if repository::is_stale_lock(change) => None,
                status => (status == Status::Undone).then_some(Status::Applied),
            });
        }
        let complete = self.shift("undid", true, |change| {
            change.status.is_in_project().then_some(Status::Undone)
        })?;
        if self.record.undone {
            say(format!("`blindado undo {}` brings them back", self.run.id));
        }
        Ok(complete)
    }

    fn shift(
        &mut self,
        verb: &str,
        undone: bool,
        wanted: impl Fn(&Change) -> Option<Status>,
    ) -> Result<bool> {
        let changes = self.record.changes.iter().enumerate();
        let steps = changes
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
