//! Opening a folder at any depth, with no link on the way.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

use crate::base::handles::step;

/// A long path is opened in parts of at most this length, which holds the longest name.
const LONGEST_PART: usize = 256;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Keeps the parts of the last long path open. Without them, a tree would take time by the square
/// of its depth.
#[derive(Default)]
pub struct Descent(Mutex<Vec<(OsString, OwnedFd)>>);

impl Descent {
    /// A handle on the folder `path`, which is `below` as seen from `root`.
    pub fn to(&self, path: &Path, root: BorrowedFd, below: &Path) -> Result<OwnedFd> {
        let (path, below) = (path.as_os_str().as_bytes(), below.as_os_str());
        match below.len() {
            0 => return fcntl_dupfd_cloexec(root, 0),
            1..=LONGEST_PART => return step(root, below, FOLDER),
            _ => {}
        }
        let mut trail = self.trail();
        let leads_there = |stop: &OsString| {
            let rest = path.strip_prefix(stop.as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"/"))
        };
        while trail.pop_if(|(stop, _)| !leads_there(stop)).is_some() {}
        loop {
            let (from, rest) = match trail.last() {
                Some((stop, folder)) => (folder.as_fd(), &path[stop.len() + 1..]),
                None => (root, below.as_bytes()),
            };
            if rest.len() <= LONGEST_PART {
                return step(from, OsStr::from_bytes(rest), FOLDER);
            }
            let end = memchr::memrchr(b'/', &rest[..LONGEST_PART]).ok_or(Errno::NAMETOOLONG)?;
            let folder = step(from, OsStr::from_bytes(&rest[..end]), FOLDER)?;
            let stop = OsStr::from_bytes(&path[..path.len() - rest.len() + end]);
            trail.push((stop.to_owned(), folder));
        }
    }

    pub fn forget(&self, removed: &Path) {
        let removed = removed.as_os_str().as_bytes();
        self.trail()
            .retain(|(stop, _)| !stop.as_bytes().starts_with(removed));
    }

    fn trail(&self) -> MutexGuard<'_, Vec<(OsString, OwnedFd)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
