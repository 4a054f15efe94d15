//! The credentials that the owner lends to a run. Their real values are read here, and the proxy
//! asks for one when a request carries its placeholder.

mod agent;
pub mod aws;
mod azure;
pub mod branches;
mod command;
mod entry;
mod forges;
mod google;
mod lease;
mod login;
mod login_store;
mod placeholder;
pub mod remotes;
pub mod signing;
mod sigv4;
mod source;
mod ssh;
mod variables;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use agent::{AgentAccess, Key, LoginAccess, ModelAccess, OAuth, Proof};
pub use lease::Issuer;
pub use login::Pending;
pub use remotes::remotes_of;
pub use variables::Variables;

use self::entry::Entry;
use self::login::Login;
use self::source::Source;
use crate::base::dirs::Dirs;
use crate::host::gate::Gate;
use crate::policy::{Endpoint, Forge, Grant, Policy};
use crate::workers::egress::privileged::{CredentialId, Secret, Service, Unsigned};
use crate::workers::egress::{Credential, ModelHost, Scope};

pub struct Credentials {
    entries: Vec<Entry>,
    /// The agent's model and login hosts.
    agent_hosts: Vec<Endpoint>,
    login: Option<Arc<Login>>,
    git_config: Vec<(String, String)>,
    /// The variables that name the forges.
    env: Vec<(String, String)>,
    remotes: Vec<remotes::Remote>,
}

impl Credentials {
    /// `asks` says whether the owner can grant more while the run lasts.
    pub fn new(
        dirs: &Dirs,
        policy: &Policy,
        agent: Option<&AgentAccess>,
        asks: bool,
    ) -> Result<Self> {
        let hosts = policy.subject.agent_hosts.iter();
        let mut all = Self {
            entries: Vec::new(),
            agent_hosts: hosts.map(|host| host.endpoint.clone()).collect(),
            login: None,
            git_config: Vec::new(),
            env: Vec::new(),
            remotes: remotes::of_project(policy)?,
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
        for forge in [Forge::GitHub, Forge::GitLab] {
            let is_configured = |login: &Entry| {
                all.entries
                    .iter()
                    .any(|entry| entry.origins.contains(&login.origins[0]))
            };
            if let Some((login, env)) =
                forges::login(policy, forge, asks).filter(|(login, _)| !is_configured(login))
            {
                all.entries.push(login);
                all.env.push(env);
            }
        }
        for grant in &policy.granted {
            if let Grant::Binding { file, key, host } = grant {
                all.entries.extend(Entry::bound(policy, file, key, host)?);
            }
        }
        for remote in &all.remotes {
            all.git_config.extend(remote.rewrite(policy));
            all.entries.push(remote.credential(policy));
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
        self.entries
            .iter()
            .flat_map(|credential| {
                let variables = credential.variables.iter();
                variables.map(|name| (name.clone(), credential.placeholder.clone()))
            })
            .chain(self.env.iter().cloned())
    }

    pub fn git_config(&self) -> Vec<(String, String)> {
        self.git_config.clone()
    }

    /// The placeholders that a package manager can present, each with its origin.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        let mut placeholders = Vec::new();
        for one in &self.entries {
            if one.header == hyper::header::AUTHORIZATION && matches!(one.scope, Scope::Host) {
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
            scope: entry.scope.clone(),
            header: entry.header.clone(),
            placeholder: entry.placeholder.clone(),
            signs: (entry.source.leases()).is_some_and(|of| matches!(of.issuer, Issuer::Aws(_))),
        };
        self.entries.iter().enumerate().map(describe).collect()
    }

    /// Whether a credential is lent, or could be after a question.
    pub fn is_on_offer(&self, CredentialId(index): CredentialId, gate: &Gate) -> bool {
        (self.entries.get(index)).is_some_and(|entry| {
            entry.is_granted(&gate.extended())
                || entry.needs.iter().all(|grant| gate.may_ask(grant))
        })
    }

    /// The real value of a credential that the run has, if it can be had without running anything.
    pub fn known(&self, CredentialId(index): CredentialId, gate: &Gate) -> Option<Secret> {
        let entry = self.entries.get(index)?;
        entry
            .is_granted(&gate.extended())
            .then(|| entry.source.known())?
    }

    /// The real value of a credential. One that needs a grant is lent only once the run has that.
    pub async fn fetch(
        &self,
        CredentialId(index): CredentialId,
        gate: &Arc<Gate>,
    ) -> Result<Option<Secret>> {
        let entry = self.entries.get(index).context("no such credential")?;
        if entry.needs.iter().any(|grant| gate.is_refused(grant))
            || !(entry.is_granted(&gate.extended()) || gate.request(entry.needs.clone()).await)
        {
            return Ok(None);
        }
        entry.source.get(gate.policy()).await
    }

    /// A stream to one of git's services, if the repository of this name is reached over ssh. That takes
    /// a grant. Where a token serves already, nobody is asked for one.
    pub async fn ssh(
        &self,
        name: &str,
        service: Service,
        is_version_2: bool,
        gate: &Arc<Gate>,
    ) -> Result<Option<UnixStream>> {
        let mut remotes = self
            .remotes
            .iter()
            .map(|remote| (remote.for_policy(), remote.over_ssh()));
        let Some((remote, Some((url, path)))) =
            remotes.find(|(remote, ssh)| ssh.is_some() && remote.name() == name)
        else {
            return Ok(None);
        };
        let here = || {
            self.entries.iter().filter(|entry| {
                entry
                    .origins
                    .iter()
                    .any(|origin| origin.endpoint == remote.endpoint)
            })
        };
        let is_configured = here().any(|entry| matches!(entry.scope, Scope::Host));
        let has_token = here().any(|entry| {
            matches!(entry.scope, Scope::Repository(_)) && entry.source.known().is_some()
        });
        let grant = Grant::Repository(name.into());
        if is_configured
            || !gate.extended().has(&grant) && (has_token || !gate.request(vec![grant]).await)
        {
            return Ok(None);
        }
        ssh::open(gate, url, &path, service.name(), is_version_2).map(Some)
    }

    fn source(&self, CredentialId(index): CredentialId) -> Option<&Source> {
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
