//! The changes of a live run that blindado 0.1 began and did not settle. It has a snapshot of its
//! start, and no journal.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::aside::set_aside;
use super::files::Skipped;
use super::node::Time;
use super::record::Change;
use super::snapshot::{Scan, Snapshot};
use super::store::Store;
use super::stored;
use super::upper::Upper;
use crate::host::runs::Run;

pub fn starting_point(run: &Run) -> PathBuf {
    run.dir.join("snapshot")
}

/// What differs from the snapshot, and what was set aside. Unsorted, with the new contents in the store.
pub fn changes(run: &Run, store: &Store, layer: &Upper) -> Result<(Vec<Change>, Vec<Skipped>)> {
    let start: Snapshot = stored::read(&starting_point(run))?.context("its snapshot is gone")?;
    let files = layer.project;
    let Scan {
        mut snapshot,
        mut skipped,
    } = start.rescan(files)?;
    // What could not be read at the start was reported then.
    skipped.retain(|(path, _)| start.get(path).is_none() || start.has_listing(path));
    let mut unsaved = snapshot.unsaved();
    unsaved.retain(|(path, node)| {
        start
            .get(path)
            .is_none_or(|old| !old.is_unsaved() || !node.is_untouched(old))
    });
    for (path, node) in unsaved {
        skipped.extend(
            store
                .save(files, &path, node)
                .err()
                .map(|error| (path, error)),
        );
    }
    let roots: Vec<_> = files.roots().map(Path::to_owned).collect();
    let mut changes = start.changes(&snapshot, &roots);
    for aside in set_aside(run)?
        .iter()
        .rev()
        .filter(|aside| files.contains(&aside.path))
    {
        // It may be a hard link to a file that is still in the project, so it is copied.
        let layer = Upper {
            source: &aside.kept_at,
            target: &aside.path,
            started: Time::now(),
            keep: Store::save,
            ..*layer
        };
        changes.extend(layer.changes(store, &mut skipped)?);
    }
    Ok((changes, skipped))
}
