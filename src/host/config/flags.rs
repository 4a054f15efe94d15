//! The command line's side of the policy and of its settings.

use std::num::NonZeroU64;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::PossibleValue;

use crate::policy::FlagValues;
use crate::policy::sections::cage::{Caches, CageSettings};
use crate::policy::sections::mcp::ProjectAccess;
use crate::policy::sections::workspace::{Dependencies, Snapshot};

/// The flags that shape a policy, shared by every command that asks one.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// lector, escritor, publicador, or a profile of your own [default: escritor]
    #[arg(short, long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Add the rules of a file, in TOML or in the Cirvix block format
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Let the agent read from a host; *.example.com covers its subdomains
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Let the agent read from a host and send to it
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_send: Vec<String>,
    /// Pass connections to a host unread, for other protocols and pinned certificates
    #[arg(long, value_name = "HOST:PORT")]
    pub tunnel: Vec<String>,
    /// Pin an allowed host to an address, which may be a private one
    #[arg(long, value_name = "HOST=ADDR")]
    pub resolve: Vec<String>,
    /// Show a file or folder outside the project, read-only
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// Show a file or folder outside the project, writable
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Show a secret file; opening it closes the network for the rest of the run
    #[arg(long, value_name = "PATH")]
    pub allow_secret: Vec<PathBuf>,
    /// Pass an environment variable into the cage
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,
    /// Make a port of the cage reachable on the host's loopback
    #[arg(long, value_name = "PORT")]
    pub publish: Vec<u16>,
    /// Make a port of the host's loopback reachable in the cage
    #[arg(long, value_name = "PORT")]
    pub host_port: Vec<u16>,
}

impl From<Flags> for FlagValues {
    fn from(flags: Flags) -> Self {
        Self {
            profile: flags.profile,
            policy: flags.policy,
            allow_host: flags.allow_host,
            allow_send: flags.allow_send,
            tunnel: flags.tunnel,
            resolve: flags.resolve,
            allow_read: flags.allow_read,
            allow_write: flags.allow_write,
            allow_secret: flags.allow_secret,
            env: flags.env,
            publish: flags.publish,
            host_port: flags.host_port,
        }
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct CageFlags {
    /// Let the agent connect to this Unix socket, and so do whatever its server offers
    #[arg(long, value_name = "PATH")]
    pub allow_socket: Vec<PathBuf>,
    /// Let the agent use this device, or folder of devices, such as /dev/dri
    #[arg(long, value_name = "PATH")]
    pub allow_device: Vec<PathBuf>,
    /// Limit memory, such as 4GiB: the whole cage's in a delegated cgroup, else each process's
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Limit processes and threads [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub processes: Option<NonZeroU64>,
    /// Limit /tmp and the cage's home, together [default: a quarter of the memory]
    #[arg(long, value_name = "SIZE")]
    pub temporary_disk: Option<ByteSize>,
    /// Where package caches start from [default: host]
    #[arg(long, value_name = "FROM")]
    pub caches: Option<Caches>,
}

impl CageFlags {
    /// Puts the flags on top of the configuration.
    pub fn apply_to(&self, settings: &mut CageSettings) -> std::io::Result<()> {
        for (paths, more) in [
            (&mut settings.allow_socket, &self.allow_socket),
            (&mut settings.allow_device, &self.allow_device),
        ] {
            for path in more {
                paths.push(std::path::absolute(path)?);
            }
        }
        settings.memory = self.memory.or(settings.memory);
        settings.processes = self.processes.or(settings.processes);
        settings.temporary_disk = self.temporary_disk.or(settings.temporary_disk);
        settings.caches = self.caches.or(settings.caches);
        Ok(())
    }
}

/// Lets a setting's enum be the value of a flag, with a name and optional help for each variant.
macro_rules! flag_value {
    ($setting:ty { $($variant:ident = $name:literal $(: $help:literal)?,)* }) => {
        impl clap::ValueEnum for $setting {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($name)$(.help($help))?,)*
                })
            }
        }
    };
}

flag_value!(Caches {
    Host = "host": "The owner's own, which never change; additions last between the project's runs",
    Empty = "empty": "Nothing; additions last between the project's runs",
    Off = "off": "Nothing, and nothing lasts",
});

flag_value!(Dependencies {
    Project = "project": "Into the project",
    Cage = "cage": "Into folders of the cage's own, which last between its runs",
});
flag_value!(Snapshot {
    All = "all": "Everything, whatever its size",
    Sources = "sources": "All but build output and dependencies, which `undo` then cannot restore",
});

flag_value!(ProjectAccess {
    None = "none",
    Read = "read",
    Write = "write",
});
