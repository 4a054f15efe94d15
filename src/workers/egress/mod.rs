//! The cage's only way out: the DNS stub, the proxy and the credential broker.
//!
//! A connection comes in through `listen`. It is either relayed unread (`tunnel`) or read request
//! by request (`inspect`, `exchange`). Every byte leaves through `upstream`. Decisions come from
//! the [`Monitor`], and whatever needs the owner's rights from [`Privileged`].

mod authority;
mod authorize;
mod body;
mod broker;
mod dns;
mod exchange;
mod forge;
#[cfg(test)]
mod fuzz;
mod guard;
mod head;
mod inspect;
mod intent;
mod lfs;
mod listen;
pub mod privileged;
mod push;
mod refusal;
mod relay;
mod repository;
mod tips;
mod tunnel;
mod upstream;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, anyhow};

pub use authority::Root;
pub use broker::{Credential, Scope, TokenEndpoint};
pub use guard::organisation::merge_with_ours;

use self::authority::Authority;
use self::privileged::Privileged;
use super::link::Link;
use super::monitor::Monitor;
use super::net::{Origin, Roots};
use crate::cage::net::Listeners;
use crate::policy::sections::network::ProviderFeature;
use crate::policy::{AgentHost, Endpoint, Remote};

/// What the proxy is given at its start, beside the cage's listeners. It holds no credential of the owner's
/// but that of a company proxy.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Setup {
    pub agent_hosts: Vec<Endpoint>,
    /// The agent's models, or none if the command is not a known agent.
    pub models: Option<Vec<ModelHost>>,
    /// The requests of the agent's own that are answered in silence, unless a rule permits them.
    pub unneeded: Vec<AgentHost>,
    pub remotes: Vec<Remote>,
    pub provider_features: Vec<ProviderFeature>,
    pub force_own_branches: bool,
    pub credentials: Vec<Credential>,
    pub token_endpoint: Option<TokenEndpoint>,
    pub root: Root,
    pub roots: Roots,
    pub company_login: Option<String>,
    pub most_connections: usize,
}

/// Where one of the agent's models is.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct ModelHost {
    /// The origin that the cage connects to.
    pub origin: Origin,
    /// The host in the owner's own base URL, if they set one. The server is addressed by this name.
    pub base_url: Option<Endpoint>,
}

impl ModelHost {
    /// The origin of one of the agent's hosts. It uses TLS, unless a model's address says otherwise.
    pub fn origin_for(models: &[Self], endpoint: &Endpoint) -> Origin {
        let model = models
            .iter()
            .find(|model| model.origin.endpoint == *endpoint);
        Origin {
            endpoint: endpoint.clone(),
            tls: model.is_none_or(|model| model.origin.tls),
        }
    }
}

/// What the connections of a run share.
struct Proxy {
    monitor: Monitor,
    privileged: Privileged,
    setup: Setup,
    authority: Authority,
    broker: broker::Broker,
    connections: Arc<upstream::ConnectionLog>,
    memory: body::Budget,
    first_contact: upstream::FirstContact,
    ids: forge::Ids,
    lfs: lfs::Lfs,
    moves: repository::Moves,
}

/// Serves until the cage has ended, and then logs the connections that are still open.
pub(super) async fn serve(link: Arc<Link>, mut setup: Setup, sockets: Vec<OwnedFd>) -> Result<()> {
    let [proxy, transparent, dns_tcp, dns] = sockets
        .try_into()
        .map_err(|_| anyhow!("a listener is missing"))?;
    let listeners = Listeners {
        proxy: proxy.into(),
        transparent: transparent.into(),
        dns: dns.into(),
        dns_tcp: dns_tcp.into(),
    };
    let (monitor, privileged) = (Monitor(link.clone()), Privileged(link));
    let proxy = Arc::new(Proxy {
        broker: broker::Broker::new(
            setup.agent_hosts.clone(),
            std::mem::take(&mut setup.credentials),
            privileged.clone(),
        ),
        authority: Authority::new(&setup.root)?,
        connections: upstream::ConnectionLog::new(monitor.clone()),
        monitor,
        privileged,
        setup,
        memory: body::Budget::default(),
        first_contact: upstream::FirstContact::default(),
        ids: forge::Ids::default(),
        lfs: lfs::Lfs::default(),
        moves: repository::Moves::default(),
    });
    let giving_up = async {
        proxy.privileged.give_up(proxy.first_contact.failed().await);
        std::future::pending().await
    };
    tokio::select! {
        served = listen::serve(proxy.clone(), listeners) => served?,
        () = giving_up => {}
        () = proxy.privileged.end() => {}
    }
    proxy.connections.log_all();
    proxy.lfs.tell_unsent(&proxy.monitor);
    Ok(())
}

impl Proxy {
    fn model_at(&self, endpoint: &Endpoint) -> Option<&ModelHost> {
        let mut models = self.setup.models.iter().flatten();
        models.find(|model| model.origin.endpoint == *endpoint)
    }

    /// The origin that the agent has to use for `endpoint`, if that is its model or login host.
    fn agent_origin(&self, endpoint: &Endpoint) -> Option<Origin> {
        let listed = self.setup.agent_hosts.contains(endpoint);
        let models = self.setup.models.as_ref().filter(|_| listed)?;
        Some(ModelHost::origin_for(models, endpoint))
    }

    /// The owner's own spelling of `endpoint`, if it is the model's host from their base URL.
    fn base_url(&self, endpoint: &Endpoint) -> Option<&Endpoint> {
        self.model_at(endpoint)?.base_url.as_ref()
    }

    /// `origin` under the name that its server has outside the cage.
    fn outside_name(&self, origin: &Origin) -> Origin {
        let endpoint = self.base_url(&origin.endpoint).unwrap_or(&origin.endpoint);
        Origin {
            endpoint: endpoint.clone(),
            tls: origin.tls,
        }
    }
}
