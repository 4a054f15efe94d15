//! A project's state across runs, and the journal that makes every move safe from a crash.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::files::Files;
use super::gather::Start;
use super::mover::{Mover, RolledBack, Snag, Step};
use super::place::Placer;
use super::record::Record;
use super::report::Moved;
use super::store::Store;
use super::stored;
use crate::base::atomic::Durability;
use crate::base::{dirs, text};
use crate::host::runs::{Run, RunId};

use super::record::Area;

/// The most build output that is kept for bringing an undone run back.
const OUTPUT_KEPT: u64 = 1 << 30;

/// The folder `workspace`, beside a project's `runs`.
pub struct Ledger {
    dir: PathBuf,
    pub store: Store,
}

/// Whoever holds it is the only one to change the project's files and its ledger.
pub struct Lock {
    _folder: File,
    /// The run whose interrupted move was finished on the way to this lock.
    pub resumed: Option<RunId>,
}

/// A move that has begun. The record still shows the state before it.
#[derive(Serialize, Deserialize)]
struct MoveInProgress {
    run: RunId,
    token: String,
    steps: Vec<Step>,
    undone: bool,
}

impl Ledger {
    pub fn at(project_state: PathBuf) -> Self {
        let dir = project_state.join("workspace");
        Self {
            store: Store::at(dir.join("contents")),
            dir,
        }
    }

