//! Places in the new tree: never reached through a link, and never created on the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat, openat2, symlinkat,
};
use rustix::io::Errno;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File,
}

impl Kind {
    pub fn of(fd: &OwnedFd) -> Result<Self> {
        Ok(if FileType::from_raw_mode(fstat(fd)?.st_mode).is_dir() {
            Self::Folder
        } else {
            Self::File
        })
    }
}

pub struct Targets {
    root: OwnedFd,
    root_device: u64,
    scratch_device: u64,
}

impl Targets {
    pub fn new(root: OwnedFd, scratch: &OwnedFd) -> Result<Self> {
        Ok(Self {
            root_device: fstat(&root)?.st_dev,
            scratch_device: fstat(scratch)?.st_dev,
            root,
        })
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Opens what is at `target`; if that is a link, the link itself.
    pub fn open(&self, target: &Path) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let relative = Path::new(".").join(target.strip_prefix("/").map_err(|_| Errno::INVAL)?);
        openat2(
            &self.root,
            relative,
            flags,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        )
    }

    pub fn open_or_create(&self, target: &Path, kind: Kind) -> Result<OwnedFd> {
        match self.open(target) {
            Err(Errno::NOENT) => {
                let (folder, name) = self.own_parent(target)?;
                create(&folder, name, (kind == Kind::File).then_some(&[]))?;
                Ok(self.open(target)?)
            }
            Err(Errno::LOOP) => bail!("the path leads through a link"),
            found => Ok(found?),
        }
    }

    /// Adds a file, or a folder for no contents, where it needs no mount: at a free name in the
    /// cage's own memory, where it hides nothing.
    pub fn add_if_free(&self, target: &Path, contents: Option<&[u8]>) -> Result<bool> {
        let free = matches!(self.open(target), Err(Errno::NOENT));
        if free {
            let (folder, name) = self.own_parent(target)?;
            create(&folder, name, contents)?;
        }
        Ok(free)
    }

    /// Makes a link, unless the name is taken.
    pub fn link(&self, target: &Path, to: &Path) -> Result<()> {
        if self.open(target).is_err() {
            let (folder, name) = self.own_parent(target)?;
            symlinkat(to, folder, name)?;
        }
        Ok(())
    }

    /// The folder of `target`, which must be in the cage's own memory, and its name.
    fn own_parent<'a>(&self, target: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = target
            .parent()
            .zip(target.file_name())
            .context("the path has no name")?;
        let folder = self.open_or_create(parent, Kind::Folder)?;
        let device = fstat(&folder)?.st_dev;
        ensure!(
            [self.root_device, self.scratch_device].contains(&device),
            "it does not exist"
        );
        Ok((folder, name))
    }
}

fn create(folder: &OwnedFd, name: &OsStr, contents: Option<&[u8]>) -> Result<()> {
    match contents {
        None => mkdirat(folder, name, Mode::from(0o755))?,
        Some(contents) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(openat(folder, name, flags, Mode::from(0o644))?).write_all(contents)?;
        }
    }
    Ok(())
}
