//! Steps that must be taken inside the namespaces of a cage that is already running.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use rustix::net::SocketAddrUnix;
use rustix::process::{Pid, WaitOptions, chroot, fchdir, waitpid};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::confine::set_mount_attributes;

/// A cage's mount namespace, and the user namespace that owns it.
pub struct Namespaces {
    pub user: OwnedFd,
    pub mount: OwnedFd,
}

/// Binds the host's `source`, or else `target` itself, read-only over `target` in the cage.
pub fn cover(cage: &Namespaces, source: Option<&Path>, target: &Path) -> io::Result<()> {
    let (source, target) = (source.map(c_string).transpose()?, c_string(target)?);
    in_child(|| enter_and_mount(cage, source.as_deref(), &target))
}

/// Takes away the topmost mount at `target` in the cage.
pub fn uncover(cage: &Namespaces, target: &Path) -> io::Result<()> {
    let target = c_string(target)?;
    in_child(|| {
        enter_user(cage)?;
        move_into_link_name_space(cage.mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
        Ok(unmount(
            &*target,
            UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
        )?)
    })
}

/// Binds a Unix socket as a process would whose root is `root` and whose current folder is `folder`.
/// The socket then reports `address` as its name, exactly as it was given.
pub fn bind(
    cage: &Namespaces,
    (root, folder): (BorrowedFd<'_>, BorrowedFd<'_>),
    socket: BorrowedFd<'_>,
    address: &SocketAddrUnix,
) -> io::Result<()> {
    in_child(|| {
        enter_user(cage)?;
        fchdir(root)?;
        chroot(c".")?;
        fchdir(folder)?;
        // In the cage's user namespace this process has every capability, and the agent has none.
        let mut sets = rustix::thread::capabilities(None)?;
        sets.effective = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, sets)?;
        Ok(rustix::net::bind(socket, address)?)
    })
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn enter_user(cage: &Namespaces) -> io::Result<()> {
    if !super::process::is_privileged() {
        move_into_link_name_space(cage.user.as_fd(), Some(LinkNameSpaceType::User))?;
    }
    Ok(())
}

/// `work` may only make system calls, on data that was prepared before.
fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // Only a process with a single thread may change its user namespace.
    // SAFETY: the child makes only system calls, on data prepared before the fork, and then exits.
    let child = unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => libc::_exit(match work() {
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
        enter_user(cage)?;
        // A copy of the host's mounts, of which this process may take a piece.
        super::process::unshare(UnshareFlags::NEWNS)?;
    }
    let clone =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let from_host = source
        .map(|source| open_tree(CWD, source, clone | OpenTreeFlags::AT_SYMLINK_NOFOLLOW))
        .transpose()?;
    move_into_link_name_space(cage.mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
    let place = openat2(
        CWD,
        target,
        OFlags::PATH | OFlags::NOFOLLOW,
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
