//! The cage's only way out: the DNS stub, the proxy and the credential broker.
//!
//! A connection comes in through `listen`, and is either relayed unread (`tunnel`) or read request
//! by request (`inspect`, `exchange`). Every byte leaves through `upstream`.

pub mod authority;
pub mod authorize;
pub mod body;
pub mod broker;
pub mod dns;
pub mod exchange;
#[cfg(test)]
mod fuzz;
pub mod guard;
pub mod head;
pub mod inspect;
pub mod intent;
pub mod listen;
pub mod push;
pub mod refusal;
pub mod relay;
pub mod trust;
pub mod tunnel;
pub mod upstream;

use std::sync::Arc;

use anyhow::Result;

pub use crate::host::credentials::agent::{AgentAccess, Key, LoginAccess, ModelAccess, OAuth};
pub use crate::workers::net::origin::Origin;
pub use broker::remotes_of;
pub use upstream::{Connector, Unreachable};

use crate::base::dirs::Dirs;
use crate::cage::mounts::Mount;
use crate::cage::net::{Listeners, PROXY_PORT, SERVICE, SYNTHETIC};
use crate::host::gate::Gate;
use crate::policy::{Endpoint, Policy};

/// The cage's own loopback, which is reached without the proxy.
const NO_PROXY: &str = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";

pub struct Egress {
    /// Whether serving ends with [`Unreachable`] if the model's host never answers.
    pub gives_up_on_model: bool,
    agent: Option<AgentAccess>,
    authority: trust::Authority,
    store: trust::CageStore,
    broker: broker::Broker,
    connector: Connector,
}

/// What the connections of a run share.
pub struct Proxy {
    gate: Arc<Gate>,
    agent: Option<AgentAccess>,
    authority: trust::Authority,
    broker: broker::Broker,
    connector: Connector,
    names: dns::Names,
    connections: Arc<upstream::ConnectionLog>,
    memory: body::Budget,
    first_contact: upstream::FirstContact,
}

impl Egress {
    /// Gathers credentials and makes the run's CA. Starts no thread and needs no async runtime.
    pub fn prepare(dirs: &Dirs, policy: &Policy, agent: Option<AgentAccess>) -> Result<Self> {
        let authority = trust::Authority::new()?;
        let connector = Connector::new(dirs, policy)?;
        Ok(Self {
            gives_up_on_model: false,
            store: trust::CageStore::new(&authority, connector.roots(), policy)?,
            broker: broker::Broker::new(dirs, policy, agent.as_ref())?,
            agent,
            authority,
            connector,
        })
    }

    /// Proxy variables, trust variables and placeholders. They override all others.
    pub fn env(&self) -> Vec<(String, String)> {
        let proxy = format!("http://{SERVICE}:{PROXY_PORT}");
        let mut env = Vec::new();
        for (name, value) in [
            ("http_proxy", proxy.as_str()),
            ("https_proxy", &proxy),
            ("no_proxy", NO_PROXY),
        ] {
            env.push((name.to_uppercase(), value.to_owned()));
            env.push((name.to_owned(), value.to_owned()));
        }
        env.extend(self.store.env());
        env.extend(self.broker.env());
        env
    }

    /// The files through which the cage trusts the run's CA.
    pub fn mounts(&self) -> Vec<Mount> {
        self.store.mounts()
    }

    /// Settings for git in the cage, such as the HTTPS address of an ssh remote.
    pub fn git_config(&self) -> Vec<(String, String)> {
        self.broker.git_config()
    }

    /// The origins for which the owner configured a credential, each with its placeholder.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        self.broker.placeholders()
    }

    /// Serves until it is dropped, on a single-threaded runtime. Dropping it logs the connections
    /// that are still open.
    pub async fn serve(self, listeners: Listeners, gate: Arc<Gate>) -> Result<()> {
        let connections = upstream::ConnectionLog::new(gate.clone());
        let _closing = connections.closing();
        let proxy = Arc::new(Proxy {
            gate,
            agent: self.agent,
            authority: self.authority,
            broker: self.broker,
            connector: self.connector,
            names: dns::Names::default(),
            connections,
            memory: body::Budget::default(),
            first_contact: upstream::FirstContact::default(),
        });
        tokio::select! {
            served = listen::serve(proxy.clone(), listeners) => served,
            error = proxy.first_contact.failed(), if self.gives_up_on_model => Err(error.into()),
        }
    }
}

impl Proxy {
    /// The agent, if `endpoint` is its model or login host.
    fn agent_at(&self, endpoint: &Endpoint) -> Option<&AgentAccess> {
        let hosts = &self.gate.policy().subject.agent_hosts;
        let listed = hosts.iter().any(|host| host.endpoint == *endpoint);
        self.agent.as_ref().filter(|_| listed)
    }

    /// The owner's own spelling of `endpoint`, if it is the model's host from their base URL.
    fn base_url(&self, endpoint: &Endpoint) -> Option<&Endpoint> {
        self.agent.as_ref()?.model_at(endpoint)?.base_url.as_ref()
    }

    /// `origin` as its server knows itself.
    fn outside_name(&self, origin: &Origin) -> Origin {
        let endpoint = self.base_url(&origin.endpoint).unwrap_or(&origin.endpoint);
        Origin {
            endpoint: endpoint.clone(),
            tls: origin.tls,
        }
    }
}
