//! A whole index, as far as it says what is staged. See gitformat-index(5).
//!
//! Its extensions are caches that git believes: with a forged tree in one, the owner's next commit
//! would hold other content than the entries show. So only the entries of an agent's index are kept.

use std::collections::{BTreeMap, BTreeSet};

use super::index::each_entry;
use super::objects::algorithm;
use crate::base::token;
use crate::workers::git::index::{Order, number};

const MODES: [u32; 4] = [0o100644, 0o100755, 0o120000, 0o160000];
const SPARSE_FOLDER: u32 = 0o040000;
/// The times, the inode and the like. The mode is among them.
const STAT: usize = 40;

/// A path, and the side of a conflict that the entry is.
pub type Key = (Vec<u8>, u8);

pub struct Stage<'a> {
    bytes: &'a [u8],
    /// Where the entries end.
    end: usize,
    id_length: usize,
    /// Each entry up to its name.
    entries: BTreeMap<Key, &'a [u8]>,
    extensions: Vec<&'a [u8]>,
    is_sorted: bool,
}

impl<'a> Stage<'a> {
    /// No bytes at all are an index with no entries.
    pub fn parse(bytes: &'a [u8], digits: usize) -> Option<Self> {
        let id_length = digits / 2;
        let bytes = match bytes {
            [] => &b"DIRC\0\0\0\x02\0\0\0\0"[..],
            _ => bytes.get(..bytes.len().checked_sub(id_length)?)?,
        };
        let mut all = Vec::new();
        let mut rest = each_entry(
            &Order {
                id_length,
                wanted: None,
            },
            bytes,
            |name, entry| {
                all.push(((name.to_vec(), (entry[STAT + id_length] >> 4) & 3), entry));
                Some(())
            },
        )?;
        let (end, mut extensions) = (bytes.len() - rest.len(), Vec::new());
        while !rest.is_empty() {
            extensions.push(rest.split_off(..8 + number(rest, 4)? as usize)?);
        }
        Some(Self {
            bytes,
            end,
            id_length,
            is_sorted: all.is_sorted_by(|one, next| one.0 < next.0),
            entries: all.into_iter().collect(),
            extensions,
        })
    }

    /// Whether most of its entries are in another file.
    pub fn is_split(&self) -> bool {
        self.extensions
            .iter()
            .any(|extension| extension.starts_with(b"link"))
    }

    /// Whether it is complete in itself, and git could check out each entry.
    pub fn is_sound(&self) -> bool {
        let is_part = |part: &[u8]| {
            !matches!(part, b"" | b"." | b"..") && !part.eq_ignore_ascii_case(b".git")
        };
        let is_sound = |((name, _), entry): (&Key, &&[u8])| {
            name.split(|byte| *byte == b'/').all(is_part) && MODES.contains(&mode(entry))
        };
        let is_optional = |extension: &&[u8]| extension[0].is_ascii_uppercase();
        self.is_sorted
            && self.extensions.iter().all(is_optional)
            && self.entries.iter().all(is_sound)
    }

    /// The mode, the id and the flags.
    fn staged(&self, key: &Key) -> Option<(u32, &'a [u8])> {
        self.entries
            .get(key)
            .map(|entry| (mode(entry), &entry[STAT..]))
    }

    /// The mode and the object of an entry.
    pub fn object(&self, key: &Key) -> Option<(u32, String)> {
        self.staged(key)
            .map(|(mode, rest)| (mode, token::hex(&rest[..self.id_length])))
    }

    /// The entries that are not the same in both, or that one lacks.
    pub fn differences<'b>(&'b self, other: &'b Self) -> BTreeSet<&'b Key> {
        let mut pairs = self.entries.iter().zip(&other.entries);
        if self.entries.len() == other.entries.len()
            && pairs.all(|((key, one), (other_key, other))| {
                key == other_key && mode(one) == mode(other) && one[STAT..] == other[STAT..]
            })
        {
            return BTreeSet::new();
        }
        let keys = self.entries.keys().chain(other.entries.keys());
        keys.filter(|key| self.staged(key) != other.staged(key))
            .collect()
    }

    /// The file without its extensions. It keeps the cached trees of `owners` if it stages the same.
    pub fn cleaned(&self, owners: Option<&Self>) -> Vec<u8> {
        let owners =
            owners.filter(|owners| !owners.is_split() && owners.differences(self).is_empty());
        let mut extensions = owners.into_iter().flat_map(|owners| &owners.extensions);
        let trees = extensions.find(|extension| extension.starts_with(b"TREE"));
        self.sealed([&self.bytes[..self.end], trees.copied().unwrap_or_default()].concat())
    }

    /// This index with the changes from `from` to `to`. Without `force`, a path that differs here
    /// from `from` stays as it is.
    pub fn with_changes(&self, from: &Self, to: &Self, force: bool) -> Vec<u8> {
        let name = |key: &'_ Key| key.0.clone();
        let taken: BTreeSet<_> = self.differences(from).into_iter().map(name).collect();
        let mut entries: BTreeMap<_, _> = (self.entries.iter())
            .map(|(key, entry)| (key, entry.to_vec()))
            .collect();
        for path in BTreeSet::from_iter(from.differences(to).into_iter().map(name)) {
            if taken.contains(&path) && !force {
                continue;
            }
            for key in (0..4).map(|side| (path.clone(), side)) {
                entries.remove(&key);
                // Without times, git reads the file again.
                let undated = |(key, entry): (_, &&[u8])| (key, [&[0; 24], &entry[24..]].concat());
                entries.extend(to.entries.get_key_value(&key).map(undated));
            }
        }
        let mut file = [
            &b"DIRC\0\0\0\x03"[..],
            &(entries.len() as u32).to_be_bytes(),
        ]
        .concat();
        for ((name, _), entry) in &entries {
            let length = (entry.len() + name.len() + 1).next_multiple_of(8);
            file.extend(entry.iter().chain(name).chain(&[0; 8]).take(length));
        }
        if entries.values().any(|entry| mode(entry) == SPARSE_FOLDER) {
            file.extend(b"sdir\0\0\0\0");
        }
        self.sealed(file)
    }

    fn sealed(&self, mut file: Vec<u8>) -> Vec<u8> {
        file.extend(ring::digest::digest(algorithm(self.id_length * 2), &file).as_ref());
        file
    }
}

fn mode(entry: &[u8]) -> u32 {
    number(entry, 24).unwrap_or_default()
}
