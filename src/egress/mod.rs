//! The cage's only way out: the DNS stub, the proxy and the credential broker.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::dirs::Dirs;
use crate::gate::Gate;
use crate::mounts::Mount;
use crate::policy::{Endpoint, Policy};

/// Sockets that were made inside the cage's network namespace, at the addresses in `cage::net`.
pub struct Listeners {
    /// For clients that honour proxy variables.
    pub proxy: TcpListener,
    /// Receives every TCP connection to a synthetic address; `local_addr` is what was dialled.
    pub transparent: TcpListener,
    pub dns: UdpSocket,
    pub dns_tcp: TcpListener,
}

/// The address of the proxy and of the DNS stub, inside the cage.
pub const SERVICE: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
pub const PROXY_PORT: u16 = 3128;
pub const TRANSPARENT_PORT: u16 = 3129;
/// The DNS stub answers with addresses from this /16.
pub const SYNTHETIC: Ipv4Addr = Ipv4Addr::new(127, 78, 0, 0);

/// How an agent talks to its provider: the `[api]` table of a preset.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {}

/// The agent's side of egress, for one run.
pub struct AgentAccess {
    pub name: String,
    pub api: Api,
    /// The model's host: the preset's own, or the one in the owner's base URL.
    pub model: Endpoint,
    /// Whether the model's host speaks TLS.
    pub model_tls: bool,
    /// Where the agent's state folder is on the host, and in the cage.
    pub state: (PathBuf, PathBuf),
}

pub struct Egress {}

impl Egress {
    /// Gathers credentials and makes the run's CA. Starts no thread and needs no async runtime.
    pub fn prepare(_dirs: &Dirs, _policy: &Policy, _agent: Option<AgentAccess>) -> Result<Self> {
        todo!()
    }

    /// Proxy variables, trust variables and placeholders. They override all others.
    pub fn env(&self) -> Vec<(String, String)> {
        todo!()
    }

    /// Files for the cage, such as the CA. Put them under /run/blindado.
    pub fn mounts(&self) -> Vec<Mount> {
        todo!()
    }

    /// Settings for git in the cage, such as the HTTPS address of an ssh remote.
    pub fn git_config(&self) -> Vec<(String, String)> {
        todo!()
    }

    /// Serves until it is dropped, on a single-threaded runtime.
    pub async fn serve(self, _listeners: Listeners, _gate: Arc<Gate>) -> Result<()> {
        todo!()
    }
}
