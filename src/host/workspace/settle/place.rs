//! Putting one version of a file into the project, in one step.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Timestamps, Uid};
use rustix::io::Errno;

use super::attributes::Attributes;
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
    attributes: Attributes,
    /// Each root of a staged run that is being settled, and its upper folder.
    uppers: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Placer<'a> {
    pub fn new(files: &'a Files, store: &'a Store, token: &str) -> Self {
        Self {
            files,
            store,
            draft: format!(".blindado-{token}").into(),
            linked: HashMap::new(),
            attributes: Attributes::default(),
            uppers: Vec::new(),
        }
    }

    pub fn with(self, attributes: Attributes, uppers: Vec<(PathBuf, PathBuf)>) -> Self {
        Self {
            attributes,
            uppers,
            ..self
        }
    }

    /// Notes that `path` holds `node`, whose other names are to be links to it.
    pub fn note_link(&mut self, path: &Path, node: &Node) {
        self.linked
            .extend(link_key(node).map(|key| (key, path.to_owned())));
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

    pub fn draft_name(&self) -> &OsStr {
        &self.draft
    }

    /// A new, empty draft in `folder`, with the owner and the mode of `like`.
    pub fn empty_draft(&self, folder: &OwnedFd, like: &Node) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(
            folder,
            &self.draft,
            flags,
            Mode::RUSR | Mode::WUSR,
        )?);
        give(folder, &self.draft, like);
        fs::fchmod(&file, Mode::from_raw_mode(like.mode & 0o666 | 0o600))?;
        Ok(file)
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
        if replaced.is_none() && self.take_from_upper(path, node, &folder, name).is_some() {
            return Ok(());
        }
        let placed = self
            .write_draft(&folder, path, replaced.is_some(), node)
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
        match &placed {
            Err(_) => drop(fs::unlinkat(&folder, &self.draft, AtFlags::empty())),
            Ok(()) => self.note_link(path, node),
        }
        placed
    }

    /// Moves the agent's own file into place, if it is just what a copy would be. That spares making
    /// one file and removing another. The cage has ended, so nothing holds it open.
    fn take_from_upper(
        &self,
        path: &Path,
        node: &Node,
        folder: &OwnedFd,
        name: &OsStr,
    ) -> Option<()> {
        let mut sources = self
            .uppers
            .iter()
            .filter(|_| node.is_file() && !node.hard_linked);
        let source =
            sources.find_map(|(root, upper)| Some(upper.join(path.strip_prefix(root).ok()?)))?;
        let found = look_in(fs::CWD, source.as_os_str()).ok()??;
        let facts = |node: &Node| {
            (
                node.inode,
                node.size(),
                node.mode,
                node.owner,
                node.hard_linked,
            )
        };
        (facts(&found) == facts(node) && !super::attributes::has_any(&source)).then_some(())?;
        if found.mtime != node.mtime {
            set_time(fs::CWD, source.as_os_str(), node).ok()?;
        }
        fs::renameat_with(fs::CWD, &source, folder, name, RenameFlags::NOREPLACE).ok()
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

    fn write_draft(
        &self,
        folder: &OwnedFd,
        path: &Path,
        replaces: bool,
        node: &Node,
    ) -> Result<()> {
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
                let replaced = replaces.then(|| self.files.read(path).ok()).flatten();
                self.attributes.give(path, node, replaced.as_ref(), &file);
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

fn set_time(folder: impl AsFd, name: &OsStr, node: &Node) -> Result<()> {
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
