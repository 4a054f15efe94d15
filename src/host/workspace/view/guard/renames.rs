//! The calls of a staged view that rename, link, or remove a folder. Nearly all proceed untouched.
//!
//! The arguments are the agent's to change at any moment, so nothing rests on them: they only
//! suggest a step that would be safe to take at any time.

use std::fs;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{CageTree, folders};
use crate::base::handles::proc_name;
use crate::cage::mounts::{Access, Mount};
use crate::host::workspace::calls::{Caller, Request, Subject};
use crate::host::workspace::view::{Kind, View};
use crate::sys::notify::{Answer, Call};

pub struct Renames {
    cage: Arc<CageTree>,
    trees: Vec<PathBuf>,
    /// The folders are those of a checkout, which the host need not have.
    is_apart: bool,
    /// The paths that have a mount, and so keep the folders above them where they are.
    fixed: Vec<PathBuf>,
    /// The folders that are mounts, such as the cage's own `node_modules`.
    bound: Vec<PathBuf>,
}

impl Renames {
    pub fn of(view: &View, cage: Arc<CageTree>) -> Option<Self> {
        let fixed = view.mounts.iter().filter_map(|mount| match mount {
            Mount::Pin { target } | Mount::File { target, .. } => Some(target.clone()),
            _ => None,
        });
        let bound = view.mounts.iter().filter_map(|mount| match mount {
            Mount::Bind {
                target,
                access: Access::ReadWrite,
                ..
            } => Some(target.clone()),
            _ => None,
        });
        let trees = view.trees.iter().map(|tree| tree.root.clone()).collect();
        (view.kind == Kind::Staged).then(|| Self {
            cage,
            trees,
            is_apart: view.apart.is_some(),
            fixed: fixed.collect(),
            bound: bound.collect(),
        })
    }

    pub fn consider(&self, call: &Call, listener: BorrowedFd) -> Answer {
        self.prepare(call, listener).unwrap_or(Answer::Proceed)
    }

    fn prepare(&self, call: &Call, listener: BorrowedFd) -> Option<Answer> {
        let caller = Caller {
            thread: call.thread,
        };
        let (old, new, flags) = match Request::of(call)? {
            Request::Rename { from, to, flags } => (from, to, flags),
            // The overlay would give the object a new inode, which stops `git clone`. Now it copies.
            Request::Link {
                from: Subject::Path(from, _),
                ..
            } => {
                let path = caller.path(from).ok()?;
                let is_object = path
                    .ancestors()
                    .nth(2)
                    .is_some_and(|folder| folder.ends_with("objects"));
                let is_hosts = is_object && self.locate(&path)?.is_file();
                return is_hosts.then_some(Answer::Fail(Errno::XDEV));
            }
            // A mount has to stay, and `rm -rf node_modules` must succeed all the same.
            Request::Remove { at, folder: true } if !self.bound.is_empty() => {
                let path = self
                    .locate(&caller.path(at).ok()?)
                    .filter(|path| self.bound.contains(path))?;
                return self.cage.is_empty_folder(&path).then_some(Answer::Value(0));
            }
            _ => return None,
        };
        let exchanged = (flags & libc::RENAME_EXCHANGE != 0).then_some(new);
        for argument in [old].into_iter().chain(exchanged) {
            // Only a folder that the host has too can be one that the overlay refuses to rename.
            let is_on_host = |path: &PathBuf| match self.is_apart {
                true => self
                    .cage
                    .open(path, OFlags::PATH | OFlags::DIRECTORY)
                    .is_ok(),
                false => path.symlink_metadata().is_ok_and(|found| found.is_dir()),
            };
            let Some(folder) = self.locate(&caller.path(argument).ok()?).filter(is_on_host) else {
                continue;
            };
            if self.fixed.iter().any(|path| path.starts_with(&folder)) {
                return Some(Answer::Fail(Errno::BUSY));
            }
            let agent = fs::metadata(format!("/proc/{}", call.thread))
                .ok()
                .filter(|_| call.is_waiting(listener))?;
            // After a failure the kernel answers EXDEV, and `mv` copies instead.
            folders::make_movable(&self.cage, &folder, (agent.uid(), agent.gid())).ok()?;
        }
        None
    }

    /// The path inside a tree that `path` names, with the links in its folder followed as the cage would.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        let (flags, confined) = (
            OFlags::PATH | OFlags::CLOEXEC,
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        );
        let open = || {
            rustix::fs::openat2(
                &self.cage.root,
                path.parent().unwrap_or(path),
                flags,
                Mode::empty(),
                confined,
            )
        };
        // A path with `..` is refused while anything on the machine is being renamed.
        let folder = std::iter::repeat_with(open)
            .take(16)
            .find(|folder| !matches!(folder, Err(Errno::AGAIN)))?
            .ok()?;
        let folder = fs::read_link(proc_name(&folder)).ok()?;
        let name = path.file_name()?;
        self.trees
            .iter()
            .any(|tree| folder.starts_with(tree))
            .then(|| folder.join(name))
    }
}
