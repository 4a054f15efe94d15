//! The snapshots before and after a live run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

use super::files::{Files, is_disk_full};
use super::ledger::{Ledger, Lock};
use super::node::Node;
use super::output::Output;
use super::prompt::Dialogue;
use super::record::Change;
use super::report::tell_skipped;
use super::repository::INDEX_LIMIT;
use super::snapshot::{self, Scan, Skipped, Snapshot};
use super::stored;
use crate::base::atomic::Durability;
use crate::base::text::printable_path;
use crate::host::runs::Run;
use crate::policy::Policy;
use crate::policy::sections::workspace::Snapshot as Extent;

type Unsaved<'a> = Vec<(PathBuf, &'a mut Node)>;

/// Where a run keeps its starting point until it is settled.
pub fn starting_point(run: &Run) -> PathBuf {
    run.dir.join("snapshot")
}

/// Takes the snapshot for `run`, copying only what the project's last one lacks.
pub fn before(
    _: &Lock,
    run: &Run,
    files: &Files,
    policy: &Policy,
    extent: &mut Option<Extent>,
) -> Result<Snapshot> {
    let ledger = Ledger::of(run);
    let latest = ledger.file("snapshot");
    // The last snapshot only saves time: without it, every file is read again.
    let last: Snapshot = stored::read(&latest).ok().flatten().unwrap_or_default();
    let Scan {
        mut snapshot,
        differs,
        mut skipped,
    } = last
        .rescan(files)
        .context("cannot take the snapshot; --staged needs none")?;
    let mut unsaved = snapshot.unsaved();
    let bytes = ByteSize(unsaved.iter().map(|(_, node)| node.bytes).sum());
    if extent.is_none() && bytes > policy.sections.workspace.snapshot_limit {
        *extent = Some(choose(policy, files, &unsaved, bytes)?);
    }
    if *extent == Some(Extent::Sources) {
        let is_source = sources(policy, files, &unsaved);
        unsaved.retain(|(path, _)| is_source(path));
    }
    let (saved, failed) = snapshot::save(&ledger.store, files, unsaved);
    if let Some((_, error)) = failed.iter().find(|(_, error)| is_disk_full(error)) {
        bail!(
            "cannot save the snapshot in {}: {error}; free some space, or use --staged, which needs none",
            printable_path(&ledger.file(""))
        );
    }
    skipped.extend(failed);
    tell_skipped(
        "is not in the snapshot, so undo cannot restore it",
        &skipped,
    );
    if differs || !saved.is_empty() {
        ledger.store.flush(saved.iter())?;
        let flush = if saved.is_empty() {
            Durability::Unsynced
        } else {
            Durability::Synced
        };
        stored::write(&latest, &snapshot, flush)?;
    }
    std::fs::hard_link(&latest, starting_point(run)).context("cannot keep the snapshot")?;
    Ok(snapshot)
}

/// What differs from `start`, unsorted, with the new contents in the store.
pub fn changes(
    run: &Run,
    files: &Files,
    start: &Snapshot,
    policy: &Policy,
    extent: Option<Extent>,
) -> Result<(Vec<Change>, Vec<Skipped>)> {
    let Scan {
        mut snapshot,
        differs,
        mut skipped,
    } = start.rescan(files)?;
    // What could not be read at the start was reported then.
    skipped.retain(|(path, _)| start.get(path).is_none() || start.has_listing(path));
    if !differs {
        return Ok((Vec::new(), skipped));
    }
    let mut unsaved = snapshot.unsaved();
    if extent == Some(Extent::Sources) {
        let is_source = sources(policy, files, &unsaved);
        unsaved.retain(|(path, _)| {
            is_source(path) || start.get(path).and_then(Node::digest).is_some()
        });
    }
    unsaved.retain(|(path, node)| {
        start
            .get(path)
            .is_none_or(|old| !old.is_unsaved() || !node.is_untouched(old))
    });
    skipped.extend(snapshot::save(&Ledger::of(run).store, files, unsaved).1);
    let roots: Vec<_> = files.roots().map(Path::to_owned).collect();
    Ok((start.changes(&snapshot, &roots), skipped))
}

/// What `--snapshot sources` saves: all that a held change might have to put back.
fn sources<'a>(
    policy: &'a Policy,
    files: &Files,
    among: &Unsaved,
) -> impl Fn(&Path) -> bool + use<'a> {
    let paths = among.iter().map(|(path, _)| path.as_path());
    let output = Output::among(paths, policy, files, |index| {
        files.bytes(index, INDEX_LIMIT)
    });
    move |path| !output.has_file(path) || policy.is_protected(path, false)
}

/// States the size, and asks what to save.
fn choose(policy: &Policy, files: &Files, unsaved: &Unsaved, bytes: ByteSize) -> Result<Extent> {
    let project = &policy.subject.project;
    let is_source = sources(policy, files, unsaved);
    let (mut sources, mut tops) = (0, HashMap::new());
    for (path, node) in unsaved {
        sources += if is_source(path) { node.bytes } else { 0 };
        let top = path
            .ancestors()
            .find(|above| above.parent() == Some(project));
        *tops.entry(top.unwrap_or(path)).or_insert(0) += node.bytes;
    }
    let (largest, size) = tops
        .into_iter()
        .max_by_key(|(_, size)| *size)
        .unwrap_or((project, 0));
    let facts = format!(
        "the snapshot for undo would copy {bytes}, more than the limit of {}; {} alone has {}",
        policy.sections.workspace.snapshot_limit,
        printable_path(largest.strip_prefix(project).unwrap_or(largest)),
        ByteSize(size)
    );
    let sources = ByteSize(sources);
    if let Some(mut terminal) = Dialogue::if_attended() {
        let question =
            format!("blindado: {facts}.\nSave [a]ll, only the [s]ources ({sources}), or [q]uit?");
        match terminal.ask(&question, "asq") {
            Some('a') => return Ok(Extent::All),
            Some('s') => return Ok(Extent::Sources),
            _ => {}
        }
    }
    bail!(
        "{facts}. Choose one:\n  \
         --snapshot all       copy it all; later runs copy only what changed\n  \
         --snapshot sources   leave out build output and dependencies, and copy {sources}\n  \
         --staged             needs no snapshot; the changes arrive when the run ends\n\
         To keep a choice, set `snapshot` or `snapshot_limit` under [workspace] in config.toml."
    )
}
