//! A SQLite database and its side files are one unit. A write-ahead log or a rollback journal holds
//! pages of one state of its database, and ruins any other.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::files::Files;
use super::node::Node;
use super::record::Change;
use super::store::Store;

/// The index of the log. The first program to open the database makes it afresh.
pub const SHARED_MEMORY: &str = "-shm";
/// The database itself, and its side files.
pub const MEMBERS: [&str; 4] = ["", "-wal", "-journal", SHARED_MEMORY];
pub const HEADER: &[u8; 16] = b"SQLite format 3\0";
const SMALLEST_PAGE: u64 = 512;

/// The database that a path would be a side file of, and the rest of its name.
pub fn split(path: &Path) -> (&Path, &'static str) {
    let side = |side: &'static str| {
        let main = path.as_os_str().as_bytes().strip_suffix(side.as_bytes())?;
        (!main.ends_with(b"/")).then(|| (Path::new(OsStr::from_bytes(main)), side))
    };
    MEMBERS[1..]
        .iter()
        .copied()
        .find_map(side)
        .unwrap_or((path, ""))
}

pub fn member(main: &Path, side: &str) -> PathBuf {
    let mut path = main.as_os_str().to_owned();
    path.push(side);
    path.into()
}

/// Whether a file of this size could be one.
pub fn has_pages(size: u64) -> bool {
    size > 0 && size.is_multiple_of(SMALLEST_PAGE)
}

pub fn is_database(file: &File) -> bool {
    let mut header = [0; HEADER.len()];
    file.read_exact_at(&mut header, 0).is_ok() && header == *HEADER
}

/// Each database that these changes touch, with their places in the list.
pub fn units<'a>(
    changes: impl Iterator<Item = &'a Change> + Clone,
    files: &Files,
    store: &Store,
) -> BTreeMap<PathBuf, Vec<usize>> {
    let is_member =
        |change: &&Change| change.in_git().is_none() && change.nodes().any(Node::is_file);
    let is_saved = |node: &Node| {
        has_pages(node.size()) && store.open(node).is_ok_and(|file| is_database(&file))
    };
    let mut units = BTreeMap::<_, Vec<_>>::new();
    for change in changes.clone().filter(is_member) {
        let (main, side) = split(&change.path);
        let is_on_host = || files.read(main).is_ok_and(|file| is_database(&file));
        let is_unknown = |node: &Node| node.is_unsaved() && has_pages(node.size());
        if change.nodes().any(is_saved)
            || (!side.is_empty() || change.nodes().any(is_unknown)) && is_on_host()
        {
            units.entry(main.to_owned()).or_default();
        }
    }
    if !units.is_empty() {
        for (at, change) in changes.enumerate().filter(|(_, change)| is_member(change)) {
            units
                .get_mut(split(&change.path).0)
                .into_iter()
                .for_each(|unit| unit.push(at));
        }
    }
    units
}
