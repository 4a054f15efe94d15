//! What stands at one path at one moment.

use std::ffi::OsString;

use rustix::fs::{Stat, Timespec};
use serde::{Deserialize, Serialize};

use crate::host::git::refs::Pointer;

/// Names a file's content in the [`Store`](super::store::Store).
pub type Digest = [u8; 32];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(i64, u32);

impl Time {
    pub fn now() -> Self {
        Self::of(rustix::time::ClockId::Realtime)
    }

    /// No file that changes from now on gets an earlier time than this.
    pub fn of_files() -> Self {
        Self::of(rustix::time::ClockId::RealtimeCoarse)
    }

    fn of(clock: rustix::time::ClockId) -> Self {
        let now = rustix::time::clock_gettime(clock);
        Self(now.tv_sec, now.tv_nsec as u32)
    }

    /// Whether this time of a file is surely earlier. Some file systems round to two seconds.
    pub fn is_well_before(self, moment: Self) -> bool {
        match self {
            Self(seconds, 0) => seconds.saturating_add(2) < moment.0,
            _ => self < moment,
        }
    }

    pub fn plus_nanoseconds(self, more: u32) -> Self {
        let all = u64::from(self.1) + u64::from(more);
        Self(
            self.0 + (all / 1_000_000_000) as i64,
            (all % 1_000_000_000) as u32,
        )
    }

    pub fn parts(self) -> (i64, u32) {
        (self.0, self.1)
    }

    pub fn system_time(self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH + std::time::Duration::new(self.0.max(0) as u64, self.1)
    }

    pub fn timespec(self) -> Timespec {
        Timespec {
            tv_sec: self.0,
            tv_nsec: self.1.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Body {
    Folder,
    /// Without a digest, the store has no copy.
    File {
        size: u64,
        digest: Option<Digest>,
    },
    Link(OsString),
    /// A pipe, a socket or a device.
    Special {
        format: u32,
        device: u64,
    },
    /// No file, but the value of a git ref.
    Ref(Box<Pointer>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub body: Body,
    /// The permission bits.
    pub mode: u32,
    pub owner: (u32, u32),
    pub mtime: Time,
    pub ctime: Time,
    pub inode: u64,
    pub hard_linked: bool,
    /// The room that it takes on the disk.
    pub bytes: u64,
}

impl Node {
    pub fn new(stat: &Stat, body: Body) -> Self {
        Self {
            hard_linked: body != Body::Folder && stat.st_nlink > 1,
            body,
            mode: stat.st_mode & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
            mtime: Time(stat.st_mtime, stat.st_mtime_nsec as u32),
            ctime: Time(stat.st_ctime, stat.st_ctime_nsec as u32),
            inode: stat.st_ino,
            bytes: (stat.st_blocks as u64 * 512).min(stat.st_size as u64),
        }
    }

    /// Stashes are made in the order of their `time`.
    pub fn of_ref(pointer: Pointer, time: Time) -> Self {
        Self {
            body: Body::Ref(pointer.into()),
            mode: 0o644,
            owner: (0, 0),
            mtime: time,
            ctime: time,
            inode: 0,
            hard_linked: false,
            bytes: 0,
        }
    }

    pub fn pointer(&self) -> Option<Pointer> {
        match &self.body {
            Body::Ref(pointer) => Some((**pointer).clone()),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.body == Body::Folder
    }

    pub fn is_file(&self) -> bool {
        matches!(self.body, Body::File { .. })
    }

    /// What a link says.
    pub fn link(&self) -> Option<std::path::PathBuf> {
        match &self.body {
            Body::Link(to) => Some(to.into()),
            _ => None,
        }
    }

    pub fn is_socket(&self) -> bool {
        matches!(
            self.body,
            Body::Special {
                format: libc::S_IFSOCK,
                ..
            }
        )
    }

    pub fn size(&self) -> u64 {
        match self.body {
            Body::File { size, .. } => size,
            _ => 0,
        }
    }

    pub fn digest(&self) -> Option<&Digest> {
        match &self.body {
            Body::File { digest, .. } => digest.as_ref(),
            _ => None,
        }
    }

    /// A file of which the store has no copy.
    pub fn is_unsaved(&self) -> bool {
        matches!(self.body, Body::File { digest: None, .. })
    }

    /// Whether nothing touched the inode between the two looks. No program can set a ctime.
    pub fn is_untouched(&self, earlier: &Self) -> bool {
        let stamp = |node: &Self| (node.inode, node.ctime, node.mtime, node.size());
        stamp(self) == stamp(earlier)
    }

    pub fn same_content(&self, other: &Self) -> bool {
        if self.is_unsaved() || other.is_unsaved() {
            return self.is_untouched(other);
        }
        self.body == other.body
    }

    /// Equal in all that a change can carry. Only the times of files count.
    pub fn same(&self, other: &Self) -> bool {
        self.same_content(other)
            && self.mode == other.mode
            && (!self.is_file() || self.mtime == other.mtime)
    }
}
