//! Putting one version of a file into the project, in one step.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Timestamps, Uid};
use rustix::io::Errno;

use super::files::{self, Files, look_in, split};
use super::node::{Body, Digest, Node};
use super::store::{Store, read_through};
use crate::base::handles::step;

pub struct Placer<'a> {
    pub files: &'a Files,
    pub store: &'a Store,
    /// The name that a file has until it is whole. The journal holds it, for clearing up.
    draft: OsString,
    /// Where the first of each set of hard links went.
    linked: HashMap<(u64, Digest), PathBuf>,
}

impl<'a> Placer<'a> {
    pub fn new(files: &'a Files, store: &'a Store, token: &str) -> Self {
        Self {
            files,
            store,
            draft: format!(".blindado-{token}").into(),
            linked: HashMap::new(),
        }
    }

    /// What is at `path`, with a file's digest if its size is that of one of `candidates`.
    pub fn examine(&self, path: &Path, candidates: &[Option<&Node>]) -> Result<Option<Node>> {
        let mut found = self.files.look(path)?;
        if let Some(node) = found.as_mut().filter(|node| node.is_file())
            && candidates
                .iter()
                .flatten()
                .any(|other| other.digest().is_some() && other.size() == node.size())
        {
            let (size, digest) = read_through(&self.files.read(path)?, None)?;
            node.body = Body::File {
                size,
                digest: Some(digest),
            };
        }
        Ok(found)
    }

    pub fn remove(&self, path: &Path, node: &Node) -> Result<()> {
        let (parent, name) = split(path)?;
        let flags = if node.is_folder() {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        match fs::unlinkat(self.files.folder_to_change(parent)?, name, flags) {
            // What is still in it was kept for a reason of its own.
            Err(Errno::NOTEMPTY) => return Ok(()),
            removed => removed?,
        }
        self.files.forget(path);
        Ok(())
    }

    pub fn clear_draft(&self, folder: &Path) {
        if let Ok(folder) = self.files.folder(folder) {
            let _ = fs::unlinkat(folder, &self.draft, AtFlags::empty());
        }
    }

    pub fn make_folder(&self, path: &Path, node: &Node) -> Result<()> {
        let (folder, name) = self.parent_of(path, node)?;
        fs::mkdirat(&folder, name, Mode::from_raw_mode(node.mode | 0o700))?;
        give(&folder, name, node);
        Ok(())
    }

    /// Puts `node` where `replaced` is, or where nothing is.
    pub fn put(&mut self, path: &Path, node: &Node, replaced: Option<&Node>) -> Result<()> {
        let (folder, name) = self.parent_of(path, node)?;
        let placed = self
            .write_draft(&folder, replaced.map(|_| path), node)
            .and_then(|()| {
                let Some(replaced) = replaced else {
                    return self.claim(&folder, name);
                };
                // Writing the draft took time, in which the owner may have saved the file.
                match look_in(folder.as_fd(), name)? {
                    Some(now) if now.mtime != replaced.mtime || now.inode != replaced.inode => {
                        Err(io::Error::other("it is being changed"))
                    }
                    _ => Ok(fs::renameat(&folder, &self.draft, &folder, name)?),
                }
            });
        match (&placed, link_key(node)) {
            (Err(_), _) => drop(fs::unlinkat(&folder, &self.draft, AtFlags::empty())),
            (Ok(()), Some(key)) => drop(self.linked.insert(key, path.to_owned())),
            (Ok(()), None) => {}
        }
        placed
    }

    fn claim(&self, folder: &OwnedFd, name: &OsStr) -> Result<()> {
        match fs::renameat_with(folder, &self.draft, folder, name, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems take no flags.
            Err(Errno::INVAL) => Ok(fs::renameat(folder, &self.draft, folder, name)?),
            renamed => Ok(renamed?),
        }
    }

    pub fn set_time(&self, path: &Path, node: &Node) -> Result<()> {
        let (parent, name) = split(path)?;
        set_time(&self.files.folder(parent)?, name, node)
    }

    fn write_draft(&self, folder: &OwnedFd, replaced: Option<&Path>, node: &Node) -> Result<()> {
        let draft = self.draft.as_os_str();
        if let Some(first) = link_key(node).and_then(|key| self.linked.get(&key)) {
            let (parent, name) = split(first)?;
            return Ok(fs::linkat(
                self.files.folder(parent)?,
                name,
                folder,
                draft,
                AtFlags::empty(),
            )?);
        }
        match &node.body {
            Body::Link(to) => {
                fs::symlinkat(to, folder, draft)?;
                give(folder, draft, node);
            }
            Body::Special { format, device } => {
                fs::mknodat(
                    folder,
                    draft,
                    FileType::from_raw_mode(*format),
                    Mode::empty(),
                    *device,
                )?;
                give(folder, draft, node);
                files::set_mode(
                    step(folder.as_fd(), draft, OFlags::PATH)?.as_fd(),
                    node.mode,
                )?;
            }
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(folder, draft, flags, Mode::RUSR | Mode::WUSR)?);
                self.store.copy_out(node, &file)?;
                if let Some(Ok(replaced)) = replaced.map(|path| self.files.read(path)) {
                    copy_attributes(&replaced, &file);
                }
                give(folder, draft, node);
                fs::fchmod(&file, Mode::from_raw_mode(node.mode))?;
            }
        }
        set_time(folder, draft, node)
    }

    /// The folder that `path` belongs in, made anew if the owner has removed it.
    fn parent_of<'p>(&self, path: &'p Path, node: &Node) -> Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = split(path)?;
        if let Ok(folder) = self.files.folder_to_change(parent) {
            return Ok((folder, name));
        }
        let is_missing = |path: &&Path| {
            self.files.contains(path)
                && self
                    .files
                    .folder(path)
                    .is_err_and(|e| e.kind() == io::ErrorKind::NotFound)
        };
        let missing: Vec<_> = parent.ancestors().take_while(is_missing).collect();
        for path in missing.into_iter().rev() {
            let (parent, name) = split(path)?;
            let folder = self.files.folder_to_change(parent)?;
            fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
            give(&folder, name, node);
        }
        match self.files.folder_to_change(parent) {
            Err(error) if files::is_absent(&error) => {
                Err(io::Error::other("its folder is now a file or a link"))
            }
            folder => Ok((folder?, name)),
        }
    }
}

