//! The view of a run with `--branch`: a checkout in place of the owner's work tree, with their git folder
//! and their dependency folders shown in it through overlays of their own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::masks::StandIns;
use super::staged;
use super::survey::{Root, Survey};
use crate::base::dirs;
use crate::cage::mounts::{Access, Mount};
use crate::host::git::{Repo, index};
use crate::policy::Policy;

/// Each is a mount, and the shallowest are taken.
const MOST_FOLDERS: usize = 200;

#[derive(Clone)]
pub struct Apart {
    pub repo: Repo,
    /// The shared checkout.
    base: PathBuf,
    /// The store whose upper folder has what the branch's commit has otherwise.
    pub delta: PathBuf,
    /// The folders of dependencies and build output, which are to stay out of commits.
    pub(super) dependencies: Vec<PathBuf>,
    pub(super) submodules: Vec<PathBuf>,
}

impl Apart {
    /// Adds the folders that come along to the survey's roots.
    pub(super) fn new(
        policy: &Policy,
        survey: &mut Survey,
        base: PathBuf,
        dir: &Path,
    ) -> Result<Self> {
        let project = &policy.subject.project;
        let repo = Repo::at(project)?.context("--branch needs a git repository")?;
        let is_output =
            |folder: &Path| folder != project && policy.is_build_output(&folder.join("-"));
        // Bytecode is made again at once, and there is a folder of it beside every source.
        let is_outermost = |folder: &&Path| {
            folder.starts_with(project)
                && is_output(folder)
                && !folder.parent().is_some_and(is_output)
                && !folder.ends_with("__pycache__")
                && survey.repo_of(folder) == Some(&repo)
                && !survey.is_masked(folder)
        };
        let mut dependencies: Vec<_> = survey
            .folders
            .iter()
            .map(|(folder, _)| &**folder)
            .filter(is_outermost)
            .collect();
        let is_nested =
            |top: &&Path| top.starts_with(project) && *top != project && !is_output(top);
        let mut submodules: Vec<_> = survey
            .repos
            .iter()
            .map(|other| &*other.work_tree)
            .filter(is_nested)
            .collect();
        let asked = [&dependencies[..], &submodules].concat();
        let tracked = if asked.is_empty() {
            Default::default()
        } else {
            index::read(&repo, &asked)?
        };
        submodules.retain(|top| tracked.contains_key(*top));
        dependencies.retain(|folder| {
            tracked
                .range(folder.to_path_buf()..)
                .next()
                .is_none_or(|(file, _)| !file.starts_with(folder))
        });
        dependencies.sort_by_key(|folder| folder.iter().count());
        let owned = |folders: Vec<&Path>| {
            folders
                .into_iter()
                .take(MOST_FOLDERS)
                .map(Path::to_owned)
                .collect()
        };
        let apart = Self {
            base,
            delta: dir.join("delta"),
            dependencies: owned(dependencies),
            submodules: owned(submodules),
            repo,
        };
        let root = |path: &PathBuf| Root {
            path: path.clone(),
            access: Access::ReadWrite,
            is_tree: true,
        };
        survey.roots.extend(apart.mount_points().map(root));
        // The owner's other files are not in view, so a secret that they save there is no news.
        let mut folders = std::mem::take(&mut survey.folders);
        folders.retain(|(folder, _)| {
            survey
                .root_of(folder)
                .is_some_and(|(number, _)| number != 0)
        });
        survey.folders = folders;
        Ok(apart)
    }

    fn mount_points(&self) -> impl Iterator<Item = &PathBuf> {
        let git = Some(&self.repo.common_dir).filter(|git| git.starts_with(&self.repo.work_tree));
        git.into_iter()
            .chain(&self.dependencies)
            .chain(&self.submodules)
    }

    /// The layers below the masks. Makes the places for the other mounts in `layer`.
    pub(super) fn layers(&self, layer: &mut StandIns) -> Result<[PathBuf; 2]> {
        [&self.repo.work_tree]
            .into_iter()
            .chain(self.mount_points())
            .try_for_each(|folder| layer.folder(folder))?;
        dirs::create_private(&self.delta)?;
        staged::make_store(&self.repo.work_tree, &self.delta, layer)?;
        Ok([self.delta.join("upper"), self.base.clone()])
    }

    /// Gives a new base what git needs to find its folder.
    pub fn make_mount_points(&self) -> Result<()> {
        let (top, pointer) = (&self.repo.work_tree, self.repo.work_tree.join(".git"));
        if let Ok(inside) = self.repo.common_dir.strip_prefix(top) {
            fs::create_dir_all(self.base.join(inside))?;
        }
        if self.repo.git_dir != pointer {
            let line = [
                &b"gitdir: "[..],
                self.repo.git_dir.as_os_str().as_encoded_bytes(),
                b"\n",
            ]
            .concat();
            fs::write(self.base.join(".git"), line)?;
        }
        Ok(())
    }

    /// Leaves out the mounts on those of the owner's files that the checkout does not have.
    pub(super) fn fit(&self, mounts: &mut Vec<Mount>) {
        let top = &self.repo.work_tree;
        let Some(Mount::Overlay { lowers, .. }) =
            mounts.iter().find(|mount| mount.target() == top).cloned()
        else {
            return;
        };
        let is_shown = |below: &Path| {
            let is_whiteout = |found: &fs::Metadata| {
                std::os::unix::fs::FileTypeExt::is_char_device(&found.file_type())
            };
            // In the first layer that has it, or that has something other than a folder above it.
            lowers.iter().find_map(|layer| {
                let (path, found) = below
                    .ancestors()
                    .find_map(|path| Some((path, layer.join(path).symlink_metadata().ok()?)))?;
                (path == below || !found.is_dir())
                    .then(|| path == below && !is_whiteout(&found) && !found.is_symlink())
            })
        };
        mounts.retain(|mount| match mount.target().strip_prefix(top) {
            Ok(below)
                if !self
                    .mount_points()
                    .any(|root| mount.target().starts_with(root)) =>
            {
                is_shown(below) == Some(true)
            }
            _ => true,
        });
    }
}
