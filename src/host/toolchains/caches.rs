//! Package caches: overlays on the owner's, whose additions stay with the project's state.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::path::entries;
use crate::base::dirs::{Dirs, create_private, try_lock, unlock_overlay_work};
use crate::base::erase::erase;
use crate::cage::mounts::{Access, Mount};
use crate::policy::Policy;
use crate::policy::sections::cage::Caches;

pub struct Cache {
    /// Its folder in a set.
    pub(super) name: String,
    /// The owner's own, by its real path.
    pub(super) owners: Option<PathBuf>,
    pub(super) target: PathBuf,
}

/// An overlay cannot write to what has another user or group, as a cache made under sudo has. For
/// root, the mount maps the owner.
pub(super) fn can_lie_under(cache: &Path) -> bool {
    let own = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    (cache.metadata())
        .is_ok_and(|found| found.is_dir() && (own.0 == 0 || own == (found.uid(), found.gid())))
}

/// A set of caches that one run holds. Two overlays must never share an upper folder, so runs at
/// the same time each take the first set that is free.
pub struct Set {
    folder: PathBuf,
    /// For a run that must leave nothing to later ones: the lasting set that it starts from.
    passing_over: Option<PathBuf>,
    /// Without it, the set is only described.
    lock: Option<File>,
}

impl Set {
    pub fn claim(dirs: &Dirs, policy: &Policy) -> Result<Self> {
        for number in 0.. {
            let mut set = Self::numbered(dirs, policy, number);
            set.lock = try_lock(&set.folder)?;
            if set.lock.is_some() {
                set.forget().context("cannot empty the package caches")?;
                return Ok(set);
            }
        }
        unreachable!("some set is free")
    }

    /// For `--dry-run`.
    pub fn unclaimed(dirs: &Dirs, policy: &Policy) -> Self {
        Self::numbered(dirs, policy, 0)
    }

    fn numbered(dirs: &Dirs, policy: &Policy, number: usize) -> Self {
        let sets = dirs.project_state(&policy.subject.project).join("caches");
        // A reader must not plant code for a run with more rights. Nor may a secret's copy reach a
        // later run, where reading it would not close egress.
        let passes = !policy.project_writable() || !policy.allowed_secrets.is_empty();
        Self {
            folder: sets.join(format!("{}{number}", if passes { "passing-" } else { "" })),
            passing_over: passes.then(|| sets.join("0")),
            lock: None,
        }
    }

    fn forget(&self) -> std::io::Result<()> {
        if self.passing_over.is_some() && self.lock.is_some() {
            entries(&self.folder).try_for_each(|store| erase(&store.path()))?;
        }
        Ok(())
    }

    pub fn mounts(&self, caches: Vec<Cache>, mode: Caches) -> Result<Vec<Mount>> {
        let can_overlay = crate::cage::upper::can_hold(&self.folder);
        let wanted = caches.into_iter().filter(|_| mode != Caches::Off);
        let mount = |cache: Cache| {
            let lasting = (self.passing_over.iter())
                .map(|set| set.join(&cache.name).join("upper"))
                .filter(|upper| upper.exists());
            let owners = cache.owners.filter(|_| mode == Caches::Host);
            let lowers = lasting.chain(owners).filter(|_| can_overlay).collect();
            self.mount(&cache.name, lowers, cache.target)
        };
        wanted
            .map(mount)
            .collect::<Result<_>>()
            .context("cannot prepare the package caches; --caches off does without")
    }

    fn mount(&self, name: &str, lowers: Vec<PathBuf>, target: PathBuf) -> Result<Mount> {
        let store = self.folder.join(name);
        let upper = store.join("upper");
        if self.lock.is_some() {
            create_private(&upper)?;
            if !lowers.is_empty() {
                clear_work(&store.join("work"))?;
            }
        }
        Ok(match lowers.is_empty() {
            true => Mount::Bind {
                source: upper,
                target,
                access: Access::ReadWrite,
            },
            false => Mount::Overlay {
                lowers,
                store,
                target,
            },
        })
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        // The next run that takes the set tries again, and does not start if that fails.
        let _ = self.forget();
        for store in entries(&self.folder).filter(|_| self.lock.is_some()) {
            unlock_overlay_work(&store.path().join("work"));
        }
    }
}

/// A volatile overlay leaves a mark that refuses the next mount, since a crash may have cut its files
/// short. Package managers verify what they take from a cache, so the mark is removed.
fn clear_work(work: &Path) -> Result<()> {
    unlock_overlay_work(work);
    match fs::remove_dir_all(work.join("work/incompat")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => create_private(work),
        removed => Ok(removed?),
    }
}