    pub fn of(run: &Run) -> Self {
        let ledger = Self::at(run.dir.ancestors().nth(2).unwrap_or(&run.dir).to_owned());
        Self {
            store: ledger.store.with_pack(run),
            ..ledger
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn run(&self, id: RunId) -> Run {
        Run {
            dir: self.dir.with_file_name("runs").join(id.to_string()),
            id,
        }
    }

    /// The project's runs, oldest first.
    pub fn runs(&self) -> Result<Vec<Run>> {
        Run::under(&self.dir.with_file_name(""))
    }

    /// Exists from a run's start until its changes are settled.
    pub fn marker(&self, run: &Run) -> PathBuf {
        self.dir.join("unsettled").join(run.id.to_string())
    }

    pub fn create(&self) -> Result<()> {
        dirs::create_private(&self.dir.join("unsettled"))
    }

    /// The runs that have a marker, oldest first.
    pub fn unsettled(&self) -> Vec<Run> {
        self.marked("unsettled")
    }

    fn marked(&self, folder: &str) -> Vec<Run> {
        let markers = fs::read_dir(self.dir.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let mut ids: Vec<RunId> = markers
            .filter_map(|marker| marker.file_name().to_str()?.parse().ok())
            .collect();
        ids.sort();
        ids.into_iter().map(|id| self.run(id)).collect()
    }

    /// The runs that have changes which wait for an answer, oldest first. A start asks this, so the
    /// records are not searched: each such run leaves a mark.
    pub fn waiting(&self) -> Vec<Run> {
        let mut runs = self.marked("waiting");
        runs.retain(|run| {
            Record::summary(run).is_ok_and(|summary| summary.is_some_and(|summary| summary.open))
        });
        runs
    }

    pub fn mark_waiting(&self, run: &Run, waits: bool) -> Result<()> {
        let mark = self.dir.join("waiting").join(run.id.to_string());
        if !waits {
            return stored::remove(&mark);
        }
        dirs::create_private(&self.dir.join("waiting"))?;
        Ok(fs::write(mark, "")?)
    }

    pub fn has_journal(&self) -> bool {
        self.file("journal").exists()
    }

    /// Waits for the lock, then finishes the move that its last holder may have left half made.
    pub fn lock(&self) -> Result<Lock> {
        let folder =
            File::open(&self.dir).with_context(|| format!("cannot open {}", self.dir.display()))?;
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            text::say("waiting for another blindado command in this project");
        }
        folder.lock()?;
        let journal = match stored::read::<MoveInProgress>(&self.file("journal")) {
            Err(error) if !error.is::<stored::Later>() => {
                // Each step looks before it acts, so the command can simply be given again.
                fs::rename(self.file("journal"), self.file("journal.damaged"))?;
                text::warn(format!(
                    "{error:#}. An `apply`, `discard` or `undo` was cut short: give it again to finish it"
                ));
                None
            }
            journal => journal?,
        };
        if let Some(journal) = &journal {
            self.resume(journal)
                .context("cannot finish what an interrupted command began")?;
        }
        Ok(Lock {
            _folder: folder,
            resumed: journal.map(|journal| journal.run),
        })
    }

    fn resume(&self, journal: &MoveInProgress) -> Result<()> {
        let run = self.run(journal.run.clone());
        let Some(mut record) = Record::load(&run)? else {
            return stored::remove(&self.file("journal"));
        };
        match Self::of(&run).carry_out(&run, &mut record, journal, true) {
            Ok(moved) => {
                text::say(format!("finished the interrupted work on run {}", run.id));
                moved.tell_snags();
            }
            Err(error) if !self.has_journal() => text::say(format!("{error:#}")),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Gives changes a new status, in the project and in the saved record: all of them, or none.
    pub fn shift(
        &self,
        _: &Lock,
        run: &Run,
        record: &mut Record,
        steps: Vec<Step>,
        undone: bool,
    ) -> Result<Moved> {
        if steps.is_empty() {
            return Ok(Moved::default());
        }
        self.save_what_leaves(run, record, &steps)?;
        let displaced = steps.iter().filter_map(|(at, status)| {
            let change = &record.changes[*at];
            let moves = change.status.is_in_project() != status.is_in_project();
            change.version(change.status).filter(|_| moves)?.digest()
        });
        self.store
            .flush(displaced)
            .context("cannot flush the copies for undo")?;
        let journal = MoveInProgress {
            run: run.id.clone(),
            token: crate::base::token::random(6),
            steps,
            undone,
        };
        stored::write(&self.file("journal"), &journal, Durability::Synced)?;
        self.carry_out(run, record, &journal, false)
    }

    /// A run takes no copy of the build output and the git objects that it makes. One is needed once
    /// they leave the project, to bring them back.
    fn save_what_leaves(&self, run: &Run, record: &mut Record, steps: &[Step]) -> Result<()> {
        let (files, mut room, mut saved) = (Files::open(&record.roots)?, OUTPUT_KEPT, false);
        for (at, status) in steps {
            let change = &mut record.changes[*at];
            let leaves = change.status.is_in_project() && !status.is_in_project();
            let Some(node) = change
                .after
                .as_mut()
                .filter(|node| leaves && node.is_unsaved())
            else {
                continue;
            };
            if change.area == Area::BuildOutput {
                let Some(left) = room.checked_sub(node.bytes) else {
                    continue;
                };
                room = left;
            }
            saved |= self
                .store
                .keep_if_untouched(&files, &change.path, node)
                .is_ok();
        }
        if saved {
            record.save(run)?;
        }
        Ok(())
    }

    fn carry_out(
        &self,
        run: &Run,
        record: &mut Record,
        journal: &MoveInProgress,
        resumed: bool,
    ) -> Result<Moved> {
        let files = Files::open(&record.roots)?;
        let start = stored::read::<Start>(&self.marker(run)).ok().flatten();
        let overlays = start
            .into_iter()
            .flat_map(|start| start.roots.into_iter().zip(start.overlays));
        let uppers = overlays
            .map(|(root, overlay)| (root, overlay.join("upper")))
            .collect();
        let placer =
            Placer::new(&files, &self.store, &journal.token).with(Attributes::load(run), uppers);
        let made = Mover::new(placer, record, run).run(&journal.steps, resumed);
        drop(files);
        let snags = match made {
            Ok(snags) => snags,
            Err(error)
                if error
                    .get_ref()
                    .is_some_and(|inner| inner.is::<RolledBack>()) =>
            {
                stored::remove(&self.file("journal"))?;
                bail!(
                    "{error}: the project is as it was, and the changes of run {} are kept; \
                     free some space, then use `blindado apply` or `blindado undo`",
                    run.id
                );
            }
            Err(error) => {
                bail!("{error}: free some space, and the next blindado command finishes the work")
            }
        };
        let moved = note(record, journal, snags);
        record.save(run)?;
        stored::remove(&self.file("journal"))?;
        Ok(moved)
    }
}

/// Writes what came of each step into the record.
fn note(record: &mut Record, journal: &MoveInProgress, mut snags: HashMap<usize, Snag>) -> Moved {
    let mut moved = Moved::default();
    for &(at, status) in &journal.steps {
        let snag = snags.remove(&at);
        moved.add(record, at, snag.as_ref());
        let change = &mut record.changes[at];
        if matches!(snag, Some(Snag::Failed(_))) {
            continue;
        }
        if change.status.is_in_project() != status.is_in_project() {
            change.beside = snag.is_some();
        }
        change.status = status;
    }
    // After a failure, the same command tries the rest again.
    if moved.failures.is_empty() {
        record.undone = journal.undone;
    }
    moved
}
