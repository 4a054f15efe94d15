//! Which git folder a path of a live view is in.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Names;
use crate::host::git::roles::Role;

#[derive(Clone)]
pub struct GitFile {
    pub folder: PathBuf,
    pub inner: PathBuf,
    pub role: Role,
}

impl Names {
    pub fn is_projects_git_folder(&self, folder: &Path) -> bool {
        let project = &self.policy.subject.project;
        (self.survey.repos.iter())
            .any(|repo| repo.work_tree == *project && repo.common_dir == folder)
    }

    /// A repository in build output is files like any other. So is a bare one whose name does not end
    /// in `.git`, until the run ends.
    pub fn git_file(&self, path: &Path) -> Option<GitFile> {
        let project = &self.policy.subject.project;
        // The project may be a worktree that lies in its own bare repository.
        let holds = |folder: &&Path| {
            path.starts_with(folder) && !(project.starts_with(folder) && path.starts_with(project))
        };
        let is_named = memchr::memmem::find(path.as_os_str().as_bytes(), b".git/").is_some();
        let known = self.survey.repos.iter().map(|repo| &*repo.common_dir);
        let known = known
            .filter(|folder| is_named || !folder.ends_with(".git"))
            .filter(holds);
        let is_git = |folder: &&Path| {
            folder.ends_with(".git")
                || folder.as_os_str().as_bytes().ends_with(b".git") && is_repository(folder)
        };
        let named = path
            .ancestors()
            .skip(1)
            .take_while(|_| is_named)
            .filter(holds)
            .find(is_git);
        let mut folder = known
            .chain(named)
            .max_by_key(|folder| folder.as_os_str().len())?;
        while let Some(module) = module_in(folder, path) {
            folder = module;
        }
        let inner = path
            .strip_prefix(folder)
            .ok()
            .filter(|inner| !inner.as_os_str().is_empty())?;
        (!self.is_build_output(path)).then(|| GitFile {
            folder: folder.to_owned(),
            inner: inner.to_owned(),
            role: Role::of(inner),
        })
    }
}

fn is_repository(folder: &Path) -> bool {
    folder.join("HEAD").exists() && folder.join("objects").exists()
}

/// The git folder of the submodule that holds `path`. Its name may have slashes, and while it is being
/// made, only the names in it tell where it starts.
fn module_in<'a>(folder: &Path, path: &'a Path) -> Option<&'a Path> {
    let modules = folder.join("modules");
    let mut above: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(|above| above.starts_with(&modules) && *above != modules)
        .collect();
    above.reverse();
    let is_listed = |above: &&&Path| {
        path.strip_prefix(above)
            .is_ok_and(|inner| Role::of(inner) != Role::Control)
    };
    above
        .iter()
        .find(|above| is_repository(above))
        .or_else(|| above.iter().find(is_listed))
        .copied()
}
