//! Carries out a list of [`Mount`]s, and makes the result the root.

mod etc;
mod lent;
pub(super) mod sources;
mod targets;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, Mode};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, mount, mount_change,
    move_mount, unmount,
};

use self::etc::Etc;
use self::lent::Lender;
use self::sources::{Sources, clone_tree, filesystem};
use self::targets::{Entry, Targets};
use super::{Limits, User, diagnosis};
use crate::base::links::{self, is_within};
use crate::cage::mounts::{Access, Mount};
use crate::sys::confine::set_mount_attributes;

/// The mount point of a tmpfs in which the tree is assembled. Every system has this folder, and
/// no mount may have it as its source. It is the current folder during the assembly, and holds
/// `root`, `scratch`, and numbered files and folders ("pieces") that become sources of mounts.
const WORKSHOP: &str = "/dev/pts";
/// The attributes of almost every mount: no setuid programs, and no devices.
const INERT: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

pub struct Tree {
    targets: Targets,
    sources: Sources,
    lender: Option<Lender>,
    is_dedicated: bool,
    /// Set from the step [`Mount::Etc`] until /etc is finished.
    etc: Option<Etc>,
    pieces: usize,
}

impl Tree {
    pub fn build(mounts: &[Mount], user: &User, limits: &Limits) -> Result<Self> {
        let mut tree = Self::empty(user, limits)
            .map_err(diagnosis::mounts)
            .context("cannot make the cage's root")?;
        for step in mounts {
            tree.apply(step).with_context(|| failed(step))?;
        }
        Ok(tree)
    }

    fn empty(user: &User, limits: &Limits) -> Result<Self> {
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        mount(
            "tmpfs",
            WORKSHOP,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=755",
        )?;
        std::env::set_current_dir(WORKSHOP)?;
        fs::create_dir("root")?;
        fs::create_dir("scratch")?;
        let root = clone_tree(CWD, "root", false)?;
        attach_at(&root, "root")?;
        let size = limits
            .temporary_disk
            .map_or("25%".into(), |bytes| bytes.to_string());
        let scratch = filesystem("tmpfs", &[("size", &size), ("nr_inodes", "1000000")], INERT)?;
        attach_at(&scratch, "scratch")?;
        Ok(Self {
            targets: Targets::new(root, &scratch)?,
            sources: Sources::new(user.dedicated.filter(|_| user.overlay_work.is_none())),
            lender: Lender::of(user)?,
            is_dedicated: user.dedicated.is_some(),
            etc: None,
            pieces: 0,
        })
    }

    fn apply(&mut self, step: &Mount) -> Result<()> {
        if step.target() == Path::new(etc::ETC) {
            self.finish_etc()?;
        }
        match self.etc.as_mut().is_some_and(|etc| etc.defers(step)) {
            true => Ok(()),
            false => self.apply_at(step, step.target()),
        }
    }

    fn apply_at(&mut self, step: &Mount, target: &Path) -> Result<()> {
        if let Mount::System { source, .. } | Mount::Bind { source, .. } = step {
            check_source(source)?;
        }
        let tree = match step {
            Mount::System { source, .. } => Sources::system(source, attributes(Access::ReadOnly))?,
            Mount::Bind { source, access, .. } if self.lender.is_some() => {
                self.lend(source, *access)?
            }
            Mount::Bind { source, access, .. } => {
                self.sources.owned(source, attributes(*access), true)?
            }
            Mount::Device { path } => Sources::system(
                path,
                MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
            )?,
            Mount::Pin { .. } => {
                let tree = clone_tree(self.targets.open(target)?, "", true)?;
                set_mount_attributes(tree.as_fd(), attributes(Access::ReadOnly), None, true)?;
                tree
            }
            Mount::Overlay { lowers, store, .. } => self.overlay(lowers, store)?,
            Mount::Scratch { .. } => {
                let folder = format!("scratch/{}", self.next_piece());
                fs::create_dir(&folder)?;
                let shared = target.ends_with("tmp") || target.ends_with("shm");
                fs::set_permissions(
                    &folder,
                    fs::Permissions::from_mode(if shared { 0o1777 } else { 0o700 }),
                )?;
                clone_tree(CWD, &folder, false)?
            }
            Mount::Hide { .. } if self.targets.add_if_free(target, Entry::Folder)? => return Ok(()),
            Mount::Hide { .. } => self.read_only_piece(|piece| fs::create_dir(piece))?,
            Mount::File { contents, .. }
                if self.targets.add_if_free(target, Entry::File(contents))? =>
            {
                return Ok(());
            }
            Mount::File { contents, .. } => {
                self.read_only_piece(|piece| fs::write(piece, contents))?
            }
            Mount::Symlink { to, .. } => {
                return self.targets.add_if_free(target, Entry::Link(to)).map(drop);
            }
            Mount::Proc => {
                filesystem("proc", &[], INERT | MOUNT_ATTR_NOEXEC).map_err(diagnosis::proc)?
            }
            Mount::Terminals => filesystem(
                "devpts",
                &[("ptmxmode", "666"), ("mode", "600"), ("max", "256")],
                MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
            )?,
            Mount::Etc => {
                self.etc = Some(Etc::new(self.is_dedicated)?);
                return self.targets.own_folder(target).map(drop);
            }
        };
        self.targets.attach(tree, target)
    }