fn link_key(node: &Node) -> Option<(u64, Digest)> {
    Some((node.inode, *node.digest()?)).filter(|_| node.hard_linked)
}

/// Only root can give a file away; for anyone else it stays their own.
fn give(folder: &OwnedFd, name: &OsStr, node: &Node) {
    let (user, group) = (Uid::from_raw(node.owner.0), Gid::from_raw(node.owner.1));
    let _ = fs::chownat(
        folder,
        name,
        Some(user),
        Some(group),
        AtFlags::SYMLINK_NOFOLLOW,
    );
}

fn set_time(folder: &OwnedFd, name: &OsStr, node: &Node) -> Result<()> {
    let times = Timestamps {
        last_access: fs::Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_OMIT,
        },
        last_modification: node.mtime.timespec(),
    };
    Ok(fs::utimensat(
        folder,
        name,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

/// The owner's access lists and `user.` attributes stay on a file whose content is replaced.
fn copy_attributes(from: &File, to: &File) {
    let mut names = [0; 4096];
    let length = fs::flistxattr(from, &mut names).unwrap_or(0);
    let wanted = |name: &&[u8]| name.starts_with(b"user.") || *name == b"system.posix_acl_access";
    for name in names[..length].split(|byte| *byte == 0).filter(wanted) {
        let mut value = vec![0; 64 * 1024];
        if let Ok(length) = fs::fgetxattr(from, name, &mut value[..]) {
            let _ = fs::fsetxattr(to, name, &value[..length], fs::XattrFlags::empty());
        }
    }
}
