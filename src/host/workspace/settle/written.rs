//! The files that agents made in this project, for as long as nobody else has changed them.
//!
//! Such a file holds none of the owner's secrets and none of their work, whatever it looks like.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::ledger::Ledger;
use super::node::{Digest, Node};
use super::record::{Area, Change};
use super::store::read_through;
use crate::base::{dirs, text};

/// Past this many, the oldest are forgotten, and count as the owner's again.
const LIMIT: usize = 100_000;

/// A hash of a path and a content.
type Key = [u8; 16];

pub struct Written {
    file: PathBuf,
    keys: HashSet<Key>,
}

fn key(path: &Path, digest: &Digest) -> Key {
    let hash = blake3::keyed_hash(digest, path.as_os_str().as_encoded_bytes());
    hash.as_bytes().as_chunks().0[0]
}

fn stored(file: &Path) -> Vec<u8> {
    text::read_bytes(file, (LIMIT * size_of::<Key>()) as u64).unwrap_or_default()
}

impl Written {
    pub fn load(project_state: PathBuf) -> Self {
        Self::of(&Ledger::at(project_state))
    }

    pub(super) fn of(ledger: &Ledger) -> Self {
        let file = ledger.file("written");
        let keys = stored(&file).as_chunks().0.iter().copied().collect();
        Self { file, keys }
    }

    pub(super) fn has(&self, path: &Path, node: &Node) -> bool {
        node.digest()
            .is_some_and(|digest| self.keys.contains(&key(path, digest)))
    }

    /// Whether the file that is at `path` now is one of them.
    pub fn has_file(&self, path: &Path, file: &std::fs::File) -> bool {
        !self.keys.is_empty()
            && read_through(file, None)
                .is_ok_and(|(_, digest)| self.keys.contains(&key(path, &digest)))
    }

    /// Adds what a run has made, and its edits of what earlier runs made. The caller has the project's lock.
    pub(super) fn note(&self, changes: &[Change]) -> anyhow::Result<()> {
        let is_agents = |change: &&Change| {
            change.area == Area::Ordinary
                && change.hold.is_none()
                && !change.secret
                && !change.contested
                && (change.before.as_ref()).is_none_or(|old| self.has(&change.path, old))
        };
        let made = |change: &Change| Some(key(&change.path, change.after.as_ref()?.digest()?));
        let fresh = Vec::from_iter(changes.iter().filter(is_agents).filter_map(made));
        if fresh.is_empty() {
            return Ok(());
        }
        let all = [&stored(&self.file), fresh.as_flattened()].concat();
        let forgotten = all.len().saturating_sub(LIMIT * size_of::<Key>());
        dirs::write_private(&self.file, &all[forgotten..])
    }
}
