//! The protected names that git makes in its everyday work, and that need no yes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::git_config::Config;
use crate::base::links::{on_host, resolve};
use crate::host::git::Repo;
use crate::host::git::roles::Role;
use crate::policy::git_config::risky_change;

/// git runs no sample hook, and only lists the path in a worktree's `gitdir`.
pub fn by_name(path: &Path) -> bool {
    let is_sample = path.extension().is_some_and(|end| end == "sample")
        && path
            .parent()
            .is_some_and(|folder| folder.ends_with("hooks"));
    let is_text = |name: &str| {
        let steps = path.parent().filter(|folder| folder.ends_with(name));
        steps
            .and(path.file_name())
            .is_some_and(|file| Role::of(&Path::new(name).join(file)) == Role::Text)
    };
    // A branch may well be called `config`, or `hooks/x`.
    let is_lock =
        path.extension().is_some_and(|end| end == "lock") && path.iter().any(|name| name == "refs");
    is_in_git(path)
        && (is_sample
            || is_lock
            || is_text("rebase-merge")
            || is_text("sequencer")
            || path.ends_with("gitdir")
                && path
                    .ancestors()
                    .nth(2)
                    .is_some_and(|above| above.ends_with("worktrees")))
}

/// Even an empty `commondir` in a main git folder stops git on the host, and git never writes one.
pub fn has_no_placeholder(path: &Path) -> bool {
    path.ends_with(".git/commondir")
}

pub fn placeholder(path: &Path) -> &'static [u8] {
    if is_in_git(path) && path.ends_with("commondir") {
        b"../..\n"
    } else {
        b""
    }
}

pub fn judged_by_content(path: &Path) -> bool {
    is_in_git(path)
        && [".git", "config", "config.worktree", "commondir"]
            .iter()
            .any(|name| path.ends_with(name))
}

/// What `git init`, `git clone` and `git worktree add` write, and settings such as a branch's upstream.
pub fn by_content(
    path: &Path,
    old: Option<&[u8]>,
    bytes: &[u8],
    repos: &[Repo],
    is_new: &dyn Fn(&str) -> bool,
) -> bool {
    let line = bytes.trim_ascii_end();
    let is_worktree = |folder: &Path| {
        repos
            .iter()
            .any(|repo| folder.parent() == Some(&repo.common_dir.join("worktrees")))
    };
    let folder = path.parent().unwrap_or(path);
    if path.ends_with("commondir") {
        is_worktree(folder) && line == b"../.."
    } else if path.ends_with(".git") {
        let target = line
            .strip_prefix(b"gitdir: ")
            .map(|target| Path::new(OsStr::from_bytes(target)));
        bytes.is_empty()
            || target.is_some_and(|target| {
                is_direct(folder, target) && is_worktree(&resolve(&folder.join(target)))
            })
    } else {
        // A worktree's config overrides the shared one, so it founds nothing.
        let Ok(old) = old.map(Config::parse).transpose() else {
            return false;
        };
        let old = old.or_else(|| (!path.ends_with("config")).then(Config::default));
        Config::parse(bytes).is_ok_and(|new| risky_change(old.as_ref(), &new, is_new).is_none())
    }
}

/// Whether no link is on the way, which the agent could point elsewhere later. The way down has to be
/// one plain run of names, and `..` may only climb the pointer's own folders.
fn is_direct(folder: &Path, target: &Path) -> bool {
    let mut down = target.iter().skip_while(|name| *name == "..");
    !down.any(|name| name == "..") && on_host(&folder.join(target)).links.is_empty()
}

pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().ends_with(b".git"))
}
