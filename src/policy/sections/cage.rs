//! `[cage]`: what else the cage shows, and its limits. `run` takes each as a flag too.

use std::num::NonZeroU64;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cage {
    /// Let the agent connect to this Unix socket, and so do whatever its server offers
    #[arg(long, value_name = "PATH")]
    pub allow_socket: Vec<PathBuf>,
    /// Let the agent use this device, or folder of devices, such as /dev/dri
    #[arg(long, value_name = "PATH")]
    pub allow_device: Vec<PathBuf>,
    /// Limit memory, such as 4GiB: the whole cage's in a delegated cgroup, else each process's
    #[arg(long, value_name = "SIZE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    /// Limit processes and threads [default: 4096]
    #[arg(long, value_name = "COUNT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<NonZeroU64>,
    /// Limit /tmp and the cage's home, together [default: a quarter of the memory]
    #[arg(long, value_name = "SIZE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary_disk: Option<ByteSize>,
    /// Where package caches start from [default: host]
    #[arg(long, value_name = "FROM")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caches: Option<Caches>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caches {
    /// The owner's own, which never change; additions last between the project's runs
    #[default]
    Host,
    /// Nothing; additions last between the project's runs
    Empty,
    /// Nothing, and nothing lasts
    Off,
}

impl Cage {
    /// Puts the flags on top of the configuration.
    pub fn add_flags(&mut self, flags: &Self) -> std::io::Result<()> {
        for (paths, more) in [
            (&mut self.allow_socket, &flags.allow_socket),
            (&mut self.allow_device, &flags.allow_device),
        ] {
            for path in more {
                paths.push(std::path::absolute(path)?);
            }
        }
        self.memory = flags.memory.or(self.memory);
        self.processes = flags.processes.or(self.processes);
        self.temporary_disk = flags.temporary_disk.or(self.temporary_disk);
        self.caches = flags.caches.or(self.caches);
        Ok(())
    }
}
