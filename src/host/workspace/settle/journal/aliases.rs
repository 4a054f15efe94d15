//! The other names of a file with hard links. A write under one name changes them all.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Names outside the roots are never found, so a search that falls short is not repeated at once.
const SEARCH_LASTS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Aliases {
    by_inode: HashMap<u64, BTreeSet<PathBuf>>,
    searched: Option<Instant>,
}

impl Aliases {
    pub fn note(&mut self, inode: u64, path: &Path) {
        self.by_inode
            .entry(inode)
            .or_default()
            .insert(path.to_owned());
    }

    /// Every name below the roots of the file at `path`.
    pub fn of(&mut self, path: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
        let is_linked = |file: &fs::Metadata| file.is_file() && file.nlink() > 1;
        let Some(file) = path.symlink_metadata().ok().filter(is_linked) else {
            return vec![path.to_owned()];
        };
        self.note(file.ino(), path);
        let is_stale = self.searched.is_none_or(|at| at.elapsed() > SEARCH_LASTS);
        if (self.known(&file).len() as u64) < file.nlink() && is_stale {
            self.search(roots);
        }
        self.known(&file)
    }

    /// Those of its other names that are known without a search.
    pub fn others(&self, path: &Path) -> Vec<PathBuf> {
        let known = path.symlink_metadata().map(|file| self.known(&file));
        known
            .into_iter()
            .flatten()
            .filter(|name| name != path)
            .collect()
    }

    fn known(&self, file: &fs::Metadata) -> Vec<PathBuf> {
        let id = |file: &fs::Metadata| (file.dev(), file.ino());
        let is_same = |name: &&PathBuf| {
            name.symlink_metadata()
                .is_ok_and(|now| id(&now) == id(file))
        };
        let names = self.by_inode.get(&file.ino()).into_iter().flatten();
        names.filter(is_same).cloned().collect()
    }

    /// A folder's listing has the inode of each entry, so no file need be looked at.
    fn search(&mut self, roots: &[PathBuf]) {
        let mut left = roots.to_vec();
        while let Some(folder) = left.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => left.push(entry.path()),
                    _ => self.note(entry.ino(), &entry.path()),
                }
            }
        }
        self.searched = Some(Instant::now());
    }
}
