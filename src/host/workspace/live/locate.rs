//! From a call's path to a place in a brokered folder, resolved as the cage would resolve it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

use super::Broker;
use crate::base::links;
use crate::host::workspace::calls::{Caller, Named};
use crate::host::workspace::view::{CageTree, Names, open_plain};

pub struct Locator {
    cage: Arc<CageTree>,
    twin: OwnedFd,
    names: Arc<Names>,
    /// The id of each brokered root's mount in the cage.
    mounts: HashMap<PathBuf, u64>,
}

/// A name in a brokered folder. It need not exist.
pub struct Place {
    /// It has no link and no dots, and is the same in the cage and on the host.
    pub path: PathBuf,
    /// Its folder, in the twin.
    pub folder: OwnedFd,
    /// What the agent sees there.
    pub seen: Option<Seen>,
    /// A mask or a draft is mounted on it.
    pub covered: bool,
    /// The path was given with a slash at its end, and so means a folder.
    pub slash: bool,
}

#[derive(Clone, Copy)]
pub struct Seen {
    pub mode: u32,
    pub links: u32,
    pub inode: u64,
    pub size: u64,
}

pub enum Found {
    Inside(Place),
    /// Where the path leads in the cage, or why that is not known.
    Outside(Result<PathBuf>),
}

impl Place {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn kind(&self) -> Option<FileType> {
        self.seen.map(|seen| FileType::from_raw_mode(seen.mode))
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    /// How many names the file has.
    pub fn links(&self) -> u32 {
        self.seen.map_or(1, |seen| seen.links)
    }

    pub fn paths(&self) -> &[PathBuf] {
        std::slice::from_ref(&self.path)
    }
}

impl Locator {
    pub fn new(cage: Arc<CageTree>, twin: OwnedFd, names: Arc<Names>) -> anyhow::Result<Self> {
        let mut locator = Self {
            cage,
            twin,
            names,
            mounts: HashMap::new(),
        };
        for root in locator.names.brokered() {
            let mount = locator.see(root)?.stx_mnt_id;
            locator.mounts.insert(root.to_owned(), mount);
        }
        Ok(locator)
    }

    pub fn twin(&self) -> BorrowedFd<'_> {
        self.twin.as_fd()
    }

    pub fn twin_folder(&self, path: &Path) -> Result<OwnedFd> {
        open_plain(&self.twin, below(path), OFlags::PATH)
    }

    fn see(&self, path: &Path) -> Result<Statx> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        fs::statx(
            &self.cage.root,
            below(path),
            AtFlags::SYMLINK_NOFOLLOW,
            wanted,
        )
    }

    /// For a path without dots. `ELOOP` says that there is a link to follow first.
    pub fn place(&self, path: PathBuf, follow: bool) -> Result<Found> {
        let root = self
            .names
            .brokered_root(&path)
            .filter(|_| !self.names.is_cages_own(&path));
        let Some((root, parent)) = root.zip(path.parent()) else {
            let last = if follow {
                OFlags::empty()
            } else {
                OFlags::NOFOLLOW
            };
            return match self.cage.open(&path, OFlags::PATH | last) {
                Err(Errno::LOOP) => Err(Errno::LOOP),
                _ => Ok(Found::Outside(Ok(path))),
            };
        };
        let folder = self.twin_folder(parent)?;
        let seen = match self.see(&path) {
            Err(Errno::NOENT) => None,
            seen => Some(seen?),
        };
        let mut place = Place {
            path,
            folder,
            seen: seen.map(|seen| Seen {
                mode: seen.stx_mode.into(),
                links: seen.stx_nlink,
                inode: seen.stx_ino,
                size: seen.stx_size,
            }),
            covered: false,
            slash: false,
        };
        if follow && place.kind() == Some(FileType::Symlink) {
            return Err(Errno::LOOP);
        }
        let is_own = |seen: &Statx| self.mounts.get(root) == Some(&seen.stx_mnt_id);
        if seen.as_ref().is_some_and(is_own) {
            return Ok(Found::Inside(place));
        }
        // The host's own mounts are in the twin too. Masks and drafts are not.
        let is_in_twin = |seen: &Statx, name: &OsStr| {
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
            let id = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor, file.stx_ino);
            fs::statx(&place.folder, name, flags, StatxFlags::INO)
                .is_ok_and(|twin| id(&twin) == id(seen))
        };
        let above = self.see(place.path.parent().unwrap_or(root))?;
        if place.path != root && !is_own(&above) && !is_in_twin(&above, OsStr::new("")) {
            return Ok(Found::Outside(Ok(place.path)));
        }
        place.covered = seen.is_some_and(|seen| !is_in_twin(&seen, place.name()));
        Ok(Found::Inside(place))
    }

    /// Whether the kernel finds each folder that a `..` leaves.
    fn check_dots(&self, path: &Path) -> Result<()> {
        let Some(dots) = path.ancestors().find(|above| above.ends_with("..")) else {
            return Ok(());
        };
        let (flags, rules) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
        match fs::openat2(&self.cage.root, dots, flags, Mode::empty(), rules) {
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) if !path.starts_with("/proc") => Err(error),
            _ => Ok(()),
        }
    }
}

