//! Trees that the agent could write, reached without following a link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::descent::Descent;
use super::node::{Body, Node};
use crate::base::handles::step;
pub use crate::base::handles::{names, set_mode};
use crate::base::text::printable_path;

/// A folder whose path is longer is reported and not entered.
pub const LONGEST_PATH: usize = 16 * 1024;

/// A path that could not be read.
pub type Skipped = (PathBuf, io::Error);

const LIST: u32 = 0o500;
const CHANGE: u32 = 0o700;

/// Takes absolute paths below its roots. What is closed to its own owner is opened for the time
/// being, and gets its mode back when this is dropped.
pub struct Files {
    roots: Vec<(PathBuf, OwnedFd)>,
    user: u32,
    descent: Descent,
    modes_to_leave: Mutex<BTreeMap<PathBuf, u32>>,
}

impl Files {
    pub fn open(roots: &[PathBuf]) -> anyhow::Result<Self> {
        let open = |root: &PathBuf| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            fs::openat2(
                fs::CWD,
                root,
                flags,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            )
            .map(|fd| (root.clone(), fd))
            .with_context(|| format!("cannot open {}", printable_path(root)))
        };
        Ok(Self {
            roots: roots.iter().map(open).collect::<anyhow::Result<_>>()?,
            user: rustix::process::geteuid().as_raw(),
            descent: Descent::default(),
            modes_to_leave: Mutex::default(),
        })
    }

    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(|(root, _)| root.as_path())
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.roots().any(|root| path.starts_with(root))
    }

    pub fn folder(&self, path: &Path) -> Result<OwnedFd> {
        Ok(step(
            self.enter(path, LIST)?.as_fd(),
            ".".as_ref(),
            OFlags::DIRECTORY,
        )?)
    }

    /// A handle for the calls that take a folder and a name.
    pub fn folder_to_change(&self, path: &Path) -> Result<OwnedFd> {
        self.enter(path, CHANGE)
    }

    /// What is at `path`; nothing, if the way there is not made of folders.
    pub fn look(&self, path: &Path) -> Result<Option<Node>> {
        let node = match self.roots.iter().find(|(root, _)| root == path) {
            Some((_, root)) => fs::fstat(root)
                .map(|stat| Some(Node::new(&stat, Body::Folder)))
                .map_err(io::Error::from),
            None => split(path).and_then(|(up, name)| look_in(self.enter(up, LIST)?.as_fd(), name)),
        };
        match node {
            Err(error) if is_absent(&error) => Ok(None),
            Ok(Some(mut node)) if node.is_folder() => {
                node.mode = self.modes().get(path).copied().unwrap_or(node.mode);
                Ok(Some(node))
            }
            other => other,
        }
    }

    /// A folder's entries, sorted by name.
    pub fn list(&self, path: &Path) -> Result<Vec<(OsString, Node)>> {
        let folder = self.folder(path)?;
        look_at_all(folder.as_fd(), names(folder.as_fd())?)
    }

    /// Opens a regular file for reading.
    pub fn read(&self, path: &Path) -> Result<File> {
        let (parent, name) = split(path)?;
        let folder = self.enter(parent, LIST)?;
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = match step(folder.as_fd(), name, flags) {
            Err(Errno::ACCESS) => {
                let closed = step(folder.as_fd(), name, OFlags::PATH)?;
                let mode = self.unlock(closed.as_fd(), 0o400)?.ok_or(Errno::ACCESS)?;
                let file = step(folder.as_fd(), name, flags);
                set_mode(closed.as_fd(), mode)?;
                file?
            }
            opened => opened?,
        };
        let file = File::from(file);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("not a regular file")),
        }
    }

    /// The content of a regular file of at most `limit` bytes.
    pub fn bytes(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        contents(self.read(path).ok()?, limit)
    }

    /// The mode that a folder gets at the end; until then it may have to stay open.
    pub fn leave_mode(&self, path: &Path, mode: u32) {
        self.modes().insert(path.to_owned(), mode);
    }

    /// To be called for a folder that was removed.
    pub fn forget(&self, path: &Path) {
        self.modes().remove(path);
        self.descent.forget(path);
    }

    fn modes(&self) -> MutexGuard<'_, BTreeMap<PathBuf, u32>> {
        self.modes_to_leave
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, path: &Path, need: u32) -> Result<OwnedFd> {
        let folder = self.reach(path)?;
        self.keep_open(folder.as_fd(), path, need)?;
        Ok(folder)
    }

    /// A handle on a folder, whatever its mode and the modes above it.
    fn reach(&self, path: &Path) -> Result<OwnedFd> {
        let (root, handle, below) = (self.roots.iter())
            .filter_map(|(root, handle)| Some((root, handle, path.strip_prefix(root).ok()?)))
            .min_by_key(|(.., below)| below.as_os_str().len())
            .ok_or(Errno::NOENT)?;
        match self.descent.to(path, handle.as_fd(), below) {
            Err(Errno::ACCESS) => {}
            reached => return Ok(reached?),
        }
        let (mut at, mut folder) = (root.clone(), handle.try_clone()?);
        for name in below {
            self.keep_open(folder.as_fd(), &at, LIST)?;
            folder = step(folder.as_fd(), name, OFlags::PATH | OFlags::DIRECTORY)?;
            at.push(name);
        }
        Ok(folder)
    }

    fn keep_open(&self, folder: BorrowedFd, path: &Path, need: u32) -> Result<()> {
        if let Some(mode) = self.unlock(folder, need)? {
            self.modes().entry(path.to_owned()).or_insert(mode);
        }
        Ok(())
    }

    /// Gives the user the rights in `need` to an inode of their own. Returns its mode, if it changed.
    fn unlock(&self, inode: BorrowedFd, need: u32) -> Result<Option<u32>> {
        if self.user == 0 {
            return Ok(None);
        }
        let stat = fs::fstat(inode)?;
        if stat.st_uid != self.user || stat.st_mode & need == need {
            return Ok(None);
        }
        set_mode(inode, stat.st_mode | need)?;
        Ok(Some(stat.st_mode & 0o7777))
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // The deepest first, while the way to it is still open.
        loop {
            let Some((path, mode)) = self.modes().pop_last() else {
                return;
            };
            match self
                .reach(&path)
                .and_then(|folder| set_mode(folder.as_fd(), mode))
            {
                Err(error) if !is_absent(&error) => {
                    crate::base::text::say(format!(
                        "cannot set the mode of {}: {error}",
                        path.display()
                    ));
                }
                _ => {}
            }
        }
    }
}

/// All of an open file, unless it has more than `limit` bytes.
pub fn contents(file: File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (file.metadata().ok()?.len() <= limit).then_some(())?;
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    Ok(path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?)
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOSPC | Errno::DQUOT)
    )
}

pub fn look_in(folder: BorrowedFd, name: &OsStr) -> Result<Option<Node>> {
    let stat = match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(None),
        stat => stat?,
    };
    let body = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Body::Folder,
        FileType::RegularFile => Body::File {
            size: stat.st_size as u64,
            digest: None,
        },
        FileType::Symlink => Body::Link(OsString::from_vec(
            fs::readlinkat(folder, name, Vec::new())?.into_bytes(),
        )),
        other => Body::Special {
            format: other.as_raw_mode(),
            device: stat.st_rdev,
        },
    };
    Ok(Some(Node::new(&stat, body)))
}

pub fn look_at_all(folder: BorrowedFd, names: Vec<OsString>) -> Result<Vec<(OsString, Node)>> {
    let mut entries = Vec::with_capacity(names.len());
    for name in names {
        if let Some(node) = look_in(folder, &name)? {
            entries.push((name, node));
        }
    }
    Ok(entries)
}
