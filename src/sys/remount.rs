//! Steps that must be taken inside the namespaces of a cage that is already running.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_change, move_mount,
    open_tree, unmount,
};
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

/// Shows the host's `path` read-only in the cage, in one step with its `masks`, each a source and a target.
pub fn add(
    cage: &Namespaces,
    path: &Path,
    masks: Vec<(&Path, &Path)>,
    id_map: Option<&OwnedFd>,
) -> io::Result<()> {
    let masks = masks
        .into_iter()
        .map(|(source, target)| Ok((c_string(source)?, c_string(target)?)));
    let masks = masks.collect::<io::Result<Vec<_>>>()?;
    let names = path
        .iter()
        .skip(1)
        .map(|name| c_string(name.as_ref()))
        .collect::<io::Result<Vec<_>>>()?;
    let (is_folder, path) = (path.is_dir(), c_string(path)?);
    let clone =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let both_open =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    let open = |folder: BorrowedFd<'_>, name: &CStr| {
        openat2(
            folder,
            name,
            OFlags::PATH | OFlags::NOFOLLOW,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        )
    };
    in_child(|| {
        enter_user(cage)?;
        // The masks go onto a private copy of the host's mounts.
        super::process::unshare(UnshareFlags::NEWNS)?;
        mount_change(
            c"/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        for (source, target) in &masks {
            move_mount(
                open_tree(open(CWD, source)?, c"", clone)?,
                c"",
                open(CWD, target)?,
                c"",
                both_open,
            )?;
        }
        let tree = open_tree(open(CWD, &path)?, c"", clone)?;
        let attributes = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
        set_mount_attributes(tree.as_fd(), attributes, id_map.map(AsFd::as_fd), true)?;
        move_into_link_name_space(cage.mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
        rustix::process::umask(Mode::empty());
        let mut place = open(CWD, c"/")?;
        for (index, name) in names.iter().enumerate() {
            if matches!(open(place.as_fd(), name), Err(Errno::NOENT)) {
                // Only the cage's own tmpfs gets a mount point. Its root is read-only, but a copy of that need not be.
                if rustix::fs::fstatfs(&place)?.f_type != libc::TMPFS_MAGIC {
                    return Err(Errno::NOENT.into());
                }
                let writable = open_tree(&place, c"", clone)?;
                super::confine::make_writable(writable.as_fd())?;
                match is_folder || index + 1 < names.len() {
                    true => rustix::fs::mkdirat(&writable, &**name, Mode::from(0o755))?,
                    false => rustix::fs::mknodat(
                        &writable,
                        &**name,
                        FileType::RegularFile,
                        Mode::from(0o644),
                        0,
                    )?,
                }
            }
            place = open(place.as_fd(), name)?;
        }
        Ok(move_mount(tree, c"", place, c"", both_open)?)
    })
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
