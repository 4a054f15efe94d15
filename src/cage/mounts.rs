//! The steps that build a cage's file tree, as data. They are carried out in order.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::text::printable_path;
use crate::base::{os_path, os_paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    ReadWrite,
    /// Read-only for the kernel. The supervisor makes the agent's changes, through a writable twin
    /// of the mount that the cage cannot reach.
    Brokered,
}

/// One step. A `target` is a path in the cage, and is never reached through a link. A missing one
/// is created in the cage's own memory only, never in a folder of the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    /// A host file or folder that the agent sees as any other user of the machine would.
    System {
        #[serde(with = "os_path")]
        source: PathBuf,
        #[serde(with = "os_path")]
        target: PathBuf,
    },
    /// A host file or folder of the owner's. When root starts the cage, the agent stands in for the
    /// user who owns `source`, and what it creates there belongs to that user.
    Bind {
        #[serde(with = "os_path")]
        source: PathBuf,
        #[serde(with = "os_path")]
        target: PathBuf,
        access: Access,
    },
    /// Binds what the cage already has at `target` onto itself, so that it cannot be changed,
    /// renamed or removed.
    Pin {
        #[serde(with = "os_path")]
        target: PathBuf,
    },
    /// An overlay (`userxattr`, `volatile`) of host folders, owned as for `Bind`. The first lower
    /// layer is on top. `store` holds the folders `upper` and `work`.
    Overlay {
        #[serde(with = "os_paths")]
        lowers: Vec<PathBuf>,
        #[serde(with = "os_path")]
        store: PathBuf,
        #[serde(with = "os_path")]
        target: PathBuf,
    },
    /// An empty writable folder in memory.
    Scratch {
        #[serde(with = "os_path")]
        target: PathBuf,
    },
    /// An empty read-only folder, in place of what is there.
    Hide {
        #[serde(with = "os_path")]
        target: PathBuf,
    },
    /// A file with this content: read-only in place of what is there, or a plain one at a free name.
    File {
        #[serde(with = "os_path")]
        target: PathBuf,
        contents: Vec<u8>,
    },
    Symlink {
        #[serde(with = "os_path")]
        target: PathBuf,
        #[serde(with = "os_path")]
        to: PathBuf,
    },
    /// A host device node.
    Device {
        #[serde(with = "os_path")]
        path: PathBuf,
    },
    /// The cage's own /proc.
    Proc,
    /// The cage's own /dev/pts.
    Terminals,
    /// The host's /etc, read-only. Later steps can add and replace entries, and the host cannot undo
    /// that by saving a file.
    Etc,
}

impl Mount {
    pub fn target(&self) -> &Path {
        match self {
            Self::System { target, .. }
            | Self::Bind { target, .. }
            | Self::Pin { target, .. }
            | Self::Overlay { target, .. }
            | Self::Scratch { target }
            | Self::Hide { target }
            | Self::File { target, .. }
            | Self::Symlink { target, .. }
            | Self::Device { path: target } => target,
            Self::Proc => Path::new("/proc"),
            Self::Terminals => Path::new("/dev/pts"),
            Self::Etc => Path::new("/etc"),
        }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Bind {
                access: Access::ReadWrite | Access::Brokered,
                ..
            } => "writable",
            Self::System { .. } | Self::Bind { .. } | Self::Pin { .. } | Self::Etc => "read-only",
            Self::Overlay { .. } => "overlay",
            Self::Scratch { .. } => "scratch",
            Self::Hide { .. } => "hidden",
            Self::File { .. } => "replaced",
            Self::Symlink { .. } => "link",
            Self::Device { .. } => "device",
            Self::Proc | Self::Terminals => "private",
        };
        write!(f, "{kind} {}", printable_path(self.target()))
    }
}
