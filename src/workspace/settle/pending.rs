//! A run from its start until it is settled, by its own process or, if that died, by the next.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files::Files;
use super::gather::{Memory, Start};
use super::ledger::{Ledger, Lock};
use super::mover::Step;
use super::node::Time;
use super::prompt::{self, Terminal};
use super::record::{Change, Record, Status};
use super::report::{self, Moved, Outcome};
use super::repository::{self, StartingIndex};
use super::stored::{self, Flush};
use super::{live, prune};
use crate::dirs::Dirs;
use crate::policy::Policy;
use crate::policy::sections::workspace::Snapshot as Extent;
use crate::runs::Run;
use crate::secrets::Known;
use crate::text;
use crate::workspace::view::{Kind, View};

/// The flags of `run` that concern settling.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "settle")]
pub struct Flags {
    /// Hold every change for a yes
    #[arg(long)]
    pub review: bool,
    /// What a live run saves for undo, whatever its size
    #[arg(long, value_name = "WHAT")]
    pub snapshot: Option<Extent>,
}

/// A run whose changes are still to be settled.
pub struct Pending {
    dirs: Dirs,
    run: Run,
    review: bool,
    /// A run that cannot write has none.
    start: Option<Start>,
    memory: Memory,
}

impl Pending {
    /// Records the starting point; for a live view that is a snapshot. Leaves no thread running.
    pub fn begin(
        dirs: &Dirs,
        policy: &Policy,
        run: &Run,
        view: &View,
        flags: &Flags,
    ) -> Result<Self> {
        let settings = &policy.sections.workspace;
        let mut pending = Self {
            dirs: dirs.clone(),
            run: run.clone(),
            review: flags.review || settings.review,
            start: None,
            memory: Memory::default(),
        };
        if view.kind == Kind::ReadOnly {
            return Ok(pending);
        }
        let mut start = Start {
            project: policy.subject.project.clone(),
            roots: view.trees.iter().map(|tree| tree.root.clone()).collect(),
            overlays: view
                .trees
                .iter()
                .filter_map(|tree| tree.store.clone())
                .collect(),
            masked: view.masked.clone(),
            protected: view.protected.clone(),
            allowed_secrets: policy.allowed_secrets.clone(),
            time: Time::now(),
            extent: flags.snapshot.or(settings.snapshot),
        };
        let ledger = Ledger::of(run);
        ledger.create()?;
        let lock = (view.kind == Kind::Live)
            .then(|| ledger.lock())
            .transpose()?;
        if let Some(lock) = &lock {
            let files = Files::open(&start.roots)?;
            pending.memory.snapshot =
                Some(live::before(lock, run, &files, policy, &mut start.extent)?);
        } else {
            pending.memory.index = StartingIndex::of(&start.project);
        }
        pending.memory.secrets = Known::from_files(&start.allowed_secrets);
        stored::write(&ledger.marker(run), &start, Flush::No)?;
        pending.start = Some(start);
        Ok(pending)
    }

    /// Settles, once the cage is gone. With `ask`, held changes are put to the owner on /dev/tty.
    pub fn settle(mut self, policy: &Policy, _view: &View, ask: bool) -> Result<Outcome> {
        let ledger = Ledger::of(&self.run);
        let mut outcome = Outcome::default();
        if let Some(start) = self.start.take() {
            let changed = match start.left_no_trace() {
                true => None,
                false => self
                    .decide(&ledger, &start, policy, ask)
                    .with_context(|| format!("cannot settle run {}", self.run.id))?,
            };
            start.close(&self.run, changed.is_some())?;
            outcome = changed.unwrap_or_default();
        }
        if let Err(error) = prune::when_due(&self.dirs, policy, &ledger, &self.run) {
            text::say(format!("cannot prune old runs: {error:#}"));
        }
        Ok(outcome)
    }

    fn decide(
        &mut self,
        ledger: &Ledger,
        start: &Start,
        policy: &Policy,
        ask: bool,
    ) -> Result<Option<Outcome>> {
        let (run, review) = (&self.run, self.review);
        let mut lock = ledger.lock()?;
        let Some(mut record) =
            start.gather(&lock, run, policy, std::mem::take(&mut self.memory))?
        else {
            return Ok(None);
        };
        let mut held: Vec<_> = record
            .changes
            .iter()
            .map(|change| review || change.hold.is_some())
            .collect();
        let mut moved = Moved::default();
        if let Some(mut terminal) = (ask && held.contains(&true)).then(Terminal::open).flatten() {
            // The rest lands first, so that the owner can look at the project while deciding.
            let mut first = steps(&record, &held);
            first.retain(|(at, _)| !held[*at]);
            moved = ledger.shift(&lock, run, &mut record, first, false)?;
            drop(lock);
            held = prompt::decide(&mut terminal, &record, &ledger.store, held);
            lock = ledger.lock()?;
        }
        let rest = steps(&record, &held);
        moved.merge(ledger.shift(&lock, run, &mut record, rest, false)?);
        Ok(Some(Outcome::of(&record, moved)))
    }
}

/// The steps after which the project has every change but the held ones.
fn steps(record: &Record, held: &[bool]) -> Vec<Step> {
    let wanted = |change: &Change, held| match held {
        _ if repository::is_stale_lock(change) => Status::Discarded,
        true => Status::Waiting,
        false => Status::Applied,
    };
    let all = record
        .changes
        .iter()
        .zip(held)
        .map(|(change, held)| wanted(change, *held));
    all.enumerate()
        .filter(|(at, status)| record.changes[*at].status != *status)
        .collect()
}

/// Finishes or rolls back what a killed command left half done. Called before the view is made.
pub fn recover(dirs: &Dirs, policy: &Policy) -> Result<()> {
    let ledger = Ledger::at(dirs.project_state(&policy.subject.project));
    if !ledger.has_journal() && killed(&ledger).is_empty() {
        return Ok(());
    }
    let lock = ledger.lock()?;
    for run in killed(&ledger) {
        // One run that cannot be read must not stop every later one.
        if let Err(error) = salvage(&lock, &run, policy) {
            text::say(format!(
                "cannot read the changes of the interrupted run {}: {error:#}",
                run.id
            ));
        }
    }
    Ok(())
}

/// The project of `run`, if a killed run has left something there for [`recover`].
pub fn needs_recovery(run: &Run) -> Result<Option<PathBuf>> {
    let ledger = Ledger::of(run);
    let mut starts = killed(&ledger)
        .into_iter()
        .map(|run| stored::read::<Start>(&ledger.marker(&run)));
    Ok(starts
        .find_map(|start| start.ok()?)
        .map(|start| start.project))
}

fn killed(ledger: &Ledger) -> Vec<Run> {
    let mut runs = ledger.unsettled();
    runs.retain(|run| !run.is_active());
    runs
}

/// Records a killed run's changes and moves none: the work may be half done, and in a live run what
/// the owner has done since cannot be told from it.
fn salvage(lock: &Lock, run: &Run, policy: &Policy) -> Result<()> {
    let marker = Ledger::of(run).marker(run);
    let Some(start) = stored::read::<Start>(&marker)?.filter(|_| run.dir.exists()) else {
        return stored::remove(&marker);
    };
    let record = match Record::load(run)? {
        Some(record) => Some(record),
        None => {
            let secrets = Known::from_files(&start.allowed_secrets);
            start.gather(
                lock,
                run,
                policy,
                Memory {
                    secrets,
                    ..Memory::default()
                },
            )?
        }
    };
    if let Some(record) = &record {
        report::tell_interrupted(run, record);
    }
    start.close(run, record.is_some())
}
