//! From what a run left behind to its record.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::classify::{self, Facts};
use super::files::Files;
use super::files::Skipped;
use super::git::{FILE_LIMIT, Fetches, Pinned};
use super::journal::{self, Folded};
use super::ledger::{Ledger, Lock};
use super::node::Time;
use super::output::Output;
use super::record::{Area, Change, Hold, Record, Status, find};
use super::released;
use super::report::tell_skipped;
use super::repository;
use super::store::Store;
use super::stored;
use super::upper::Upper;
use crate::base::erase::erase;
use crate::host::git::Repo;
use crate::host::git::roles::Role;
use crate::host::runs::Run;
use crate::host::workspace::branch::Checkout;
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
    /// The overlay's store for each of the first roots. The others are brokered.
    #[serde(with = "crate::base::os_paths")]
    pub overlays: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub masked: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub protected: Vec<PathBuf>,
    #[serde(with = "crate::base::os_paths")]
    pub allowed_secrets: Vec<PathBuf>,
    /// The files with secrets that could not be masked. They are no part of the stored format.
    #[serde(skip)]
    pub known: Vec<PathBuf>,
    pub time: Time,
    pub extent: Option<Extent>,
}

/// What a run that lives to its end remembers beside its [`Start`].
#[derive(Default)]
pub struct Memory {
    /// The values of the allowed secrets, before the agent could change their files.
    pub secrets: Known,
    pub fetched: Fetches,
    /// Whether the owner was at the terminal.
    pub attended: bool,
}

impl Start {
    /// Whether the agent wrote nothing.
    pub fn left_no_trace(&self, run: &Run) -> bool {
        let journal = journal::file(run).metadata();
        self.has_empty_overlays()
            && journal.map_or(!self.overlays.is_empty(), |file| file.len() == 0)
    }

    /// Whether the agent's changes to `path` were made on the host, and not in an overlay.
    pub fn is_brokered(&self, path: &std::path::Path) -> bool {
        !self
            .roots
            .iter()
            .take(self.overlays.len())
            .any(|root| path.starts_with(root))
    }

    /// Whether `path` is in the project, or in a git folder of it.
    pub fn is_in_trees(&self, path: &std::path::Path) -> bool {
        path.starts_with(&self.project)
            || path
                .iter()
                .any(|name| name.as_encoded_bytes().ends_with(b".git"))
    }

