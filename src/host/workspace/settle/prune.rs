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
use super::store::pack_file;
use super::{journal, released, stored};
use crate::base::erase::erase;
use crate::host::git::Repo;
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
/// live run of blindado 0.1 set aside stays, since the record may lack a file that could not be read.
pub fn retire_view(ledger: &Ledger, run: &Run) {
    let view = run.dir.join("view");
    if view.is_symlink() {
        let _ = erase(&run.view_folder()).and_then(|()| fs::remove_file(view));
    } else if !view.join("aside").exists() {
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
    let mut sweep = daily;
    for run in old(&runs, ledger, settings).filter(|_| daily) {
        forget_kept_tips(ledger, run, policy);
        let _ = erase(&run.view_folder());
        erase(&run.dir)?;
    }
    for run in beyond_the_size(&runs, ledger, settings) {
        fs::rename(Record::file(run), tombstone(run))?;
        fs::write(tombstone(run), "")?;
        stored::remove(&pack_file(run))?;
        sweep = true;
    }
    // A journal refers to contents that no record does yet, so the sweep is left to a later run.
    if sweep
        && ledger
            .unsettled()
            .iter()
            .any(|run| journal::file(run).exists())
    {
        return stored::remove(&stamp);
    }
    if daily {
        fs::write(stamp, "\n")?;
    }
    if sweep {
        keep_only_used(ledger, &runs)?;
    }
    Ok(())
}

/// A repository that has gone or moved since has nothing to let go of.
fn forget_kept_tips(ledger: &Ledger, run: &Run, policy: &Policy) {
    let record = Record::load(run).ok().flatten();
    let changes = record
        .iter()
        .flat_map(|record| &record.changes)
        .filter(|change| change.in_git().is_some());
    let mut folders: HashSet<_> = changes
        .filter_map(|change| Some(change.in_git()?.0.to_owned()))
        .collect();
    folders.extend(
        Repo::at(&policy.subject.project)
            .ok()
            .flatten()
            .map(|repo| repo.common_dir),
    );
    for folder in folders {
        let _ = super::git::forget_kept(&ledger.store, run, &folder);
    }
}

/// The summary of a run that may go. What cannot be read may be unsettled.
fn settled(run: &Run, ledger: &Ledger) -> Option<Option<Summary>> {
    let summary = Record::summary(run).ok()?;
    let is_needed = summary.is_some_and(|summary| summary.open)
        || ledger.marker(run).exists()
        || run.is_active();
    (!is_needed).then_some(summary)
}

/// The runs that are past their age, but for the last few, and the last few with changes.
fn old<'a>(
    runs: &'a [Run],
    ledger: &'a Ledger,
    settings: &'a Workspace,
) -> impl Iterator<Item = &'a Run> {
    let (few, mut with_changes) = (settings.keep_runs.get(), 0);
    let is_old = move |(newer, run): &(usize, &Run)| {
        let has_changes = Record::file(run).exists();
        with_changes += usize::from(has_changes);
        *newer >= few
            && !(has_changes && with_changes <= few)
            && age(&run.dir).is_some_and(|age| age > DAY * settings.keep_days)
            && settled(run, ledger).is_some()
    };
    runs.iter()
        .rev()
        .enumerate()
        .filter(is_old)
        .map(|(_, run)| run)
}

/// The runs whose contents no longer fit, counted from the newest, but for the last few. A content that
/// several runs or names share takes its room once.
fn beyond_the_size<'a>(runs: &'a [Run], ledger: &Ledger, settings: &Workspace) -> Vec<&'a Run> {
    let limit = settings.keep_size.as_u64();
    let packed = |run: &Run| fs::metadata(pack_file(run)).map_or(0, |pack| pack.len());
    let at_most = |run: &Run| {
        Record::summary(run)
            .ok()
            .flatten()
            .map_or(0, |summary| summary.bytes)
            + packed(run)
    };
    if runs.iter().map(at_most).sum::<u64>() <= limit {
        return Vec::new();
    }
    let (mut counted, mut bytes, mut sizes) = (HashSet::new(), 0, Vec::new());
    for run in runs.iter().rev() {
        let Ok(Some(record)) = Record::load(run) else {
            continue;
        };
        let digests = record
            .changes
            .iter()
            .flat_map(Change::nodes)
            .filter_map(|node| node.digest());
        let new = digests.filter(|digest| counted.insert(**digest));
        bytes += packed(run) + new.map(|digest| ledger.store.room_of(digest)).sum::<u64>();
        sizes.push((run, bytes));
    }
    // Going well below the limit spares the next runs the sweep.
    let goal = if bytes > limit { limit / 5 * 4 } else { limit };
    let beyond = sizes
        .into_iter()
        .skip(settings.keep_runs.get())
        .filter(|(run, bytes)| *bytes > goal && settled(run, ledger).is_some());
    beyond.map(|(run, _)| run).collect()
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
    // blindado 0.1 kept a snapshot of the project between its runs.
    stored::remove(&ledger.file("snapshot"))?;
    for path in runs.iter().map(released::starting_point) {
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
