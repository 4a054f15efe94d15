//! The cage's /etc: entries of its own over the host's, which stay read-only.
//!
//! A bind of the host's /etc with mounts on top would not do: the kernel drops such a mount when the
//! host replaces the file, and no new name could be added. So an overlay joins the two. An overlay
//! cannot show the mounts that a container has in /etc, so there the cage gets a symlink for each
//! of the host's entries.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use libc::MOUNT_ATTR_RDONLY;
use rustix::fs::{FileType, fstat, symlinkat};

use super::sources::{Sources, clone_tree, filesystem};
use super::{INERT, Tree};
use crate::cage::mounts::Mount;
use crate::sys::confine::set_mount_attributes;

pub const ETC: &str = "/etc";
/// Where the host's /etc is mounted when there is no overlay. It is as deep as /etc, so that relative
/// symlinks in it still lead to the same place.
const HOST: &str = "/.etc";
/// This folder is bound over the overlay, which may keep showing a symlink that the host has
/// replaced. Its symlinks must stay in step with the packages in /usr.
const FOLLOWED: &str = "alternatives";

/// What the steps so far have made of /etc.
#[derive(Default)]
pub struct Etc {
    /// The entries that take the host's place, or that the host lacks.
    own: BTreeSet<OsString>,
    /// Those of `own` that are folders, or that have mounts in or on them.
    deep: BTreeSet<OsString>,
    /// The steps that apply inside an entry of the host's.
    deferred: Vec<Mount>,
    /// Whether an overlay would expose a file that a mount in the host's /etc covers.
    would_uncover: bool,
}

impl Etc {
    /// Call it once mount propagation from the host is off, so that its mounts cannot change.
    pub fn new(is_dedicated: bool) -> Result<Self> {
        Ok(Self {
            // The kernel refuses such an overlay to all but root.
            would_uncover: is_dedicated && has_mounts()?,
            ..Self::default()
        })
    }

    /// Keeps a step that has to wait for the host's entries, and says whether it did.
    pub fn defers(&mut self, step: &Mount) -> bool {
        let Some(name) = entry_of(step.target()) else {
            return false;
        };
        let entry = Path::new(ETC).join(name);
        let is_whole = step.target() == entry;
        // A symlink or a pin never replaces an entry of the host's.
        let replaces = is_whole && !matches!(step, Mount::Symlink { .. } | Mount::Pin { .. });
        let is_known = self.own.contains(name);
        if !is_known && !replaces && entry.symlink_metadata().is_ok() {
            self.deferred.push(step.clone());
            return true;
        }
        self.deferred
            .retain(|earlier| !earlier.target().starts_with(&entry));
        if is_known || !is_whole || !matches!(step, Mount::File { .. } | Mount::Symlink { .. }) {
            self.deep.insert(name.to_owned());
        }
        self.own.insert(name.to_owned());
        false
    }
}

fn entry_of(target: &Path) -> Option<&OsStr> {
    target.strip_prefix(ETC).ok()?.iter().next()
}

impl Tree {
    /// Adds the host's entries, once the cage's own are known.
    pub(super) fn finish_etc(&mut self) -> Result<()> {
        let Some(etc) = self.etc.take() else {
            return Ok(());
        };
        let shown_at = match self.overlay_etc(&etc)? {
            true => ETC,
            false => self.link_etc(&etc).map(|()| HOST)?,
        };
        for step in &etc.deferred {
            let target = Path::new(shown_at).join(step.target().strip_prefix(ETC)?);
            self.apply_at(step, &target)
                .with_context(|| format!("cannot set up the cage ({step})"))?;
        }
        Ok(())
    }

    /// False if /etc allows no overlay.
    fn overlay_etc(&mut self, etc: &Etc) -> Result<bool> {
        if etc.would_uncover {
            return Ok(false);
        }
        let layers = [("lowerdir", "root/etc:/etc"), ("userxattr", "")];
        let Ok(overlay) = filesystem("overlay", &layers, INERT | MOUNT_ATTR_RDONLY) else {
            return Ok(false);
        };
        // The overlay would merge these with the host's, and leave out their mounts.
        let mut kept = Vec::new();
        for entry in etc.deep.iter().map(|name| Path::new(ETC).join(name)) {
            kept.push((self.copy_of(&entry)?, entry));
        }
        let followed = Path::new(ETC).join(FOLLOWED);
        let is_folder = followed
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir());
        if is_folder && !etc.own.contains(OsStr::new(FOLLOWED)) {
            kept.push((
                Sources::system(&followed, INERT | MOUNT_ATTR_RDONLY)?,
                followed,
            ));
        }
        self.targets.attach(overlay, Path::new(ETC))?;
        for (tree, entry) in kept {
            self.targets.attach(tree, &entry)?;
        }
        Ok(true)
    }

    fn link_etc(&mut self, etc: &Etc) -> Result<()> {
        let host = Sources::system(Path::new(ETC), INERT | MOUNT_ATTR_RDONLY)?;
        self.targets.attach(host, Path::new(HOST))?;
        let folder = self.targets.own_folder(Path::new(ETC))?;
        for entry in std::fs::read_dir(ETC)? {
            let name = entry?.file_name();
            let behind = Path::new(HOST).join(&name);
            match etc.own.contains(&name) {
                true => self.cover(behind, &Path::new(ETC).join(name))?,
                false => symlinkat(behind, &folder, &name)?,
            }
        }
        Ok(())
    }

    /// Hides an entry of the host's behind the one that takes its place, or else empties it.
    fn cover(&mut self, target: PathBuf, own: &Path) -> Result<()> {
        let kind = |path| {
            anyhow::Ok(FileType::from_raw_mode(
                fstat(self.targets.open(path)?)?.st_mode,
            ))
        };
        let step = match kind(&target)? {
            same @ (FileType::Directory | FileType::RegularFile) if same == kind(own)? => {
                return self.targets.attach(self.copy_of(own)?, &target);
            }
            FileType::Directory => Mount::Hide { target },
            FileType::RegularFile => Mount::File {
                target,
                contents: Vec::new(),
            },
            _ => return Ok(()),
        };
        self.apply_at(&step, step.target())
    }

    /// An entry of the cage's own, with its mounts, to be attached elsewhere.
    fn copy_of(&self, entry: &Path) -> Result<OwnedFd> {
        let tree = clone_tree(self.targets.open(entry)?, "", true)?;
        if self.targets.is_in_root(&tree)? {
            set_mount_attributes(tree.as_fd(), MOUNT_ATTR_RDONLY, None, false)?;
        }
        Ok(tree)
    }
}

/// Whether anything is mounted inside the host's /etc.
fn has_mounts() -> Result<bool> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let mut points = (table.split(|&byte| byte == b'\n'))
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(points.any(|point| point.starts_with(b"/etc/")))
}
