//! Where a work tree keeps its repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::base::git_config::{self as config, Config};
use crate::base::text;

/// The root of the project that holds the canonical folder `cwd`: its work tree's top, else itself.
pub fn project_root(cwd: &Path, home: &Path) -> Result<PathBuf> {
    let owner = cwd.metadata()?.uid();
    // A `.git` that a stranger left in a shared folder must not widen the project.
    let is_top = |dir: &&Path| {
        let git = dir.join(".git");
        git.metadata().is_ok_and(|found| {
            (found.is_file() || git.join("HEAD").exists())
                && [owner, rustix::process::geteuid().as_raw()].contains(&found.uid())
        })
    };
    let mut above = cwd.ancestors().take_while(|dir| !home.starts_with(dir));
    Ok(above.find(is_top).unwrap_or(cwd).to_owned())
}

/// A work tree and its git folders, all canonical.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repo {
    pub work_tree: PathBuf,
    /// Holds this work tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds objects, refs, config and hooks. It is `git_dir`, or for a linked worktree contains it.
    pub common_dir: PathBuf,
}

impl Repo {
    /// The repository whose work tree's top is this canonical folder.
    ///
    /// Anyone who can write in the folder can write its `.git`, so a pointer out of it is an error
    /// unless the git folder that it names points back.
    pub fn at(work_tree: &Path) -> Result<Option<Self>> {
        let dot_git = work_tree.join(".git");
        let git_dir = match dot_git.symlink_metadata() {
            Err(_) => return Ok(None),
            Ok(found) if found.is_dir() => dot_git.clone(),
            Ok(_) if dot_git.is_dir() => dot_git.canonicalize()?,
            Ok(_) => follow(&dot_git, "gitdir: ").context("its .git names no git folder")?,
        };
        let mut repo = Self {
            work_tree: work_tree.to_owned(),
            common_dir: git_dir.clone(),
            git_dir,
        };
        if !repo.git_dir.starts_with(work_tree) {
            repo.common_dir = repo.confirmed_common_dir()?;
        }
        Ok(Some(repo))
    }

    fn confirmed_common_dir(&self) -> Result<PathBuf> {
        let linked = follow(&self.git_dir.join("commondir"), "");
        let confirmed = match &linked {
            Some(common) => {
                self.git_dir.parent() == Some(&common.join("worktrees"))
                    && follow(&self.git_dir.join("gitdir"), "") == Some(self.work_tree.join(".git"))
            }
            None => ["config", "config.worktree"]
                .iter()
                .any(|file| self.names_work_tree(file)),
        };
        let common = linked.unwrap_or_else(|| self.git_dir.clone());
        ensure!(
            confirmed && common.join("HEAD").is_file() && common.join("objects").is_dir(),
            "its .git points to {}, which does not point back",
            text::printable_path(&self.git_dir)
        );
        Ok(common)
    }

    fn names_work_tree(&self, file: &str) -> bool {
        let config = Config::read(&self.git_dir.join(file)).unwrap_or_default();
        config::value(&config.entries, "core", "worktree")
            .and_then(|path| self.git_dir.join(path).canonicalize().ok())
            .is_some_and(|path| path == self.work_tree)
    }

    /// The name of this work tree's `HEAD` among all of the repository's refs.
    pub fn head_name(&self) -> String {
        let place = self
            .git_dir
            .strip_prefix(&self.common_dir)
            .unwrap_or(Path::new(""));
        place.join("HEAD").to_string_lossy().into_owned()
    }

    /// What decides which programs git runs here, whether or not it exists.
    pub fn control_files(&self) -> Vec<PathBuf> {
        let shared = ["config", "hooks"].map(|name| self.common_dir.join(name));
        let own = ["commondir", "config.worktree"].map(|name| self.git_dir.join(name));
        let mut files = [shared, own].concat();
        if self.git_dir != self.work_tree.join(".git") {
            files.extend([self.work_tree.join(".git"), self.git_dir.join("gitdir")]);
        }
        if self.git_dir != self.common_dir {
            files.extend(["commondir", "config.worktree"].map(|name| self.common_dir.join(name)));
        }
        files
    }
}

/// The canonical path that a one-line file names, after `prefix`.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let line = text::read_bytes(file, 8192).ok()?;
    let path = OsStr::from_bytes(line.strip_prefix(prefix.as_bytes())?.trim_ascii_end());
    file.parent()?.join(path).canonicalize().ok()
}
