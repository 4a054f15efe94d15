//! A staged view's copy of each repository's refs and indexes, in the layer above the project.
//!
//! An overlay shows the host's later changes only in part, so the owner's commit could give the agent a
//! new branch with an old index. The copy keeps them as they were, and is what the run's moves are
//! measured against.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, OFlags};

use super::masks::StandIns;
use super::survey::Survey;
use super::walk::open_plain;
use crate::host::git::roles::{Role, working_names};

/// Lists the git folders, each ended by a NUL, in an overlay's store.
const LIST: &str = "pinned";

pub struct Pins<'a> {
    pub layer: &'a mut StandIns,
    pub survey: &'a Survey,
    /// The git folder of a checkout. The owner's index, merge or rebase is not its business.
    pub apart: Option<&'a Path>,
}

/// Each git folder of the overlay on `root`, and its copy.
pub fn pinned_in(store: &Path, root: &Path) -> Vec<(PathBuf, PathBuf)> {
    let list = fs::read(store.join(LIST)).unwrap_or_default();
    let folders = list
        .split(|byte| *byte == 0)
        .map(|name| Path::new(OsStr::from_bytes(name)));
    let copy = |folder: &Path| {
        Some(
            store
                .join("masks")
                .join(folder.strip_prefix(root).ok()?)
                .iter()
                .collect(),
        )
    };
    folders
        .filter_map(|folder| Some((folder.to_owned(), copy(folder)?)))
        .collect()
}

impl Pins<'_> {
    pub fn write(&mut self, folders: &BTreeSet<&Path>, store: &Path) -> Result<()> {
        for folder in folders {
            self.repository(folder)
                .with_context(|| format!("cannot read the refs of {}", folder.display()))?;
        }
        let list: Vec<_> = folders
            .iter()
            .map(|folder| [folder.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        Ok(fs::write(store.join(LIST), list.concat())?)
    }

    /// Loose refs are read first, since git packs one before it removes its file.
    fn repository(&mut self, folder: &Path) -> Result<()> {
        self.tree(folder, &folder.join("refs"))?;
        for name in ["packed-refs", "logs/refs/stash"] {
            self.file_or_nothing(&folder.join(name))?;
        }
        // A lock that the owner's git holds for a moment would stay in the overlay's cache.
        for name in ["packed-refs.lock", "config.lock"] {
            self.layer.hide(&folder.join(name))?;
        }
        let linked = fs::read_dir(folder.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let linked = linked.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for place in linked.map(|entry| entry.path()).chain([folder.to_owned()]) {
            self.file(&place.join("HEAD"))?;
            self.tables(folder, &place.join("reftable"))?;
            if !self.survey.repos.iter().any(|repo| repo.git_dir == place) {
                continue;
            }
            let mut hidden = vec!["index.lock", "HEAD.lock"];
            match self.apart == Some(&place) {
                true => hidden.extend(working_names().chain(["index"])),
                false => self.file_or_nothing(&place.join("index"))?,
            }
            hidden
                .iter()
                .try_for_each(|name| self.layer.hide(&place.join(name)))?;
        }
        Ok(())
    }

    /// The owner's git may compact the tables while they are copied.
    fn tables(&mut self, git: &Path, folder: &Path) -> Result<()> {
        for _ in (0..10).filter(|_| folder.is_dir()) {
            self.tree(git, folder)?;
            let (copy, list) = (
                self.layer.source(folder),
                self.layer.source(&folder.join("tables.list")),
            );
            if fs::read_to_string(&list)
                .unwrap_or_default()
                .lines()
                .all(|table| copy.join(table).exists())
            {
                break;
            }
            fs::remove_file(list)?;
        }
        Ok(())
    }

    fn tree(&mut self, git: &Path, top: &Path) -> Result<()> {
        let mut left = Vec::from_iter(
            top.symlink_metadata()
                .is_ok_and(|top| top.is_dir())
                .then(|| top.to_owned()),
        );
        while let Some(folder) = left.pop() {
            self.layer.folder(&folder)?;
            if folder == top {
                self.layer.make_opaque(top)?;
            }
            // git removes a folder of refs once it is empty.
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let path = entry.path();
                match entry.file_type()?.is_dir() {
                    _ if self.survey.is_masked(&path) => {}
                    true => left.push(path),
                    false if Role::of(path.strip_prefix(git)?) == Role::Temporary => {}
                    false => drop(self.file(&path)?),
                }
            }
        }
        Ok(())
    }

    fn file_or_nothing(&mut self, path: &Path) -> Result<()> {
        match self.file(path)? {
            true => Ok(()),
            false => self.layer.hide(path),
        }
    }

    /// Returns whether the file is there.
    fn file(&mut self, path: &Path) -> Result<bool> {
        let real = open_plain(CWD, path, OFlags::NONBLOCK).map(File::from).ok();
        match real.filter(|real| real.metadata().is_ok_and(|real| real.is_file())) {
            Some(real) => self.layer.copy(path, real).map(|()| true),
            None => Ok(false),
        }
    }
}
