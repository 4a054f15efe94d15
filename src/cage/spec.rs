//! A cage as data: built first, then printed by `--dry-run` or carried out by the cage's init.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::User;
use crate::base::os_path;
use crate::cage::mounts::Mount;

/// A layer that `--without` can waive. Namespaces and mounts cannot be waived.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    Landlock,
    Seccomp,
    Nftables,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Landlock => "landlock",
            Self::Seccomp => "seccomp",
            Self::Nftables => "nftables",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CageSpec {
    pub user: User,
    pub mounts: Vec<Mount>,
    /// Without one, the cage has only its own loopback.
    pub network: Option<Network>,
    /// Unix sockets to listen on, under /run/blindado.
    pub sockets: Vec<String>,
    pub waived: Vec<Layer>,
    pub watch: Watch,
    pub limits: Limits,
    /// Whether stdin, stdout and stderr are the cage's own terminal.
    pub on_terminal: [bool; 3],
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    #[serde(with = "os_path")]
    pub cwd: PathBuf,
}

/// Which of the cage's system calls wait for the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    Nothing,
    Renames,
    /// Every call that changes a file, as brokered mounts need.
    Changes,
}

impl CageSpec {
    pub fn has(&self, layer: Layer) -> bool {
        !self.waived.contains(&layer)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    /// Loopback ports that lead to the same port of the host.
    pub host_ports: Vec<u16>,
    /// Whether `connect` waits for the supervisor too, which may then add such a port.
    pub watches_dials: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Processes and threads in the whole cage.
    pub processes: u64,
    /// Bytes of private writable memory, for each process.
    pub memory: Option<u64>,
    /// Bytes in all scratch folders together; without it, a quarter of the machine's memory.
    pub temporary_disk: Option<u64>,
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: Option<u64>| bytes.map(|bytes| bytesize::ByteSize(bytes).to_string());
        write!(
            f,
            "processes {}, memory {}, temporary disk {}",
            self.processes,
            size(self.memory).unwrap_or("unlimited".into()),
            size(self.temporary_disk).unwrap_or("a quarter of the machine's memory".into())
        )
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            processes: 4096,
            memory: None,
            temporary_disk: None,
        }
    }
}
