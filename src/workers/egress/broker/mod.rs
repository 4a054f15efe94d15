//! The credential broker. The cage holds placeholders; real values are put into requests here, for
//! the host and the header that they belong to, and taken out of responses.

pub mod claims;
pub mod credential;
pub mod login;
pub mod scrub;

use crate::host::credentials::remotes;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{COOKIE, HeaderValue, SET_COOKIE};
use hyper::http::request::Parts;

pub use crate::host::credentials::remotes::remotes_of;
pub use scrub::Scrubber;

use self::claims::{Claim, Form};
use self::credential::Credential;
use self::login::Login;
use super::refusal::Refusal;
use super::{AgentAccess, Origin};
use crate::base::dirs::Dirs;
use crate::policy::{Endpoint, Policy};

pub struct Broker {
    credentials: Vec<Credential>,
    /// No foreign credential goes to these, even if the owner has none for them.
    agent_hosts: Vec<Endpoint>,
    login: Option<Arc<Login>>,
    git_config: Vec<(String, String)>,
}

/// The token of Basic authentication.
pub fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

impl Broker {
    pub fn new(dirs: &Dirs, policy: &Policy, agent: Option<&AgentAccess>) -> Result<Self> {
        let hosts = policy.subject.agent_hosts.iter();
        let mut broker = Self {
            credentials: Vec::new(),
            agent_hosts: hosts.map(|host| host.endpoint.clone()).collect(),
            login: None,
            git_config: Vec::new(),
        };
        for (index, configured) in policy.sections.network.credentials.iter().enumerate() {
            let credential =
                Credential::configured(dirs, policy, configured, index).with_context(|| {
                    format!("network.credentials for {}", configured.hosts.join(", "))
                });
            broker.credentials.push(credential?);
        }
        if let Some(agent) = agent {
            broker.add_agent(dirs, policy, agent)?;
        }
        for remote in remotes::of_project(policy)? {
            broker.git_config.extend(remote.rewrite(policy));
            broker.credentials.extend(remote.credential(policy));
        }
        Ok(broker)
    }

    fn add_agent(&mut self, dirs: &Dirs, policy: &Policy, agent: &AgentAccess) -> Result<()> {
        for model in &agent.models {
            for (key, value) in &model.keys {
                let credential = Credential::agent_key(&model.origin, key, value);
                self.credentials.push(credential?);
            }
        }
        if let Some(access) = &agent.login {
            let has_key = self
                .credentials
                .iter()
                .any(|key| agent.models.iter().any(|m| key.origins.contains(&m.origin)));
            let login = Arc::new(Login::new(dirs, policy, &agent.name, access, has_key)?);
            let origins = self.agent_hosts.iter().map(|host| agent.origin(host));
            self.credentials
                .push(Credential::of_login(login.clone(), origins.collect()));
            self.login = Some(login);
        }
        Ok(())
    }

    pub fn env(&self) -> impl Iterator<Item = (String, String)> {
        self.credentials.iter().flat_map(|credential| {
            let variables = credential.variables.iter();
            variables.map(|name| (name.clone(), credential.placeholder.clone()))
        })
    }

    pub fn git_config(&self) -> Vec<(String, String)> {
        self.git_config.clone()
    }

    /// By origin, those that a package manager can present.
    pub fn placeholders(&self) -> Vec<(String, String)> {
        let mut placeholders = Vec::new();
        for one in &self.credentials {
            if one.header == hyper::header::AUTHORIZATION && one.repository.is_none() {
                let origins = one.origins.iter();
                let own = origins.filter(|origin| !self.agent_hosts.contains(&origin.endpoint));
                placeholders
                    .extend(own.map(|origin| (origin.to_string(), one.placeholder.clone())));
            }
        }
        placeholders
    }

    /// The agent's login, if this is its token endpoint.
    pub fn login_at(&self, origin: &Origin, path: &str) -> Option<&Arc<Login>> {
        self.login
            .as_ref()
            .filter(|login| login.serves(origin, path))
    }

    /// The credentials that a request asks for. On a brokered host, any other is refused, and
    /// cookies are dropped: either could be the way into an account of the attacker's.
    pub fn claims(
        &self,
        origin: &Origin,
        path: &str,
        head: &mut Parts,
    ) -> Result<Vec<Claim<'_>>, Refusal> {
        let here = || {
            self.credentials
                .iter()
                .filter(|one| one.guards(&origin.endpoint, path))
        };
        let agent_host = self.agent_hosts.contains(&origin.endpoint);
        if !agent_host && here().next().is_none() {
            return Ok(Vec::new());
        }
        head.headers.remove(COOKIE);
        claims::check_query(head, &self.credentials, agent_host)?;
        claims::move_key_to_header(head, &self.credentials)?;
        let mut claims = claims::in_headers(&head.headers, &self.credentials)?;
        let usable = |credential: &Credential| {
            credential.origins.contains(origin) && credential.guards(&origin.endpoint, path)
        };
        claims.retain(|claim| usable(claim.credential));
        if !agent_host {
            claims.extend(
                here()
                    .filter(|one| usable(one))
                    .find_map(|one| Claim::for_git(one, path, head)),
            );
        }
        Ok(claims)
    }

    /// Puts in the real values. Returns every value that a response from `origin` must not hold.
    pub async fn fill(
        &self,
        policy: &Policy,
        origin: &Origin,
        claims: Vec<Claim<'_>>,
        headers: &mut HeaderMap,
    ) -> Result<Vec<String>, Refusal> {
        let mut secrets = Vec::new();
        for Claim { credential, form } in claims {
            let Some(secret) = credential
                .source
                .get(policy)
                .await
                .map_err(Refusal::failure)?
            else {
                continue;
            };
            let text = match form {
                Form::After(scheme) => format!("{scheme}{}", secret.value),
                Form::Basic => format!("Basic {}", secret.basic()),
            };
            let mut value = HeaderValue::try_from(text).map_err(Refusal::failure)?;
            value.set_sensitive(true);
            headers.insert(credential.header.clone(), value);
            secrets.extend([secret.basic(), secret.value]);
        }
        for secret in self.at_host(origin).filter_map(|one| one.source.known()) {
            secrets.extend([secret.basic(), secret.value]);
        }
        Ok(secrets)
    }

    /// A session that a brokered credential opened is as good as the credential.
    pub fn drop_session(&self, origin: &Origin, headers: &mut HeaderMap) {
        if self.at_host(origin).any(|one| one.source.known().is_some()) {
            headers.remove(SET_COOKIE);
        }
    }

    fn at_host(&self, origin: &Origin) -> impl Iterator<Item = &Credential> {
        self.credentials
            .iter()
            .filter(|one| one.is_for(&origin.endpoint))
    }
}
