//! The paths that the agent could not write at any moment of a live run. What changed there is the
//! owner's work, such as an editor saving its settings.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, OFlags, StatxAttributes, StatxFlags, statx};

use super::CageTree;
use crate::host::workspace::view::plan::Cover;
use crate::host::workspace::view::walk::open_plain;
use crate::host::workspace::view::{Kind, View};

const ITSELF: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// An inode's number, which is soon used again, and its time of birth.
type Identity = (u64, i64, u32);

#[derive(Default)]
pub struct Sealed(Vec<(PathBuf, Identity)>);

impl Sealed {
    /// Notes what is under each read-only mount, before the command starts.
    pub fn of(view: &View, cage: &CageTree) -> Self {
        let covers = view.covers.iter().filter(|(path, cover)| {
            // The guard writes a git config for the agent.
            let is_config = path.ends_with("config") || path.ends_with("config.worktree");
            view.kind == Kind::Live && **cover == Cover::ReadOnly && !is_config
        });
        let mounted = covers.filter_map(|(path, _)| {
            let (identity, is_mount) = identify(cage.open(path, ITSELF).ok()?)?;
            is_mount.then(|| (path.clone(), identity))
        });
        Self(mounted.collect())
    }

    /// Those that the host has not replaced, and that so have kept their mount.
    pub fn intact(&self) -> Vec<PathBuf> {
        let now = |path: &PathBuf| Some(identify(open_plain(CWD, path, ITSELF).ok()?)?.0);
        let same = self
            .0
            .iter()
            .filter(|(path, then)| now(path) == Some(*then));
        same.map(|(path, _)| path.clone()).collect()
    }
}

/// Also says whether it is a mount. None where the file system keeps no time of birth.
fn identify(file: OwnedFd) -> Option<(Identity, bool)> {
    let wanted = StatxFlags::INO | StatxFlags::BTIME;
    let status = statx(file, "", AtFlags::EMPTY_PATH, wanted).ok()?;
    let born = status.stx_btime;
    StatxFlags::from_bits_retain(status.stx_mask)
        .contains(wanted)
        .then_some((
            (status.stx_ino, born.tv_sec, born.tv_nsec),
            status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        ))
}
