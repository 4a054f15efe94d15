//! The cage's rename calls. Nearly all proceed untouched.
//!
//! The arguments are the agent's to change at any moment, so nothing rests on them: they only
//! suggest a step that would be safe to take at any time.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::covers::Covers;
use super::{CageTree, folders};
use crate::cage::mounts::Mount;
use crate::host::workspace::view::{Kind, View};
use crate::sys::notify::{self, Answer, Call};

pub struct Renames {
    listener: OwnedFd,
    cage: Arc<CageTree>,
    kind: Kind,
    trees: Vec<PathBuf>,
    /// The paths that have a mount, and so keep the folders above them where they are.
    fixed: Vec<PathBuf>,
}

impl Renames {
    pub fn new(view: &View, listener: OwnedFd, cage: Arc<CageTree>) -> Self {
        notify::prefer_quick_answers(listener.as_fd());
        let fixed = view.mounts.iter().filter_map(|mount| match mount {
            Mount::Pin { target, .. } | Mount::File { target, .. } => Some(target.clone()),
            _ => None,
        });
        let trees = view.trees.iter().map(|tree| tree.root.clone()).collect();
        Self {
            listener,
            cage,
            kind: view.kind,
            trees,
            fixed: fixed.collect(),
        }
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    pub fn answer(&self, covers: &Covers) {
        if let Ok(call) = notify::receive(self.listener()) {
            let answer = self.consider(&call, covers).unwrap_or(Answer::Proceed);
            call.answer(self.listener(), answer);
        }
    }

    fn consider(&self, call: &Call, covers: &Covers) -> Option<Answer> {
        let caller = Caller::of(call)?;
        let (old, new, flags) = arguments(call);
        if self.kind == Kind::Live {
            let lock = caller
                .text(old.1)
                .filter(|old| old.extension().is_some_and(|end| end == "lock"))?;
            let name = lock
                .file_stem()
                .filter(|name| name.as_bytes().starts_with(b"config"))?;
            let config = self
                .locate(&caller.path(new)?)
                .filter(|config| config.ends_with(name))?;
            let is_save = flags == 0
                && self.locate(&caller.path(old)?)? == config.with_added_extension("lock");
            return (is_save && call.is_waiting(self.listener()))
                .then(|| covers.save_config(&config));
        }
        let exchanged = (flags & libc::RENAME_EXCHANGE != 0).then_some(new);
        for argument in [old].into_iter().chain(exchanged) {
            // Only a folder that the host has too can be one that the overlay refuses to rename.
            let is_on_host =
                |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_dir());
            let Some(folder) = self.locate(&caller.path(argument)?).filter(is_on_host) else {
                continue;
            };
            if self.fixed.iter().any(|path| path.starts_with(&folder)) {
                return Some(Answer::Fail(Errno::BUSY));
            }
            let agent = fs::metadata(&caller.folder)
                .ok()
                .filter(|_| call.is_waiting(self.listener()))?;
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
        let folder = fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?;
        let name = path.file_name()?;
        self.trees
            .iter()
            .any(|tree| folder.starts_with(tree))
            .then(|| folder.join(name))
    }
}

/// A folder's descriptor, and the address of a path relative to it.
type Argument = (i32, u64);

fn arguments(call: &Call) -> (Argument, Argument, u32) {
    let [first, second, third, fourth, flags, _] = call.arguments;
    #[cfg(target_arch = "x86_64")]
    if call.number == libc::SYS_rename {
        return ((libc::AT_FDCWD, first), (libc::AT_FDCWD, second), 0);
    }
    let flags = if call.number == libc::SYS_renameat2 {
        flags as u32
    } else {
        0
    };
    ((first as i32, second), (third as i32, fourth), flags)
}

struct Caller {
    /// In /proc.
    folder: PathBuf,
    memory: File,
}

impl Caller {
    fn of(call: &Call) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{}", call.thread));
        Some(Self {
            memory: File::open(folder.join("mem")).ok()?,
            folder,
        })
    }

    fn text(&self, address: u64) -> Option<PathBuf> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let length = self.memory.read_at(&mut buffer, address).ok()?;
        Some(OsStr::from_bytes(&buffer[..memchr::memchr(0, &buffer[..length])?]).into())
    }

    fn path(&self, (folder, address): Argument) -> Option<PathBuf> {
        let path = self.text(address)?;
        let start = match folder {
            _ if path.is_absolute() => return Some(path),
            libc::AT_FDCWD => "cwd".to_owned(),
            descriptor => format!("fd/{descriptor}"),
        };
        Some(fs::read_link(self.folder.join(start)).ok()?.join(path))
    }
}
