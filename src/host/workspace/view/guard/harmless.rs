//! The protected names that git makes in its everyday work, and that stay where they are.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::git_config::Config;
use crate::base::links::resolve;
use crate::host::git::Repo;
use crate::host::workspace::view::plan::is_operation;
use crate::policy::git_config::risky_change;

/// git runs no sample hook, and only lists the path in a worktree's `gitdir`.
pub fn by_name(path: &Path) -> bool {
    let is_sample = path.extension().is_some_and(|end| end == "sample")
        && path
            .parent()
            .is_some_and(|folder| folder.ends_with("hooks"));
    is_operation(path) || is_in_git(path) && (is_sample || path.ends_with("gitdir"))
}

pub fn judged_by_content(path: &Path) -> bool {
    is_in_git(path)
        && [".git", "config", "config.worktree", "commondir"]
            .iter()
            .any(|name| path.ends_with(name))
}

/// What `git init`, `git clone` and `git worktree add` write.
pub fn by_content(path: &Path, bytes: &[u8], repos: &[Repo]) -> bool {
    let line = bytes.trim_ascii_end();
    let is_worktree = |folder: &Path| {
        repos
            .iter()
            .any(|repo| folder.parent() == Some(&repo.common_dir.join("worktrees")))
    };
    let folder = path.parent().unwrap_or(path);
    if path.ends_with("commondir") {
        is_worktree(folder) && (bytes.is_empty() || line == b"../..")
    } else if path.ends_with(".git") {
        let target = line
            .strip_prefix(b"gitdir: ")
            .map(|target| folder.join(OsStr::from_bytes(target)));
        bytes.is_empty() || target.is_some_and(|target| is_worktree(&resolve(&target)))
    } else {
        // A worktree's config overrides the shared one, so it founds nothing.
        let old = (!path.ends_with("config")).then(Config::default);
        Config::parse(bytes).is_ok_and(|new| risky_change(old.as_ref(), &new).is_none())
    }
}

fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().ends_with(b".git"))
}
