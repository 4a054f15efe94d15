//! The credentials that the owner lends to a run. Their real values are read here, and the proxy
//! asks for one when a request carries its placeholder.

mod agent;
pub mod aws;
mod azure;
mod command;
mod entry;
mod google;
mod lease;
mod login;
mod login_store;
mod placeholder;
pub mod remotes;
mod sigv4;
mod source;
mod variables;

use std::sync::Arc;

use anyhow::{Context, Result};

pub use agent::{AgentAccess, Key, LoginAccess, ModelAccess, OAuth, Proof};
pub use lease::Issuer;
pub use remotes::remotes_of;
pub use variables::Variables;

use self::entry::Entry;
use self::login::Login;
use self::source::Source;
use crate::base::dirs::Dirs;
use crate::policy::{Endpoint, Policy};
use crate::workers::egress::privileged::{CredentialId, Unsigned};
use crate::workers::egress::{Credential, ModelHost};

pub struct Credentials {
    entries: Vec<Entry>,
    /// The agent's model and login hosts.
    agent_hosts: Vec<Endpoint>,
    login: Option<Arc<Login>>,
    git_config: Vec<(String, String)>,
}

impl Credentials {
    pub fn new(dirs: &Dirs, policy: &Policy, agent: Option<&AgentAccess>) -> Result<Self> {
        let hosts = policy.subject.agent_hosts.iter();
        let mut all = Self {
            entries: Vec::new(),
            agent_hosts: hosts.map(|host| host.endpoint.clone()).collect(),
            login: None,
            git_config: Vec::new(),
        };
        for (index, configured) in policy.sections.network.credentials.iter().enumerate() {
            let credential =
                Entry::configured(dirs, policy, configured, index).with_context(|| {
                    format!("network.credentials for {}", configured.hosts.join(", "))
                });
            all.entries.push(credential?);
        }
        if let Some(agent) = agent {
            all.add_agent(dirs, policy, agent)?;
        }
        for remote in remotes::of_project(policy)? {
            all.git_config.extend(remote.rewrite(policy));
            all.entries.extend(remote.credential(policy));
        }
        Ok(all)
    }

    fn add_agent(&mut self, dirs: &Dirs, policy: &Policy, agent: &AgentAccess) -> Result<()> {
        for model in &agent.models {
            for (key, proof) in &model.keys {
                let credential = Entry::agent_key(dirs, agent, &model.origin, key, proof);
                self.entries.push(credential?);
            }
        }
        if let Some(access) = &agent.login {
            let has_key = self
                .entries
                .iter()
                .any(|key| agent.models.iter().any(|m| key.origins.contains(&m.origin)));
            let login = Arc::new(Login::new(dirs, policy, &agent.name, access, has_key)?);
            let models = agent.model_hosts();
            let origins = self
                .agent_hosts
                .iter()
                .map(|host| ModelHost::origin_for(&models, host));
            self.entries
                .push(Entry::of_login(login.clone(), origins.collect()));
            self.login = Some(login);
        }
        Ok(())
    }

    pub fn env(&self) -> impl Iterator<Item = (String, String)> {
        self.entries.iter().flat_map(|credential| {
            let variables = credential.variables.iter();
            variables.map(|name| (name.clone(), credential.placeholder.clone()))
        })
    }

    pub fn git_config(&self) -> Vec<(String, String)> {
        self.git_config.clone()
    }

    /// The placeholders that a package manager can present, each with its origin.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        let mut placeholders = Vec::new();
        for one in &self.entries {
            if one.header == hyper::header::AUTHORIZATION && one.repository.is_none() {
                let origins = one.origins.iter();
                let own = origins.filter(|origin| !self.agent_hosts.contains(&origin.endpoint));
                placeholders
                    .extend(own.map(|origin| (origin.to_string(), one.placeholder.clone())));
            }
        }
        placeholders
    }

    /// What the proxy is told of each credential, which is everything but its source.
    pub fn descriptions(&self) -> Vec<Credential> {
        let describe = |(index, entry): (usize, &Entry)| Credential {
            id: CredentialId(index),
            origins: entry.origins.clone(),
            repository: entry.repository.clone(),
            header: entry.header.clone(),
            placeholder: entry.placeholder.clone(),
            signs: (entry.source.leases()).is_some_and(|of| matches!(of.issuer, Issuer::Aws(_))),
        };
        self.entries.iter().enumerate().map(describe).collect()
    }

    pub fn source(&self, CredentialId(index): CredentialId) -> Option<&Source> {
        Some(&self.entries.get(index)?.source)
    }

    /// Fetches the credentials that expire, so that a provider which gives none stops the run at
    /// its start.
    pub fn lease_now(&self, policy: &Policy) -> Result<()> {
        let mut leased = self
            .entries
            .iter()
            .filter(|one| one.source.leases().is_some());
        leased.try_for_each(|one| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime
                .enable_all()
                .build()?
                .block_on(one.source.get(policy))
                .map(drop)
        })
    }

    /// The headers that prove a request to Amazon Bedrock to be the owner's.
    pub async fn sign(
        &self,
        id: CredentialId,
        request: &Unsigned,
        policy: &Policy,
    ) -> Result<Vec<(String, String)>> {
        let leases = self.source(id).and_then(Source::leases);
        let leases = leases.context("no such credential")?;
        let lease = leases.current(policy).await?;
        let (Issuer::Aws(account), Some(identity)) = (&leases.issuer, &lease.aws) else {
            anyhow::bail!("this credential signs nothing");
        };
        let signer = sigv4::Signer {
            identity,
            secret_key: &lease.value,
            region: &account.region,
            service: "bedrock",
        };
        Ok(signer.headers(request, std::time::SystemTime::now()))
    }

    pub fn login(&self) -> Option<&Arc<Login>> {
        self.login.as_ref()
    }
}
