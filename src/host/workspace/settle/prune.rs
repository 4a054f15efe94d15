//! Removing old runs, and the contents that nothing refers to any more.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

use super::ledger::Ledger;
use super::record::{Change, Record, Summary};
use super::snapshot::Snapshot;
use super::{live, stored};
use crate::base::erase::erase;
use crate::host::runs::Run;
use crate::policy::Policy;
use crate::policy::sections::workspace::Workspace;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SPENT: &str = "spent";

/// Marks a run that has lost its changes to the size limit, and kept its log.
pub fn tombstone(run: &Run) -> PathBuf {
    run.dir.join("changes-pruned")
}

/// Moves a settled run's masks and empty overlays out of its folder, for [`erase_spent`]. What a
/// live run set aside stays, since the record may lack a file that could not be read.
pub fn retire_view(ledger: &Ledger, run: &Run) {
    let view = run.dir.join("view");
    if !view.join("aside").exists() {
        // On failure it goes with the run's folder.
        let _ = fs::rename(view, ledger.file(SPENT).join(run.id.to_string()));
    }
}

/// Starts to erase what earlier runs retired. Removing a folder can wait for the disk.
pub fn erase_spent(ledger: &Ledger) -> Option<JoinHandle<()>> {
    let Ok(spent) = ledger.file(SPENT).read_dir() else {
        let _ = crate::base::dirs::create_private(&ledger.file(SPENT));
        return None;
    };
    // Another run may be erasing the same one.
    let remove = |view: PathBuf| drop(fs::remove_dir_all(&view).or_else(|_| erase(&view)));
    let work = move || spent.flatten().for_each(|view| remove(view.path()));
    std::thread::Builder::new().spawn(work).ok()
}

/// Checks ages once a day, and the size after each run that added to it.
pub fn when_due(policy: &Policy, ledger: &Ledger, latest: &Run) -> Result<()> {
    let (settings, stamp) = (&policy.sections.workspace, ledger.file("pruned"));
    let daily = age(&stamp).is_none_or(|age| age > DAY);
    if !daily && !Record::file(latest).exists() {
        return Ok(());
    }
    ledger.create()?;
    let _lock = ledger.lock()?;
    let runs = ledger.runs()?;
    let (removable, mut bytes) = removable(&runs, ledger, settings);
    let limit = settings.keep_size.as_u64();
    // Going well below the limit spares the next runs the sweep.
    let goal = if bytes > limit { limit / 5 * 4 } else { limit };
    let mut sweep = daily;
    for (run, summary) in removable {
        if daily && age(&run.dir).is_some_and(|age| age > DAY * settings.keep_days) {
            erase(&run.dir)?;
        } else if summary.is_some() && bytes > goal {
            fs::rename(Record::file(run), tombstone(run))?;
            fs::write(tombstone(run), "")?;
            sweep = true;
        } else {
            continue;
        }
        bytes -= summary.map_or(0, |summary| summary.bytes);
    }
    if daily {
        fs::write(stamp, "\n")?;
    }
    if sweep {
        keep_only_used(ledger, &runs)?;
    }
    Ok(())
}

/// The runs that may go, oldest first, and the size of all runs' changes.
fn removable<'a>(
    runs: &'a [Run],
    ledger: &Ledger,
    settings: &Workspace,
) -> (Vec<(&'a Run, Option<Summary>)>, u64) {
    let (mut removable, mut bytes, mut with_changes) = (Vec::new(), 0, 0);
    let few = settings.keep_runs.get();
    for (newer, run) in runs.iter().rev().enumerate() {
        // What cannot be read may be unsettled.
        let Ok(summary) = Record::summary(run) else {
            continue;
        };
        bytes += summary.map_or(0, |summary| summary.bytes);
        with_changes += usize::from(summary.is_some());
        let wanted = summary.is_some_and(|summary| summary.open || with_changes <= few);
        if newer >= few && !wanted && !ledger.marker(run).exists() && !run.is_active() {
            removable.push((run, summary));
        }
    }
    removable.reverse();
    (removable, bytes)
}

fn keep_only_used(ledger: &Ledger, runs: &[Run]) -> Result<()> {
    let mut used = HashSet::new();
    for run in runs {
        let changes = Record::load(run)?
            .map(|record| record.changes)
            .unwrap_or_default();
        used.extend(
            changes
                .iter()
                .flat_map(Change::nodes)
                .filter_map(|node| node.digest()),
        );
    }
    for path in runs
        .iter()
        .map(live::starting_point)
        .chain([ledger.file("snapshot")])
    {
        used.extend(
            stored::read::<Snapshot>(&path)?
                .iter()
                .flat_map(Snapshot::digests),
        );
    }
    Ok(ledger.store.keep_only(&used)?)
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}
