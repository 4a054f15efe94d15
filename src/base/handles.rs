//! Working in a folder through its descriptor, so that no link can redirect a step.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Mode, OFlags, ResolveFlags, openat2};

/// Opens `path` below the folder `from`. A link on the way is an error.
pub fn step(from: BorrowedFd, path: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// The names in a folder that was just opened, sorted.
pub fn names(folder: BorrowedFd) -> Result<Vec<OsString>> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 16 * 1024];
    let mut entries = fs::RawDir::new(folder, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// A name that leads to the very inode behind a descriptor of this process.
pub fn proc_name(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// `fchmod` refuses an `O_PATH` handle; its name under /proc leads to that very inode.
pub fn set_mode(inode: BorrowedFd, mode: u32) -> Result<()> {
    let name = proc_name(&inode);
    Ok(fs::chmod(name, Mode::from_raw_mode(mode))?)
}
