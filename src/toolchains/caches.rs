//! Package caches: overlays on the owner's, whose additions stay with the project's state.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};

use super::Place;
use crate::dirs::{Dirs, create_private};
use crate::mounts::{Access, Mount};
use crate::policy::sections::cage::Caches;

/// A set of caches that one run holds. Two overlays must never share an upper folder, so runs at
/// the same time each take the first set that is free.
pub struct Set {
    folder: PathBuf,
    /// Without it, the set is only described.
    lock: Option<File>,
}

impl Set {
    pub fn claim(dirs: &Dirs, project: &Path) -> Result<Self> {
        for number in 0.. {
            let folder = Self::folder(dirs, project, number);
            create_private(&folder)?;
            let lock = File::open(&folder)?;
            match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
                Err(rustix::io::Errno::WOULDBLOCK) => {}
                locked => {
                    return Ok(locked.map(|()| Self {
                        folder,
                        lock: Some(lock),
                    })?);
                }
            }
        }
        unreachable!("some set is free")
    }

    /// For `--dry-run`.
    pub fn unclaimed(dirs: &Dirs, project: &Path) -> Self {
        Self {
            folder: Self::folder(dirs, project, 0),
            lock: None,
        }
    }

    fn folder(dirs: &Dirs, project: &Path, number: usize) -> PathBuf {
        dirs.project_state(project).join(format!("caches/{number}"))
    }

    pub fn mounts(&self, places: Vec<Place>, mode: Caches, home: &Path) -> Result<Vec<Mount>> {
        let wanted = places.into_iter().filter(|_| mode != Caches::Off);
        wanted
            .map(|place| self.mount(place, mode, home))
            .collect::<Result<_>>()
            .context("cannot prepare the package caches; --caches off does without")
    }

    fn mount(&self, place: Place, mode: Caches, home: &Path) -> Result<Mount> {
        let name = place
            .in_cage
            .strip_prefix(home)?
            .to_string_lossy()
            .replace('/', "_");
        let store = self.folder.join(name.trim_start_matches('.'));
        let (upper, target) = (store.join("upper"), place.in_cage);
        let lower = place
            .on_host
            .canonicalize()
            .ok()
            .filter(|lower| mode == Caches::Host && lower.is_dir() && !home.starts_with(lower));
        if self.lock.is_some() {
            create_private(&upper)?;
            if lower.is_some() {
                clear_work(&store.join("work"))?;
            }
        }
        Ok(match lower {
            Some(lower) => Mount::Overlay {
                lowers: vec![lower],
                store,
                target,
            },
            None => Mount::Bind {
                source: upper,
                target,
                access: Access::ReadWrite,
            },
        })
    }
}

/// A volatile overlay leaves a mark that refuses the next mount, since a crash may have cut its files
/// short. Package managers verify what they take from a cache, so the mark is removed.
fn clear_work(work: &Path) -> Result<()> {
    let mut folder = work.to_owned();
    for name in ["work", "incompat", "volatile"] {
        folder.push(name);
        // The kernel makes these with no permissions.
        if rustix::fs::chmod(&folder, 0o700.into()).is_err() {
            return create_private(work);
        }
    }
    Ok(fs::remove_dir_all(work.join("work/incompat"))?)
}
