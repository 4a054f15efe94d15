//! The refs and the indexes as a staged run found them, and what its agent made of those.
//!
//! The view keeps a copy of them as a layer of its overlay. So the owner's commits never show inside,
//! and whatever differs from the copy is the agent's doing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::folder::Folder;
use crate::host::git::roles::Role;
use crate::host::workspace::settle::files::Files;
use crate::host::workspace::settle::node::{Node, Time};
use crate::host::workspace::settle::record::Change;
use crate::host::workspace::settle::store::Store;
use crate::host::workspace::settle::upper::Upper;
use crate::host::workspace::view::pinned_in;

pub struct Pinned {
    /// The real git folder.
    pub folder: PathBuf,
    copy: PathBuf,
    upper: PathBuf,
    layer: Files,
}

impl Pinned {
    /// Those of the overlay on `root` whose store is `overlay`, if the agent wrote in them.
    pub fn all(root: &Path, overlay: &Path) -> Result<Vec<Self>> {
        let (overlay, mut all) = (overlay.canonicalize()?, Vec::new());
        let uppers = Files::open(&[overlay.join("upper")])?;
        for (folder, copy) in pinned_in(&overlay, root) {
            let upper = PathBuf::from_iter(
                overlay
                    .join("upper")
                    .join(folder.strip_prefix(root)?)
                    .iter(),
            );
            if uppers.look(&upper)?.is_some_and(|node| node.is_folder()) {
                let layer = Files::open(std::slice::from_ref(&copy))?;
                all.push(Self {
                    folder,
                    copy,
                    upper,
                    layer,
                });
            }
        }
        Ok(all)
    }

    pub fn as_found<'a>(&'a self, store: &'a Store) -> Folder<'a> {
        Folder::new(&self.layer, store, &self.copy)
    }

    fn holds(&self, path: &Path) -> bool {
        let role = path.strip_prefix(&self.folder).map(Role::of);
        role.is_ok_and(|role| role.holds_refs() || role == Role::Index)
    }

    /// Puts the agent's changes to the copy in the place of those to the host's present files.
    pub fn rebase(&self, store: &Store, changes: &mut Vec<Change>) -> Result<()> {
        let skipped =
            BTreeSet::from(["objects", "modules", "lfs", "hooks"].map(|name| self.copy.join(name)));
        let layer = Upper {
            source: &self.upper,
            target: &self.copy,
            project: &self.layer,
            masked: &skipped,
            started: Time::now(),
            keep: Store::adopt,
        };
        let is_odd = |node: &Node| !node.is_file() && !node.is_folder();
        // A link or a pipe is judged as such, against what the host has.
        changes.retain(|change| {
            !self.holds(&change.path)
                || change.only_folders()
                || change.after.as_ref().is_some_and(is_odd)
        });
        for mut change in layer.changes(store, &mut Vec::new())? {
            change.path = self.folder.join(change.path.strip_prefix(&self.copy)?);
            if self.holds(&change.path) && !change.after.as_ref().is_some_and(is_odd) {
                change.before.take_if(|node| !node.is_file());
                change.after.take_if(|node| !node.is_file());
                changes.extend((change.nodes().count() > 0).then_some(change));
            }
        }
        Ok(())
    }
}
