//! Detached mounts: copies of host trees, and new file systems.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, OpenTreeFlags};

use crate::sys::confine::set_mount_attributes;
use crate::sys::process::{IdMaps, NamespaceHolder};

pub struct Sources {
    dedicated: Option<(u32, u32)>,
    /// For each owner, a user namespace that maps that owner to the dedicated user.
    id_maps: BTreeMap<(u32, u32), OwnedFd>,
}

impl Sources {
    pub fn new(dedicated: Option<(u32, u32)>) -> Self {
        Self {
            dedicated,
            id_maps: BTreeMap::new(),
        }
    }

    pub fn system(source: &Path, attributes: u64) -> Result<OwnedFd> {
        let tree = clone_tree(CWD, source, true)?;
        set_mount_attributes(tree.as_fd(), attributes, None, true)?;
        Ok(tree)
    }

    /// A host tree in which the dedicated user, if there is one, stands in for the owner.
    pub fn owned(&mut self, source: &Path, attributes: u64, recursive: bool) -> Result<OwnedFd> {
        let tree = clone_tree(CWD, source, recursive)?;
        set_mount_attributes(tree.as_fd(), attributes, None, recursive)?;
        if let Some(dedicated) = self.dedicated {
            let stat = rustix::fs::fstat(&tree)?;
            let owner = (stat.st_uid, stat.st_gid);
            let id_map = match self.id_maps.entry(owner) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::btree_map::Entry::Vacant(new) => {
                    new.insert(user_namespace(&IdMaps::new(owner, dedicated))?)
                }
            };
            set_mount_attributes(tree.as_fd(), 0, Some(id_map.as_fd()), recursive).context(
                "its file system has no id-mapped mounts, which a cage that root starts needs; run blindado as \
                 the folder's owner",
            )?;
        }
        Ok(tree)
    }
}

pub fn user_namespace(maps: &IdMaps) -> Result<OwnedFd> {
    // The host's /proc does not know the ids of this pid namespace.
    let proc = filesystem("proc", &[], 0)?;
    let holder = NamespaceHolder::spawn().map_err(crate::cage::diagnosis::namespaces)?;
    let open = || -> rustix::io::Result<OwnedFd> {
        let process = openat(
            &proc,
            holder.pid.as_raw_nonzero().to_string(),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        maps.write(process.as_fd())?;
        openat(
            &process,
            "ns/user",
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    open().context("cannot map the owner to the dedicated user")
}

pub fn clone_tree(
    folder: impl AsFd,
    path: impl AsRef<Path>,
    recursive: bool,
) -> io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    Ok(mount::open_tree(folder, path.as_ref(), flags)?)
}

/// A new file system. An option with an empty value is a flag.
pub fn filesystem(kind: &str, options: &[(&str, &str)], attributes: u64) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, key)?,
            _ => mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::from_bits_retain(attributes as u32),
    )?)
}
