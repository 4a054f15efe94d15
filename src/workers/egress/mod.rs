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

use std::sync::Arc;

use anyhow::Result;

pub use authority::Authority;
pub use broker::{Credential, Scope, TokenEndpoint};
pub use guard::organisation::merge_with_ours;
pub use upstream::Unreachable;

use self::privileged::Privileged;
use super::monitor::Monitor;
use super::net::{Connector, Origin};
use crate::cage::net::Listeners;
use crate::policy::{AgentHost, Endpoint, Policy};

/// What the proxy is given at the start of a run. It holds no real credential.
pub struct Setup {
    /// The policy that the run started with. It is read for settings, never for a verdict.
    pub policy: Arc<Policy>,
    /// The agent's models, or none if the command is not a known agent.
    pub models: Option<Vec<ModelHost>>,
    /// The requests of the agent's own that are answered in silence, unless a rule permits them.
    pub unneeded: Vec<AgentHost>,
    pub credentials: Vec<Credential>,
    pub token_endpoint: Option<TokenEndpoint>,
    pub authority: Authority,
    pub connector: Connector,
}

/// Where one of the agent's models is.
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
    monitor: Arc<dyn Monitor>,
    privileged: Arc<dyn Privileged>,
    policy: Arc<Policy>,
    models: Option<Vec<ModelHost>>,
    unneeded: Vec<AgentHost>,
    token_endpoint: Option<TokenEndpoint>,
    authority: Authority,
    broker: broker::Broker,
    connector: Connector,
    names: dns::Names,
    connections: Arc<upstream::ConnectionLog>,
    memory: body::Budget,
    first_contact: upstream::FirstContact,
    ids: forge::Ids,
    lfs: lfs::Lfs,
    moves: repository::Moves,
}

/// Tells what the proxy still holds when it stops serving.
struct Ending(Arc<Proxy>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.lfs.tell_unsent(&*self.0.monitor);
    }
}

impl Setup {
    /// Serves until it is dropped, on a single-threaded runtime. Dropping it logs the connections
    /// that are still open. With `gives_up_on_model`, it ends with [`Unreachable`] if the model's
    /// host never answers.
    pub async fn serve(
        self,
        listeners: Listeners,
        monitor: Arc<dyn Monitor>,
        privileged: Arc<dyn Privileged>,
        gives_up_on_model: bool,
    ) -> Result<()> {
        let connections = upstream::ConnectionLog::new(monitor.clone());
        let _closing = connections.closing();
        let proxy = Arc::new(Proxy {
            broker: broker::Broker::new(&self.policy, self.credentials, privileged.clone()),
            monitor,
            privileged,
            policy: self.policy,
            models: self.models,
            unneeded: self.unneeded,
            token_endpoint: self.token_endpoint,
            authority: self.authority,
            connector: self.connector,
            names: dns::Names::default(),
            connections,
            memory: body::Budget::default(),
            first_contact: upstream::FirstContact::default(),
            ids: forge::Ids::default(),
            lfs: lfs::Lfs::default(),
            moves: repository::Moves::default(),
        });
        let _ending = Ending(proxy.clone());
        tokio::select! {
            served = listen::serve(proxy.clone(), listeners) => served,
            error = proxy.first_contact.failed(), if gives_up_on_model => Err(error.into()),
        }
    }
}

impl Proxy {
    fn model_at(&self, endpoint: &Endpoint) -> Option<&ModelHost> {
        let mut models = self.models.iter().flatten();
        models.find(|model| model.origin.endpoint == *endpoint)
    }

    /// The origin that the agent has to use for `endpoint`, if that is its model or login host.
    fn agent_origin(&self, endpoint: &Endpoint) -> Option<Origin> {
        let hosts = &self.policy.subject.agent_hosts;
        let listed = hosts.iter().any(|host| host.endpoint == *endpoint);
        let models = self.models.as_ref().filter(|_| listed)?;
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
