//! Mount points in the new tree. None is reached through a symlink, or created on the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{
    FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat, openat2, symlinkat,
};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, move_mount};

use crate::base::links::{is_plain, is_within};

/// How many folders are kept open.
const MOST_OPEN: usize = 64;

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Folder,
    File(&'a [u8]),
    Link(&'a Path),
}

pub struct Targets {
    root: Rc<OwnedFd>,
    root_device: u64,
    scratch_device: u64,
    /// A cache of open folders on the cage's own tmpfs, so that creating an entry needs no look-up.
    /// A folder leaves it when a mount covers it.
    open: Vec<(PathBuf, Rc<OwnedFd>)>,
}

impl Targets {
    pub fn new(root: OwnedFd, scratch: &OwnedFd) -> Result<Self> {
        Ok(Self {
            root_device: fstat(&root)?.st_dev,
            scratch_device: fstat(scratch)?.st_dev,
            root: root.into(),
            open: Vec::new(),
        })
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Whether this is on the file system of the root folder.
    pub fn is_in_root(&self, found: &OwnedFd) -> Result<bool> {
        Ok(fstat(found)?.st_dev == self.root_device)
    }

    /// Opens what is at `target`; if that is a link, the link itself.
    pub fn open(&self, target: &Path) -> rustix::io::Result<OwnedFd> {
        let below = target.strip_prefix("/").map_err(|_| Errno::INVAL)?;
        open_below(&self.root, &Path::new(".").join(below))
    }

    /// Mounts `tree` on what is at `target`, or else on a new file or folder.
    pub fn attach(&mut self, tree: OwnedFd, target: &Path) -> Result<()> {
        let status = fstat(&tree)?;
        let entry = match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => Entry::Folder,
            _ => Entry::File(&[]),
        };
        let from_tree = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        match self.create(target, entry)? {
            Some((folder, name)) => move_mount(&tree, "", folder, name, from_tree)?,
            None => {
                let both_open = from_tree | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                move_mount(&tree, "", self.existing(target)?, "", both_open)?;
            }
        }
        (self.open).retain(|(path, _)| is_plain(target) && !is_within(path, target));
        if status.st_dev == self.scratch_device && matches!(entry, Entry::Folder) {
            self.keep_open(target, tree);
        }
        Ok(())
    }

    /// Creates the entry on the cage's own tmpfs, without a mount. False if the name is taken.
    pub fn add_if_free(&mut self, target: &Path, entry: Entry<'_>) -> Result<bool> {
        Ok(self.create(target, entry)?.is_some())
    }

    /// Opens a folder on the cage's own tmpfs, and creates it if it is missing.
    pub fn own_folder(&mut self, path: &Path) -> Result<Rc<OwnedFd>> {
        if let Some(folder) = self.kept_open(path) {
            return Ok(folder);
        }
        let folder = match self.create(path, Entry::Folder)? {
            Some((parent, name)) => open_below(&parent, name.as_ref())?,
            None => {
                let found = self.existing(path)?;
                let own = [self.root_device, self.scratch_device];
                ensure!(own.contains(&fstat(&found)?.st_dev), "it does not exist");
                found
            }
        };
        Ok(self.keep_open(path, folder))
    }

    /// Returns the new entry's folder and name; none if the name is taken.
    fn create<'a>(
        &mut self,
        target: &'a Path,
        entry: Entry<'_>,
    ) -> Result<Option<(Rc<OwnedFd>, &'a OsStr)>> {
        let place = target.parent().zip(target.file_name());
        let (parent, name) = place.context("the path has no name")?;
        let folder = match self.kept_open(parent) {
            Some(folder) => folder,
            None => match self.open(target) {
                Err(Errno::NOENT) => self.own_folder(parent)?,
                Err(error) => return Err(explain(error)),
                Ok(_) => return Ok(None),
            },
        };
        let file_mode = Mode::from(0o644);
        let made = match entry {
            Entry::Folder => mkdirat(&folder, name, Mode::from(0o755)),
            Entry::Link(to) => symlinkat(to, &folder, name),
            Entry::File([]) => mknodat(&folder, name, FileType::RegularFile, file_mode, 0),
            Entry::File(contents) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                match openat(&folder, name, flags, file_mode) {
                    Ok(file) => Ok(File::from(file).write_all(contents)?),
                    Err(error) => Err(error),
                }
            }
        };
        match made {
            Err(Errno::EXIST) => Ok(None),
            made => Ok(made.map(|()| Some((folder, name)))?),
        }
    }

    fn existing(&self, target: &Path) -> Result<OwnedFd> {
        self.open(target).map_err(explain)
    }

    fn kept_open(&self, path: &Path) -> Option<Rc<OwnedFd>> {
        let is_it = |other: &Path| other.as_os_str() == path.as_os_str();
        let found = self.open.iter().find(|(other, _)| is_it(other));
        let root = is_it(Path::new("/")).then_some(&self.root);
        root.or(found.map(|(_, folder)| folder)).cloned()
    }

    fn keep_open(&mut self, path: &Path, folder: OwnedFd) -> Rc<OwnedFd> {
        let folder = Rc::new(folder);
        if self.open.len() < MOST_OPEN && is_plain(path) {
            self.open.push((path.to_owned(), folder.clone()));
        }
        folder
    }
}

fn open_below(folder: &OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(folder, path, flags, Mode::empty(), resolve)
}

fn explain(error: Errno) -> anyhow::Error {
    match error {
        Errno::LOOP => anyhow!("the path leads through a link"),
        other => other.into(),
    }
}
