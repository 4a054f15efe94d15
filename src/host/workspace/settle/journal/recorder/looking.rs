//! Reading and saving what the host has at a path.

use std::fs::File;
use std::io::{self, Result};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::Recorder;
use crate::host::workspace::settle::files::{Files, is_absent, look_in};
use crate::host::workspace::settle::node::{Body, Node};

impl Recorder {
    pub fn files(&self) -> Result<Files> {
        Files::open(&self.roots).map_err(io::Error::other)
    }

    /// What the host has at `path`.
    pub fn look(&self, path: &Path) -> Result<Option<Node>> {
        match look_in(CWD, path.as_os_str()) {
            Err(error) if is_absent(&error) => Ok(None),
            // A folder on the way is closed, or the path is too long for one call.
            Err(_) => self.files()?.look(path),
            found => found,
        }
    }

    pub fn read(&self, path: &Path) -> Result<File> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(file) => Ok(file.into()),
            Err(_) => self.files()?.read(path),
        }
    }

    /// As [`Self::look`], with a file's content saved.
    pub fn look_and_save(&self, path: &Path) -> Result<Option<Node>> {
        match self.look(path)? {
            Some(node) if node.is_file() => self.save(&self.read(path)?).map(Some),
            other => Ok(other),
        }
    }

    /// Saves an open file. One that changes meanwhile is read again.
    pub fn save(&self, file: &File) -> Result<Node> {
        let mut tries = 3;
        loop {
            let mut node = node_of(file)?;
            let body = self.store.keep(file, node.size());
            tries -= 1;
            if tries == 0 || node_of(file)?.is_untouched(&node) {
                node.body = body?;
                return Ok(node);
            }
        }
    }

    /// Everything in a folder, with its kind, and with what it says if it is a link.
    pub fn all_below(&self, folder: &Path) -> Result<Vec<(PathBuf, FileType, Option<PathBuf>)>> {
        let (files, mut left, mut all) = (self.files()?, vec![folder.to_owned()], Vec::new());
        while let Some(folder) = left.pop() {
            for (name, node) in files.list(&folder)? {
                let (path, link) = (folder.join(name), node.link());
                let kind = match node.body {
                    Body::Folder => FileType::Directory,
                    Body::File { .. } | Body::Ref(_) => FileType::RegularFile,
                    Body::Link(_) => FileType::Symlink,
                    Body::Special { format, .. } => FileType::from_raw_mode(format),
                };
                left.extend(kind.is_dir().then(|| path.clone()));
                all.push((path, kind, link));
            }
        }
        Ok(all)
    }
}

pub(super) fn node_of(file: &File) -> Result<Node> {
    let status = fstat(file)?;
    let size = status.st_size as u64;
    match status.st_mode & libc::S_IFMT {
        libc::S_IFREG => Ok(Node::new(&status, Body::File { size, digest: None })),
        _ => Err(io::Error::other("not a regular file")),
    }
}
