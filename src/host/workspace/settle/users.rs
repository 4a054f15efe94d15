//! Whether another program is using a file.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files::Files;
use crate::sys::lease;

#[derive(Default)]
pub struct Users {
    /// The entries of /proc/locks, as `MAJOR:MINOR:INODE`.
    locked: OnceCell<HashSet<String>>,
}

impl Users {
    /// Whether the file is locked, or open for writing.
    pub fn is_written(&self, files: &Files, path: &Path) -> bool {
        let is_used =
            |file: File| lease::has_writer(file.as_fd()).unwrap_or(false) || self.is_locked(&file);
        files.read(path).is_ok_and(is_used)
    }

    /// Whether the file is locked, or open in any way.
    pub fn is_open(&self, files: &Files, path: &Path) -> bool {
        let is_used =
            |file: File| lease::has_other(file.as_fd()).unwrap_or(false) || self.is_locked(&file);
        files.read(path).is_ok_and(is_used)
    }

    fn is_locked(&self, file: &File) -> bool {
        let locked = self.locked.get_or_init(|| {
            let table = std::fs::read_to_string("/proc/locks").unwrap_or_default();
            let locks = table
                .lines()
                .filter(|line| !line.contains("LEASE") && !line.contains("DELEG"));
            locks
                .flat_map(str::split_whitespace)
                .filter(|word| word.matches(':').count() == 2)
                .map(Into::into)
                .collect()
        });
        !locked.is_empty()
            && file.metadata().is_ok_and(|file| {
                let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
                locked.contains(&format!("{major:02x}:{minor:02x}:{}", file.ino()))
            })
    }
}
