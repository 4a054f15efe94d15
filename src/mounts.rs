//! The steps that build a cage's file tree, as data. They are carried out in order.

use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

/// One step. A `target` is a path in the cage, and is never reached through a link. A missing one
/// is created in the cage's own memory only, never in a folder of the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// A host file or folder that the agent sees as any other user of the machine would.
    System {
        source: PathBuf,
        target: PathBuf,
    },
    /// A host file or folder of the owner's. When root starts the cage, the agent stands in for the
    /// user who owns `source`, and what it creates there belongs to that user.
    Bind {
        source: PathBuf,
        target: PathBuf,
        access: Access,
    },
    /// Binds what the cage already has at `target` onto itself, so that it cannot be renamed or
    /// removed, nor changed if it is read-only.
    Pin {
        target: PathBuf,
        access: Access,
    },
    /// An overlay (`userxattr`, `volatile`) of host folders, owned as for `Bind`. The first lower
    /// layer is on top. `store` holds the folders `upper` and `work`.
    Overlay {
        lowers: Vec<PathBuf>,
        store: PathBuf,
        target: PathBuf,
    },
    /// An empty writable folder in memory.
    Scratch {
        target: PathBuf,
    },
    /// An empty read-only folder, in place of what is there.
    Hide {
        target: PathBuf,
    },
    /// A read-only file with this content, in place of what is there.
    File {
        target: PathBuf,
        contents: Vec<u8>,
    },
    Symlink {
        target: PathBuf,
        to: PathBuf,
    },
    /// A host device node.
    Device {
        path: PathBuf,
    },
}
