//! Removing a folder of the state directory that holds what an agent made.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags, renameat, unlinkat};
use rustix::io::Errno;

use super::handles::{names, set_mode, step};

/// A folder that is erased when this is dropped. If that fails, it goes with the run's folder.
pub struct Transient(pub PathBuf);

impl Drop for Transient {
    fn drop(&mut self) {
        let _ = erase(&self.0);
    }
}

/// Copes with any depth and any mode: a folder that is not empty is first moved to the top.
pub fn erase(path: &Path) -> Result<()> {
    let top = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        top => top?,
    };
    let mut left = names(top.as_fd())?;
    while let Some(name) = left.pop() {
        if remove(&top, &name)? {
            continue;
        }
        let folder = step(top.as_fd(), &name, OFlags::DIRECTORY)?;
        for inner in names(folder.as_fd())? {
            if !remove(&folder, &inner)? {
                let hoisted = OsString::from(crate::base::token::random(8));
                renameat(&folder, &inner, &top, &hoisted)?;
                left.push(hoisted);
            }
        }
        unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    std::fs::remove_dir(path)
}

/// Removes all but a folder with entries, which it opens up instead.
fn remove(folder: &impl AsFd, name: &OsString) -> Result<bool> {
    let removed = match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(folder, name, AtFlags::REMOVEDIR),
        other => other,
    };
    if removed == Err(Errno::NOTEMPTY) {
        set_mode(step(folder.as_fd(), name, OFlags::PATH)?.as_fd(), 0o700)?;
        return Ok(false);
    }
    removed?;
    Ok(true)
}
