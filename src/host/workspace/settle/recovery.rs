//! Putting in order what a killed command left behind.

use std::path::PathBuf;

use anyhow::Result;

use super::gather::{Memory, Start};
use super::ledger::{Ledger, Lock};
use super::record::Record;
use super::{report, stored};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::config::read_secrets;
use crate::host::runs::Run;
use crate::policy::Policy;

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
            let secrets = read_secrets(&start.allowed_secrets);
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
    start.close(run)
}

/// Gives up a killed run whose changes could not be read. Returns whether it was one.
pub fn abandon(run: &Run) -> Result<bool> {
    let ledger = Ledger::of(run);
    if run.is_active() || !ledger.marker(run).exists() || Record::file(run).exists() {
        return Ok(false);
    }
    let _lock = ledger.lock()?;
    match stored::read::<Start>(&ledger.marker(run)) {
        Ok(Some(start)) => start.close(run)?,
        _ => stored::remove(&ledger.marker(run))?,
    }
    text::say(format!("gave up the unread changes of run {}", run.id));
    Ok(true)
}

/// Whether a run that can write is at work in the project.
pub fn has_running(project_state: &std::path::Path) -> bool {
    let ledger = Ledger::at(project_state.to_owned());
    ledger.unsettled().iter().any(Run::is_active)
}