    fn overlay(&mut self, lowers: &[PathBuf], store: &Path) -> Result<OwnedFd> {
        const NEEDS: &str = "an overlay needs a folder with no mount inside, and a state folder on a local \
            file system with extended attributes; --live --caches empty does without one";
        // Each layer gets a short name, which needs no escaping among the options.
        let mut stage = |source: &Path| -> Result<String> {
            let name = self.next_piece();
            fs::create_dir(&name)?;
            attach_at(&self.sources.owned(source, INERT, false)?, &name)?;
            Ok(name)
        };
        let lowers: Result<Vec<_>> = lowers.iter().map(|lower| stage(lower)).collect();
        let lower = lowers.context(NEEDS)?.join(":");
        let store = stage(store).context(NEEDS)?;
        let (upper, work) = (format!("{store}/upper"), format!("{store}/work"));
        let options = [
            ("lowerdir", &*lower),
            ("upperdir", &upper),
            ("workdir", &work),
            ("userxattr", ""),
            ("volatile", ""),
        ];
        // A file's access time then tells an edited copy from a new file.
        let attributes = INERT | libc::MOUNT_ATTR_NOATIME;
        match &self.lender {
            Some(lender) => lender.overlay(&options, attributes),
            None => filesystem("overlay", &options, attributes).context(NEEDS),
        }
    }

    fn read_only_piece(
        &mut self,
        make: impl FnOnce(&str) -> std::io::Result<()>,
    ) -> Result<OwnedFd> {
        let piece = self.next_piece();
        make(&piece)?;
        let tree = clone_tree(CWD, &piece, false)?;
        set_mount_attributes(tree.as_fd(), attributes(Access::ReadOnly), None, false)?;
        Ok(tree)
    }

    fn next_piece(&mut self) -> String {
        self.pieces += 1;
        self.pieces.to_string()
    }

    /// The brokered mounts once more, writable and at the same paths, in a tree that is attached
    /// nowhere. Only a holder of the descriptor can reach it.
    pub fn twin(&mut self, mounts: &[Mount]) -> Result<OwnedFd> {
        let top = self.next_piece();
        fs::create_dir(&top)?;
        let root = clone_tree(CWD, &top, false)?;
        attach_at(&root, &top)?;
        let mut targets = Targets::new(root, &fs::File::open("scratch")?.into())?;
        for step in mounts {
            if let Mount::Bind {
                source,
                target,
                access: Access::Brokered,
            } = step
            {
                let tree = self.sources.owned(source, INERT, true)?;
                targets.attach(tree, target).with_context(|| failed(step))?;
            }
        }
        Ok(clone_tree(CWD, &top, true)?)
    }

    /// Listens on a Unix socket at this path of the cage.
    pub fn listen(&mut self, path: &str) -> Result<OwnedFd> {
        self.targets
            .own_folder(Path::new(path).parent().context("no folder")?)?;
        let listener = UnixListener::bind(format!("root{path}"))
            .with_context(|| format!("cannot listen on {path}"))?;
        rustix::fs::chmod(format!("root{path}"), Mode::from(0o600))?;
        Ok(listener.into())
    }

    /// Makes the tree this process's root, and unmounts the host's.
    pub fn enter(mut self) -> Result<()> {
        self.finish_etc()?;
        let enter = || -> Result<()> {
            let root = self.targets.root();
            set_mount_attributes(root, MOUNT_ATTR_RDONLY, None, false)?;
            rustix::process::fchdir(root)?;
            rustix::process::pivot_root(".", ".")?;
            unmount(".", UnmountFlags::DETACH)?;
            Ok(std::env::set_current_dir("/")?)
        };
        enter().context("cannot enter the cage's root")
    }
}

/// Refuses a source that overlaps [`WORKSHOP`]. A recursive bind would copy the mounts there, and
/// one of those is the project without its masks.
fn check_source(source: &Path) -> Result<()> {
    let real = links::resolve(source);
    ensure!(
        !is_within(&real, WORKSHOP) && !is_within(WORKSHOP.as_ref(), &real),
        "the cage has its own {WORKSHOP}; name what is needed, and devices with --allow-device"
    );
    Ok(())
}

fn failed(step: &Mount) -> String {
    format!("cannot set up the cage ({step})")
}

fn attributes(access: Access) -> u64 {
    match access {
        Access::ReadOnly | Access::Brokered => INERT | MOUNT_ATTR_RDONLY,
        Access::ReadWrite => INERT,
    }
}

fn attach_at(tree: &OwnedFd, name: &str) -> rustix::io::Result<()> {
    move_mount(tree, "", CWD, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}
