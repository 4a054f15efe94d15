//! Where a live run keeps the protected files that appeared in it.
//!
//! `aside/<n>` is a file or a link, and the link `aside/<n>.from` holds the path that it had. The
//! latter is made first, so that a run that is killed loses nothing.

use std::fs::{self, File, Permissions};
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, FileType, OFlags};
use rustix::io::Errno;

use crate::base::dirs;
use crate::host::runs::Run;
use crate::host::workspace::view::walk::open_plain;

const VERSION: &str = "1\n";
const COUNT_LIMIT: usize = 10_000;
/// These two apply when the run's folder is on another filesystem than the project.
const COPY_LIMIT: u64 = 64 << 20;
const OPEN_LIMIT: usize = 256;

/// A protected name that appeared in a live run, and was moved out of the project.
#[derive(Clone, Debug)]
pub struct SetAside {
    pub path: PathBuf,
    /// Where it is now, inside the run's folder.
    pub kept_at: PathBuf,
}

/// What a run's guard set aside, oldest first, also after the run was killed.
pub fn set_aside(run: &Run) -> Result<Vec<SetAside>> {
    Shelf::new(&run.dir.join("view")).list()
}

pub struct Shelf {
    dir: PathBuf,
    count: usize,
    /// Files that had to be copied, and that their writer may not have finished.
    copied: Vec<(File, PathBuf)>,
}

impl Shelf {
    pub fn new(view_dir: &Path) -> Self {
        Self {
            dir: view_dir.join("aside"),
            count: 0,
            copied: Vec::new(),
        }
    }

    /// The inner error is about this file; the outer one means that nothing more can be set aside.
    pub fn take(&mut self, path: &Path) -> Result<rustix::io::Result<()>> {
        ensure!(
            self.count < COUNT_LIMIT,
            "more than the limit of {COUNT_LIMIT} protected files appeared"
        );
        if self.count == 0 {
            dirs::create_private(&self.dir)?;
            dirs::write_private(&self.dir.join("version"), VERSION.as_bytes())?;
        }
        let kept = self.dir.join(self.count.to_string());
        symlink(path, kept.with_extension("from"))?;
        let (folder, name) = path.parent().zip(path.file_name()).context("no name")?;
        let moved = open_plain(CWD, folder, OFlags::PATH)
            .and_then(|folder| self.relocate(&folder, Path::new(name), &kept));
        match moved {
            Ok(()) => self.count += 1,
            Err(_) => {
                let _ = fs::remove_file(&kept);
                fs::remove_file(kept.with_extension("from"))?;
            }
        }
        Ok(moved)
    }

    fn relocate(&mut self, folder: &OwnedFd, name: &Path, kept: &Path) -> rustix::io::Result<()> {
        let kind = FileType::from_raw_mode(
            rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
        );
        if kind.is_dir() {
            return Err(Errno::ISDIR);
        }
        match rustix::fs::renameat(folder, name, CWD, kept) {
            Err(Errno::XDEV) => {}
            moved => return moved,
        }
        let mut original = None;
        if kind.is_symlink() {
            rustix::fs::symlink(rustix::fs::readlinkat(folder, name, [])?, kept)?;
        } else if kind.is_file() {
            let file = original.insert(File::from(open_plain(folder, name, OFlags::NONBLOCK)?));
            copy(file, kept).map_err(|_| Errno::IO)?;
        }
        rustix::fs::unlinkat(folder, name, AtFlags::empty())?;
        self.copied
            .extend(original.map(|file| (file, kept.to_owned())));
        if self.copied.len() > OPEN_LIMIT {
            let (oldest, kept) = self.copied.remove(0);
            // Its first copy stays if this one is refused.
            let _ = copy(&oldest, &kept);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.copied
            .iter()
            .try_for_each(|(file, kept)| copy(file, kept))
    }

    fn list(&self) -> Result<Vec<SetAside>> {
        let Ok(version) = fs::read_to_string(self.dir.join("version")) else {
            return Ok(Vec::new());
        };
        ensure!(
            version == VERSION,
            "{} was written by another version of blindado",
            self.dir.display()
        );
        let entry = |number: usize| {
            let kept_at = self.dir.join(number.to_string());
            Some(SetAside {
                path: kept_at.with_extension("from").read_link().ok()?,
                kept_at,
            })
        };
        Ok((0..)
            .map_while(entry)
            .filter(|entry| entry.kept_at.symlink_metadata().is_ok())
            .collect())
    }
}

fn copy(mut file: &File, kept: &Path) -> Result<()> {
    let status = file.metadata()?;
    ensure!(
        status.is_file() && status.len() <= COPY_LIMIT,
        "a protected file is too large to be set aside"
    );
    file.rewind()?;
    let mut copy = File::create(kept)?;
    std::io::copy(&mut file.take(COPY_LIMIT), &mut copy)?;
    Ok(copy.set_permissions(Permissions::from_mode(
        status.permissions().mode() & 0o777 | 0o600,
    ))?)
}
