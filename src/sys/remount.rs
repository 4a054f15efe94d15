//! Adding a mount to a cage that is already running.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::confine::set_mount_attributes;

/// A cage's mount namespace, and the user namespace that owns it.
pub struct Namespaces {
    pub user: OwnedFd,
    pub mount: OwnedFd,
}

/// Binds the host's `source`, or else `target` itself, read-only over `target` in the cage.
pub fn cover(cage: &Namespaces, source: Option<&Path>, target: &Path) -> io::Result<()> {
    let c_string = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let (source, target) = (source.map(c_string).transpose()?, c_string(target)?);
    // Only a process with a single thread may change its user namespace.
    // SAFETY: the child makes only system calls, on data prepared before the fork, and then exits.
    let child = unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => libc::_exit(match enter_and_mount(cage, source.as_deref(), &target) {
                Ok(()) => 0,
                Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
            }),
            child => Pid::from_raw(child),
        }
    };
    let ended = rustix::io::retry_on_intr(|| waitpid(child, WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EINTR))),
    }
}

fn enter_and_mount(cage: &Namespaces, source: Option<&CStr>, target: &CStr) -> io::Result<()> {
    if !super::process::is_privileged() {
        move_into_link_name_space(cage.user.as_fd(), Some(LinkNameSpaceType::User))?;
        // A copy of the host's mounts, of which this process may take a piece.
        super::process::unshare(UnshareFlags::NEWNS)?;
    }
    let clone =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let from_host = source
        .map(|source| open_tree(CWD, source, clone))
        .transpose()?;
    move_into_link_name_space(cage.mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
    let place = openat2(
        CWD,
        target,
        OFlags::PATH,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?;
    let tree = from_host.map_or_else(|| open_tree(&place, c"", clone), Ok)?;
    let attributes = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_mount_attributes(tree.as_fd(), attributes, None, true)?;
    let both_open =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, c"", place, c"", both_open)?)
}
