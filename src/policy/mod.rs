//! Layers of configuration become one [`Policy`], which decides every action.

mod action;
mod host;
pub mod sections;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use action::{Action, Decision, Intent, State, Verdict};
pub use host::{Endpoint, Host};

use crate::dirs::Dirs;

/// The flags that shape a policy, shared by every command that asks one.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    #[arg(short, long)]
    pub profile: Option<String>,
    #[arg(long)]
    pub policy: Vec<PathBuf>,
    #[arg(long)]
    pub allow_host: Vec<String>,
    #[arg(long)]
    pub allow_send: Vec<String>,
    #[arg(long)]
    pub tunnel: Vec<String>,
    #[arg(long)]
    pub resolve: Vec<String>,
    #[arg(long)]
    pub allow_read: Vec<PathBuf>,
    #[arg(long)]
    pub allow_write: Vec<PathBuf>,
    #[arg(long)]
    pub allow_secret: Vec<PathBuf>,
    #[arg(long)]
    pub env: Vec<String>,
    #[arg(long)]
    pub publish: Vec<u16>,
    #[arg(long)]
    pub host_port: Vec<u16>,
}

/// A model or login host of the agent. It stays open after a secret was read.
#[derive(Clone, Debug)]
pub struct AgentHost {
    pub endpoint: Endpoint,
    /// What may be asked of it, as `METHOD /path/glob`; all else is denied.
    pub routes: Vec<String>,
}

/// A git remote of the project, by its HTTP(S) address.
#[derive(Clone, Debug)]
pub struct Remote {
    pub endpoint: Endpoint,
    /// The repository's path, such as `/team/app.git`.
    pub path: String,
}

/// What a policy is made for.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The canonical root of the project.
    pub project: PathBuf,
    pub agent: Option<String>,
    pub agent_hosts: Vec<AgentHost>,
    pub remotes: Vec<Remote>,
}

/// How the proxy treats a connection to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Each request is read and decided.
    Inspect,
    /// Passed on unread, at the owner's word.
    Tunnel,
}

#[derive(Debug)]
pub struct Policy {
    pub profile: String,
    pub subject: Subject,
    /// Host paths outside the project that the cage shows read-only; absolute and existing.
    pub readable: Vec<PathBuf>,
    /// Host paths outside the project that the cage shows writable; absolute and existing.
    pub writable: Vec<PathBuf>,
    /// Secret files that the agent may read, at the price of its egress.
    pub allowed_secrets: Vec<PathBuf>,
    /// Variables that pass into the cage beside the built-in list.
    pub env: Vec<String>,
    pub publish: Vec<u16>,
    pub host_ports: Vec<u16>,
    pub sections: sections::Sections,
    /// What the owner should hear about the configuration, such as an untrusted project file.
    pub warnings: Vec<String>,
}

impl Policy {
    pub fn load(_dirs: &Dirs, _flags: &Flags, _subject: Subject) -> Result<Self> {
        todo!()
    }

    /// Pure: paths are matched as they are spelled, after `.` and `..` are collapsed.
    pub fn decide(&self, _action: &Action, _state: &State) -> Decision {
        todo!()
    }

    /// Whether the project is mounted writable.
    pub fn project_writable(&self) -> bool {
        todo!()
    }

    /// How the cage must treat the entry at this absolute path. Asked for every entry of a walk.
    pub fn treatment(&self, _path: &Path, _is_dir: bool) -> Treatment {
        todo!()
    }

    /// Whether this absolute path is, or lies in, a build output or dependency folder.
    pub fn is_build_output(&self, _path: &Path) -> bool {
        todo!()
    }

    /// Whether the DNS stub answers for this name: some port of it may be reached.
    pub fn knows_host(&self, _host: &Host) -> bool {
        todo!()
    }

    pub fn route(&self, _endpoint: &Endpoint) -> Route {
        todo!()
    }

    /// The address that `--resolve` pinned for this name.
    pub fn pinned(&self, _host: &Host) -> Option<IpAddr> {
        todo!()
    }

    /// The rules in words, for `--dry-run`, marking those that rest on the hook alone.
    pub fn describe(&self) -> Vec<String> {
        todo!()
    }

    /// The effective policy, for the audit log. It holds no secret value.
    pub fn to_json(&self) -> serde_json::Value {
        todo!()
    }
}

/// What the rules make of one file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Ordinary,
    /// Changing it needs a yes: the host would run it, or an agent obey it.
    Protected,
    /// A rule denies changing it.
    ReadOnly,
    /// A rule denies reading it.
    Masked,
    /// Its name is that of a key or of a certificate: masked if its content is a secret.
    MaskedIfSecret,
}