    fn has_empty_overlays(&self) -> bool {
        let is_empty = |overlay: &PathBuf| {
            std::fs::read_dir(overlay.join("upper"))
                .is_ok_and(|mut entries| entries.next().is_none())
        };
        self.overlays.iter().all(is_empty)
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
        let checkout = Checkout::of(run)?;
        checkout.iter().for_each(|checkout| checkout.end(run));
        let has_journal = journal::file(run).exists();
        let (mut changes, skipped) = match self.overlays.is_empty() && !has_journal {
            true => released::changes(run, &store, &layer)?,
            false => self.staged_changes(run, &store, &layer)?,
        };
        tell_skipped("is left out of the run's changes", &skipped);
        // A `git reset` writes the index, even if it leaves the same entries in it.
        let mut indexes: Vec<_> = changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| path.ends_with("index"))
            .cloned()
            .collect();
        let mut pinned = Vec::new();
        for (root, overlay) in self.roots.iter().zip(&self.overlays) {
            pinned.extend(Pinned::all(root, overlay)?);
        }
        pinned
            .iter()
            .try_for_each(|pinned| pinned.rebase(&store, &mut changes))?;
        if let Some(folder) = self.roots.first().filter(|_| checkout.is_some()) {
            indexes.clear();
            changes.retain(|change| brings_commits(change, folder));
        }
        let mut folded = match has_journal {
            true => journal::fold(run, &files, &store, policy)?,
            false => Folded::default(),
        };
        changes.extend(folded.changes);
        indexes.extend(folded.indexes);
        // The search for copies of a secret reads the store, which otherwise lacks new build output.
        for change in changes
            .iter_mut()
            .filter(|_| !self.allowed_secrets.is_empty())
        {
            if let Some(node) = change.after.as_mut().filter(|node| node.is_unsaved()) {
                let _ = store.keep_if_untouched(&files, &change.path, node);
            }
        }
        // The sort is stable: of two changes to one path, the first stays.
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.dedup_by(|a, b| a.path == b.path);
        let paths = changes.iter().map(|change| change.path.as_path());
        let output = Output::among(paths, policy, &files, |index| {
            let changed = [&folded.moves, &changes]
                .into_iter()
                .find_map(|all| all.get(find(all, index)?));
            match changed {
                Some(change) => store.bytes(change.before.as_ref()?, FILE_LIMIT),
                None => files.bytes(index, FILE_LIMIT),
            }
        });
        let facts = Facts {
            output: &output,
            files: &files,
            store: &store,
            policy,
            start: self,
            masked: &masked,
            secrets: &memory.secrets,
            accepted: &folded.accepted,
            fetched: &memory.fetched,
            pinned: &pinned,
            only_branch: checkout.as_ref().map(|checkout| &*checkout.name),
            used_indexes: &self.work_trees_of(&indexes),
            attended: memory.attended,
            run,
        };
        classify::classify(&mut changes, folded.moves, &facts);
        keep_objects_for_later(&mut changes, &files, &store);
        for change in folded
            .settled
            .iter_mut()
            .filter(|change| change.before.is_none())
        {
            // A new file cannot stay in a new folder that is held.
            let folder = change
                .path
                .parent()
                .and_then(|folder| find(&changes, folder));
            change.hold = folder
                .and_then(|at| changes[at].hold.as_ref())
                .map(|_| Hold::Along);
        }
        for change in folded
            .settled
            .iter_mut()
            .filter(|change| change.area == Area::Ordinary)
        {
            let git = change
                .path
                .ancestors()
                .skip(1)
                .find(|above| above.ends_with(".git"));
            change.area = git.map_or(Area::Ordinary, |git| Area::Git(git.into()));
        }
        // Of two changes to one path, the one that has landed comes first.
        changes.splice(..0, folded.settled);
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        if changes.iter().all(Change::is_void) {
            return Ok(None);
        }
        for change in changes
            .iter_mut()
            .filter(|change| change.status == Status::Applied)
        {
            if change.hold.is_some() || repository::is_litter(change) {
                change.status = Status::Unconfirmed;
            }
        }
        let record = Record {
            project: self.project.clone(),
            roots: self.roots.clone(),
            // The owner works beside a live run from its start on.
            ended: if self.overlays.is_empty() && has_journal {
                self.time
            } else {
                ended
            },
            undone: false,
            changes,
        };
        record.save(run)?;
        Ok(Some(record))
    }

    fn work_trees_of(&self, indexes: &[PathBuf]) -> Vec<Repo> {
        let tops = indexes
            .iter()
            .filter_map(|index| Some(crate::host::git::top_of(index.parent()?, &self.project)));
        let mut repos: Vec<_> = BTreeSet::from_iter(tops)
            .iter()
            .filter_map(|top| Repo::at(top).ok()?)
            .collect();
        repos.retain(|repo| indexes.contains(&repo.git_dir.join("index")));
        repos
    }

    fn staged_changes(
        &self,
        run: &Run,
        store: &Store,
        layer: &Upper,
    ) -> Result<(Vec<Change>, Vec<Skipped>)> {
        let (mut changes, mut skipped, mut attributes) =
            (Vec::new(), Vec::new(), Attributes::default());
        for (target, overlay) in self.roots.iter().zip(&self.overlays) {
            let source = &overlay.join("upper");
            changes.extend(
                Upper {
                    source,
                    target,
                    ..*layer
                }
                .changes_with(store, &mut skipped, &mut attributes)?,
            );
        }
        attributes.save(run)?;
        Ok((changes, skipped))
    }

    /// Removes what the record has made needless, and last the mark of an unsettled run.
    pub fn close(&self, run: &Run) -> Result<()> {
        // Empty ones are left to the next run, which spares a short run the time.
        let used = !self.has_empty_overlays();
        for overlay in &self.overlays {
            if used {
                erase(overlay).with_context(|| format!("cannot remove {}", overlay.display()))?;
            } else {
                crate::base::dirs::unlock_overlay_work(&overlay.join("work"));
            }
        }
        stored::remove(&Ledger::of(run).marker(run))?;
        stored::remove(&journal::file(run))?;
        erase(&journal::drafts(run))?;
        if !Record::file(run).exists() {
            stored::remove(&super::store::pack_file(run))?;
        }
        stored::remove(&released::starting_point(run))
    }
}

/// No ref of the host leads to a commit that waits, so `git gc` may remove it before the yes.
fn keep_objects_for_later(changes: &mut [Change], files: &Files, store: &Store) {
    if !changes
        .iter()
        .any(|change| change.is_ref() && change.status == Status::Waiting)
    {
        return;
    }
    for change in changes
        .iter_mut()
        .filter(|change| change.role().is_some_and(Role::is_object))
    {
        if let Some(node) = change.after.as_mut().filter(|node| node.is_unsaved()) {
            let _ = store.keep_if_untouched(files, &change.path, node);
        }
    }
}

/// Whether a change in the git folder of a checkout is an object, or may move a branch.
fn brings_commits(change: &Change, folder: &std::path::Path) -> bool {
    let role = change
        .path
        .strip_prefix(folder)
        .map_or(Role::Control, Role::of);
    change.nodes().all(super::node::Node::is_file)
        && (role.is_object() || role == Role::Shallow || role.holds_refs() && role != Role::Head)
}
