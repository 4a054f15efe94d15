//! The files that differ between trees, from a source that may lie. A tree counts only if its content
//! hashes to its id.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::base::token;

const MAX_DEPTH: usize = 100;
/// Trees that name each other many times could otherwise make a small pack very large.
const MAX_STEPS: usize = 5_000_000;
const FOLDER: &[u8] = b"40000";

#[derive(Default)]
pub struct Trees(HashMap<String, Vec<u8>>);

/// The modes and ids of a tree's entries, by name.
type Entries<'a> = BTreeMap<&'a [u8], (&'a [u8], &'a [u8])>;

pub struct Changes {
    pub paths: BTreeSet<String>,
    /// Whether all the trees could be read.
    pub is_complete: bool,
    steps: usize,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            paths: BTreeSet::new(),
            is_complete: true,
            steps: 0,
        }
    }
}

impl Trees {
    pub fn add(&mut self, id: &str, content: &[u8]) {
        self.0.insert(id.to_owned(), content.to_vec());
    }

    /// None if it is missing or malformed, or names an entry twice.
    fn entries(&self, id: &str) -> Option<Entries<'_>> {
        let (mut rest, mut entries) = (&self.0.get(id)?[..], Entries::new());
        while !rest.is_empty() {
            let (head, after) = rest.split_at(memchr::memchr(0, rest)?);
            let (mode, name) = head.split_at(memchr::memchr(b' ', head)?);
            let (object, after) = after[1..].split_at_checked(id.len() / 2)?;
            let is_folder =
                u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()? & 0o170_000 == 0o040_000;
            let mode = if is_folder { FOLDER } else { mode };
            entries
                .insert(&name[1..], (mode, object))
                .is_none()
                .then_some(())?;
            rest = after;
        }
        Some(entries)
    }

    /// Adds the files in which two trees differ.
    pub fn compare(
        &self,
        new: Option<&str>,
        old: Option<&str>,
        folder: &str,
        changes: &mut Changes,
    ) {
        let read = |id: Option<&str>| id.map_or(Some(Entries::new()), |id| self.entries(id));
        let has_room = changes.steps < MAX_STEPS && folder.matches('/').count() < MAX_DEPTH;
        let Some((after, before)) = has_room.then(|| read(new).zip(read(old))).flatten() else {
            changes.is_complete = false;
            return;
        };
        let names = BTreeSet::from_iter(before.keys().chain(after.keys()));
        changes.steps += 1 + names.len();
        for name in names
            .into_iter()
            .filter(|name| before.get(*name) != after.get(*name))
        {
            let path = format!("{folder}{}", String::from_utf8_lossy(name));
            changes.steps += path.len();
            if changes.steps >= MAX_STEPS {
                changes.is_complete = false;
                return;
            }
            let versions = [after.get(name), before.get(name)];
            let [new, old] = versions.map(|entry| {
                entry
                    .filter(|(mode, _)| *mode == FOLDER)
                    .map(|(_, id)| token::hex(id))
            });
            if new.is_some() || old.is_some() {
                self.compare(new.as_deref(), old.as_deref(), &format!("{path}/"), changes);
            }
            if versions.iter().flatten().any(|(mode, _)| *mode != FOLDER) {
                changes.paths.insert(path);
            }
        }
    }
}
