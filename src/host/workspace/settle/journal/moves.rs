//! From the broker's moves of refs and indexes to one change for each.
//!
//! Where the owner has moved a ref between two of the agent's moves, only the later ones are the run's
//! change. So `undo` goes back to the owner's commit and no further.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::host::git::index::same_entries;
use crate::host::git::stage::Stage;
use crate::host::workspace::settle::git::FILE_LIMIT;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::pack::in_memory;
use crate::host::workspace::settle::record::{Area, Change, Status};
use crate::host::workspace::settle::store::Store;

#[derive(Default)]
pub struct Moves(BTreeMap<PathBuf, Change>);

impl Moves {
    pub fn add(
        &mut self,
        store: &Store,
        path: PathBuf,
        folder: OsString,
        from: Option<Node>,
        to: Option<Node>,
    ) {
        let is_ref = from.iter().chain(&to).all(|node| node.pointer().is_some());
        let before = match self.0.remove(&path) {
            None => from,
            Some(earlier) if !is_ref => with_owners_part(store, &earlier, &from).or(earlier.before),
            Some(earlier) if is_same(&path, &earlier.after, &from) => earlier.before,
            Some(_) => {
                if path.ends_with("HEAD") {
                    self.0.remove(&path.with_file_name("index"));
                }
                from
            }
        };
        let area = match is_ref {
            true => Area::Ref(folder, String::new()),
            false => Area::Git(folder),
        };
        self.0.insert(
            path.clone(),
            Change {
                area,
                ..Change::new(path, before, to, Status::Applied)
            },
        );
    }

    /// Sorted. A `HEAD` that ends where it began stays only as the place of its index.
    pub fn changes(self, store: &Store) -> Vec<Change> {
        let is_void = |change: &Change| match change.is_ref() {
            true => is_same(&change.path, &change.before, &change.after),
            false => same_entries(&read(store, &change.before), &read(store, &change.after)),
        };
        let has_index = |change: &Change| {
            let index = self.0.get(&change.path.with_file_name("index"));
            change.path.ends_with("HEAD") && index.is_some_and(|index| !is_void(index))
        };
        self.0
            .values()
            .filter(|change| !is_void(change) || has_index(change))
            .cloned()
            .collect()
    }
}

/// A stash loses its message before it goes.
fn is_same(path: &Path, one: &Option<Node>, other: &Option<Node>) -> bool {
    let is_head = path.ends_with("HEAD");
    let [one, other] = [one, other].map(|node| {
        let pointer = node.as_ref()?.pointer()?;
        Some((pointer.value, is_head.then_some(pointer.note)))
    });
    one == other
}

fn read(store: &Store, node: &Option<Node>) -> Vec<u8> {
    node.as_ref()
        .and_then(|node| store.bytes(node, FILE_LIMIT))
        .unwrap_or_default()
}

/// The index as the run found it, with what the owner has staged since the agent's last move.
fn with_owners_part(store: &Store, earlier: &Change, now: &Option<Node>) -> Option<Node> {
    let like = now.as_ref().filter(|now| {
        !earlier
            .after
            .as_ref()
            .is_some_and(|left| left.same_content(now))
    })?;
    let files = [&earlier.before, &earlier.after, now].map(|node| read(store, node));
    let content = [40, 64].into_iter().find_map(|digits| {
        let [found, left, now] = files
            .each_ref()
            .map(|file| Stage::parse(file, digits).filter(|stage| !stage.is_split()));
        Some(found?.with_changes(&left?, &now?, true))
    })?;
    let body = store
        .keep(&in_memory(&content).ok()?, content.len() as u64)
        .ok()?;
    Some(Node {
        body,
        ..like.clone()
    })
}
