//! A run from its start until its own process has settled it.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::gather::{Memory, Start};
use super::git::Fetches;
use super::journal::Recorder;
use super::ledger::Ledger;
use super::mover::Step;
use super::node::Time;
use super::prompt::{self, Dialogue};
use super::record::{Change, Record, Status};
use super::report::{Moved, Outcome};
use super::repository;
use super::stored;
use super::{prune, report};
use crate::base::atomic::Durability;
use crate::base::text;
use crate::host::config::read_secrets;
use crate::host::runs::Run;
use crate::host::workspace::branch::Checkout;
use crate::host::workspace::view::Names;
use crate::host::workspace::view::{Tree, View};
use crate::policy::Policy;
use crate::policy::sections::workspace::Snapshot as Extent;

/// The flags of `run` that concern settling.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "settle")]
pub struct Flags {
    /// Hold every change for a yes
    #[arg(long)]
    pub review: bool,
    /// Whether a live run saves the build output that it replaces, whatever its size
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
    /// Marks the run as unsettled. If the view has brokered folders, also starts its journal.
    pub fn begin(
        policy: &Arc<Policy>,
        run: &Run,
        view: &View,
        names: &Arc<Names>,
        flags: &Flags,
    ) -> Result<(Self, Option<Recorder>)> {
        let settings = &policy.sections.workspace;
        let ledger = Ledger::of(run);
        let mut pending = Self {
            run: run.clone(),
            review: flags.review || settings.review,
            start: None,
            memory: Memory::default(),
            erasing: prune::erase_spent(&ledger),
        };
        report::tell_waiting(&ledger, run);
        // Of a checkout, only what reaches its git folder is settled. The project is merely read.
        let is_settled = |tree: &&Tree| {
            view.apart
                .as_ref()
                .is_none_or(|apart| apart.repo.common_dir == tree.root)
        };
        let trees = view.trees.iter().filter(is_settled);
        let mut roots: Vec<_> = trees.clone().map(|tree| tree.root.clone()).collect();
        roots.extend(view.apart.iter().map(|apart| apart.repo.work_tree.clone()));
        for root in view.brokered() {
            // A single file is changed within its folder.
            let folder = root
                .parent()
                .filter(|_| !root.is_dir())
                .unwrap_or(&root)
                .to_owned();
            roots.extend((!roots.contains(&folder)).then_some(folder));
        }
        if roots.is_empty() {
            return Ok((pending, None));
        }
        let start = Start {
            project: policy.subject.project.clone(),
            roots,
            overlays: trees.filter_map(|tree| tree.store.clone()).collect(),
            masked: view.masked.clone(),
            protected: view.protected.clone(),
            allowed_secrets: policy.allowed_secrets.clone(),
            known: view.known.clone(),
            time: Time::now(),
            extent: flags.snapshot.or(settings.snapshot),
        };
        ledger.create()?;
        let room_for_output = match start.extent {
            Some(Extent::All) => u64::MAX,
            Some(Extent::Sources) => 0,
            None => settings.snapshot_limit.as_u64(),
        };
        let recorder = (!view.brokered().is_empty())
            .then(|| {
                Recorder::new(
                    run,
                    start.roots.clone(),
                    policy.clone(),
                    names.clone(),
                    room_for_output,
                )
            })
            .transpose()
            .context("cannot start the run's journal")?;
        pending.memory.secrets = read_secrets(&start.allowed_secrets);
        stored::write(&ledger.marker(run), &start, Durability::Unsynced)?;
        pending.start = Some(start);
        Ok((pending, recorder))
    }

    /// Settles, once the cage is gone. With `ask`, held changes are put to the owner on /dev/tty.
    pub fn settle(mut self, policy: &Policy, ask: bool, fetched: Fetches) -> Result<Outcome> {
        (self.memory.fetched, self.memory.attended) = (fetched, ask);
        let ledger = Ledger::of(&self.run);
        let mut outcome = Outcome::default();
        if let Some(start) = self.start.take() {
            let changed = match start.left_no_trace(&self.run) {
                true => None,
                false => self
                    .decide(&ledger, &start, policy, ask)
                    .with_context(|| format!("cannot settle run {}", self.run.id))?,
            };
            start.close(&self.run)?;
            outcome = changed.unwrap_or_default();
            outcome.branch = Checkout::of(&self.run)?.map(|checkout| checkout.name);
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
        // A run that was given a secret may have put it anywhere. Without the note, its files only get more care.
        if start.allowed_secrets.is_empty() {
            let _ = super::Written::of(ledger).note(&record.changes);
        }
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
        if let Some(start) = &self.start
            && start.left_no_trace(&self.run)
        {
            let _ = start.close(&self.run);
        }
    }
}

/// The steps after which the project has every change but the held ones.
fn steps(record: &Record, held: &[bool]) -> Vec<Step> {
    let wanted = |change: &Change, held| match held {
        _ if repository::is_litter(change) => Status::Discarded,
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