impl Broker {
    pub(super) fn locate(&self, caller: Caller, named: Named, follow: bool) -> Result<Found> {
        match caller.path(named) {
            Ok(path) => self.locate_path(caller, &path, follow),
            Err(error) => Ok(Found::Outside(Err(error))),
        }
    }

    /// For a call that makes, removes or renames the last name. The kernel refuses dots there.
    pub(super) fn locate_entry(&self, caller: Caller, named: Named) -> Result<Option<Place>> {
        let Ok(path) = caller.path(named) else {
            return Ok(None);
        };
        let mut names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
        if matches!(names.find(|name| !name.is_empty()), Some(b"." | b"..")) {
            return Ok(None);
        }
        let (slash, plain) = (has_slash(&path), PathBuf::from_iter(path.components()));
        Ok(match self.locate_path(caller, &plain, false)? {
            Found::Inside(place) => Some(Place { slash, ..place }),
            Found::Outside(_) => None,
        })
    }

    pub(super) fn locate_path(&self, caller: Caller, path: &Path, follow: bool) -> Result<Found> {
        let slash = has_slash(path);
        let follow = follow || slash || path.ends_with("..");
        let place = |path| self.identity.act(|| self.locator.place(path, follow));
        let mut found = match path.components().any(|part| part == Component::ParentDir) {
            true => Err(Errno::LOOP),
            false => place(path.components().collect()),
        };
        if matches!(found, Err(Errno::LOOP)) {
            found = match self.trace(caller, path, follow) {
                Ok(end) => place(end),
                Err(error) => Ok(Found::Outside(Err(error))),
            };
        }
        if let Ok(Found::Inside(place)) = &mut found {
            place.slash = slash;
        }
        found
    }

    /// Follows the links one by one. Those in /proc are the caller's, not the supervisor's.
    fn trace(&self, caller: Caller, path: &Path, follow: bool) -> Result<PathBuf> {
        self.locator.check_dots(path)?;
        let mut failure = None;
        let read_link = |step: &Path| match own_link(caller, step) {
            Some(to) => to
                .map(|to| self.drafts.path_of(to))
                .map_err(|error| failure = Some(error))
                .ok(),
            None => {
                let to = self
                    .identity
                    .act(|| fs::readlinkat(&self.cage.root, below(step), Vec::new()));
                Some(std::ffi::OsString::from_vec(to.ok()?.into_bytes()).into())
            }
        };
        let (way, last) = match path.parent().zip(path.file_name()).filter(|_| !follow) {
            Some((folder, name)) => (folder, Some(name)),
            None => (path, None),
        };
        let mut end = links::trace(way, read_link).ok_or(Errno::LOOP)?.end;
        end.extend(last);
        failure.map_or(Ok(end), Err)
    }

    /// The place of a path that is known to be plain and brokered.
    pub(super) fn place_of(&self, path: PathBuf) -> Result<Place> {
        match self.identity.act(|| self.locator.place(path, false))? {
            Found::Inside(place) => Ok(place),
            Found::Outside(_) => Err(Errno::BUSY),
        }
    }
}

/// The descriptor that a path like /proc/self/fd/3 stands for.
pub fn descriptor_in(path: &Path) -> Option<i32> {
    let folders = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
    let number = folders
        .iter()
        .find_map(|folder| path.strip_prefix(folder).ok())?;
    number.to_str()?.parse().ok()
}

fn own_link(caller: Caller, step: &Path) -> Option<Result<PathBuf>> {
    match step.to_str()? {
        "/proc/self/cwd" | "/proc/thread-self/cwd" => Some(caller.name_of(libc::AT_FDCWD)),
        "/proc/self/root" | "/proc/thread-self/root" => Some(Ok("/".into())),
        _ => Some(caller.name_of(descriptor_in(step)?)),
    }
}

fn has_slash(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

fn below(path: &Path) -> &Path {
    let below = path.strip_prefix("/").unwrap_or(path);
    if below.as_os_str().is_empty() {
        Path::new(".")
    } else {
        below
    }
}
