//! A run from its start until its own process has settled it.

use anyhow::{Context, Result};

use super::files::Files;
use super::gather::{Memory, Start};
use super::ledger::Ledger;
use super::mover::Step;
use super::node::Time;
use super::prompt::{self, Dialogue};
use super::record::{Change, Record, Status};
use super::report::{Moved, Outcome};
use super::repository::{self, StartingIndex};
use super::snapshot::Snapshot;
use super::stored;
use super::{live, prune};
use crate::base::atomic::Durability;
use crate::base::text;
use crate::host::config::read_secrets;
use crate::host::runs::Run;
use crate::host::workspace::view::{Kind, View};
use crate::policy::Policy;
use crate::policy::sections::workspace::Snapshot as Extent;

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
    run: Run,
    review: bool,
    /// A run that cannot write has none.
    start: Option<Start>,
    memory: Memory,
    erasing: Option<std::thread::JoinHandle<()>>,
}

impl Pending {
    /// Records the starting point; for a live view that is a snapshot.
    pub fn begin(policy: &Policy, run: &Run, view: &View, flags: &Flags) -> Result<Self> {
        let settings = &policy.sections.workspace;
        let ledger = Ledger::of(run);
        let mut pending = Self {
            run: run.clone(),
            review: flags.review || settings.review,
            start: None,
            memory: Memory::default(),
            erasing: prune::erase_spent(&ledger),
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
        pending.memory.secrets = read_secrets(&start.allowed_secrets);
        stored::write(&ledger.marker(run), &start, Durability::Unsynced)?;
        pending.start = Some(start);
        Ok(pending)
    }

    /// Settles, once the cage is gone. With `ask`, held changes are put to the owner on /dev/tty.
    /// What changed at the `sealed` paths is the owner's work.
    pub fn settle(
        mut self,
        policy: &Policy,
        ask: bool,
        sealed: Vec<std::path::PathBuf>,
    ) -> Result<Outcome> {
        self.memory.sealed = sealed.into_iter().collect();
        let ledger = Ledger::of(&self.run);
        let mut outcome = Outcome::default();
        if let Some(start) = self.start.take() {
            let changed = match start.left_no_trace() {
                true => None,
                false => self
                    .decide(&ledger, &start, policy, ask)
                    .with_context(|| format!("cannot settle run {}", self.run.id))?,
            };
            start.close(&self.run)?;
            outcome = changed.unwrap_or_default();
        }
        let _ = self.erasing.take().map(std::thread::JoinHandle::join);
        prune::retire_view(&ledger, &self.run);
        if let Err(error) = prune::when_due(policy, &ledger, &self.run) {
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
        if let Some(mut terminal) = (ask && held.contains(&true)).then(Dialogue::open).flatten() {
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

/// A launch that fails after [`Pending::begin`] is not a run that was killed.
impl Drop for Pending {
    fn drop(&mut self) {
        let Some(start) = &self.start else {
            return;
        };
        let is_as_it_was = |snapshot: &Snapshot| {
            let later = Files::open(&start.roots).and_then(|files| snapshot.rescan(&files));
            later.is_ok_and(|later| snapshot.changes(&later.snapshot, &start.roots).is_empty())
        };
        if start.left_no_trace() || self.memory.snapshot.as_ref().is_some_and(is_as_it_was) {
            let _ = start.close(&self.run);
        }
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
