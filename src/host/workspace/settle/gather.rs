//! From what a run left behind to its record.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::classify::{self, Facts};
use super::files::Files;
use super::ledger::{Ledger, Lock};
use super::live;
use super::node::Time;
use super::output::Output;
use super::record::{Change, Record, Status, find};
use super::report::tell_skipped;
use super::repository::{self, INDEX_LIMIT, StartingIndex};
use super::snapshot::{Skipped, Snapshot};
use super::store::Store;
use super::stored;
use super::upper::Upper;
use crate::base::erase::erase;
use crate::host::runs::Run;
use crate::host::workspace::view;
use crate::policy::Policy;
use crate::policy::secrets::Known;
use crate::policy::sections::workspace::Snapshot as Extent;

/// What a later command must know to settle a run that was killed.
#[derive(Serialize, Deserialize)]
pub struct Start {
    #[serde(with = "crate::base::os_path")]
    pub project: PathBuf,
    #[serde(with = "crate::base::os_paths")]
    pub roots: Vec<PathBuf>,
    /// The overlay's store for each root. A live run has none.
    #[serde(with = "crate::base::os_paths")]
    pub overlays: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub masked: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub protected: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub allowed_secrets: Vec<PathBuf>,
    pub time: Time,
    pub extent: Option<Extent>,
}

/// What a run that lives to its end remembers beside its [`Start`].
#[derive(Default)]
pub struct Memory {
    pub snapshot: Option<Snapshot>,
    pub index: Option<StartingIndex>,
    /// The values of the allowed secrets, before the agent could change their files.
    pub secrets: Known,
    /// The paths that the agent could not write.
    pub sealed: BTreeSet<PathBuf>,
}

impl Start {
    /// Whether this is a staged run that wrote nothing.
    pub fn left_no_trace(&self) -> bool {
        let is_empty = |overlay: &PathBuf| {
            std::fs::read_dir(overlay.join("upper"))
                .is_ok_and(|mut entries| entries.next().is_none())
        };
        !self.overlays.is_empty() && self.overlays.iter().all(is_empty)
    }

    /// Saves the run's record, if it changed anything. Nothing in the project moves yet.
    pub fn gather(
        &self,
        _: &Lock,
        run: &Run,
        policy: &Policy,
        memory: Memory,
    ) -> Result<Option<Record>> {
        let (store, files) = (Ledger::of(run).store, Files::open(&self.roots)?);
        let (ended, masked) = (
            Time::now(),
            BTreeSet::from_iter(self.masked.iter().cloned()),
        );
        let layer = Upper {
            source: &run.dir,
            target: &self.project,
            project: &files,
            masked: &masked,
            started: self.time,
            keep: Store::adopt,
        };
        let (mut changes, skipped) = match self.overlays.is_empty() {
            true => self.live_changes(run, policy, memory.snapshot, &store, &layer)?,
            false => self.staged_changes(&store, &layer)?,
        };
        tell_skipped("is left out of the run's changes", &skipped);
        // A file with a second name may have been written under that one.
        changes.retain(|change| {
            !change.path.ancestors().any(|up| memory.sealed.contains(up))
                || change.nodes().any(|node| node.hard_linked)
        });
        // The sort is stable: of two changes to one path, the first stays.
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.dedup_by(|a, b| a.path == b.path);
        if let Some(index) = memory.index {
            index.settle_contest(&store, &mut changes);
        }
        let paths = changes.iter().map(|change| change.path.as_path());
        let output = Output::among(paths, policy, &files, |index| match find(&changes, index) {
            Some(at) => store.bytes(changes[at].before.as_ref()?, INDEX_LIMIT),
            None => files.bytes(index, INDEX_LIMIT),
        });
        let facts = Facts {
            output: &output,
            files: &files,
            store: &store,
            policy,
            start: self,
            masked: &masked,
            secrets: &memory.secrets,
            run,
        };
        classify::classify(&mut changes, &facts);
        if changes.is_empty() {
            return Ok(None);
        }
        for change in changes
            .iter_mut()
            .filter(|change| change.status == Status::Applied)
        {
            if change.hold.is_some() || repository::is_stale_lock(change) {
                change.status = Status::Unconfirmed;
            }
        }
        let record = Record {
            project: self.project.clone(),
            roots: self.roots.clone(),
            ended,
            undone: false,
            changes,
        };
        record.save(run)?;
        Ok(Some(record))
    }

    fn staged_changes(&self, store: &Store, layer: &Upper) -> Result<(Vec<Change>, Vec<Skipped>)> {
        let (mut changes, mut skipped) = (Vec::new(), Vec::new());
        for (target, overlay) in self.roots.iter().zip(&self.overlays) {
            let source = &overlay.join("upper");
            changes.extend(
                Upper {
                    source,
                    target,
                    ..*layer
                }
                .changes(store, &mut skipped)?,
            );
        }
        Ok((changes, skipped))
    }

    fn live_changes(
        &self,
        run: &Run,
        policy: &Policy,
        snapshot: Option<Snapshot>,
        store: &Store,
        layer: &Upper,
    ) -> Result<(Vec<Change>, Vec<Skipped>)> {
        let start = match snapshot {
            Some(snapshot) => snapshot,
            None => stored::read(&live::starting_point(run))?.context("its snapshot is gone")?,
        };
        let (mut changes, mut skipped) =
            live::changes(run, layer.project, &start, policy, self.extent)?;
        for aside in view::set_aside(run)?.iter().rev() {
            if layer.project.contains(&aside.path) && aside.kept_at.symlink_metadata().is_ok() {
                // It may be a hard link to a file that is still in the project, so it is copied.
                let (source, target): (&Path, &Path) = (&aside.kept_at, &aside.path);
                let layer = Upper {
                    source,
                    target,
                    started: Time::now(),
                    keep: Store::save,
                    ..*layer
                };
                changes.extend(layer.changes(store, &mut skipped)?);
            }
        }
        Ok((changes, skipped))
    }

    /// Removes what the record has made needless, and last the mark of an unsettled run.
    pub fn close(&self, run: &Run) -> Result<()> {
        // Empty ones are left to the next run, which spares a short run the time.
        let used = !self.left_no_trace();
        for overlay in &self.overlays {
            if used {
                erase(overlay).with_context(|| format!("cannot remove {}", overlay.display()))?;
            } else {
                crate::base::dirs::unlock_overlay_work(&overlay.join("work"));
            }
        }
        stored::remove(&Ledger::of(run).marker(run))?;
        stored::remove(&live::starting_point(run))
    }
}
