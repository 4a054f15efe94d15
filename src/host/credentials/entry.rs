//! One credential that the owner lends to a run: where it may go, and where its value comes from.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, HeaderName};

use super::agent::{AgentAccess, Key, Proof};
use super::command;
use super::lease::Leases;
use super::login::Login;
use super::placeholder::placeholder;
use super::source::{Source, Supply};
use crate::base::dirs::Dirs;
use crate::host::config::OnDisk;
use crate::policy::secrets::{dotenv, stand_in};
use crate::policy::sections::network;
use crate::policy::{Grant, Policy, Route, Treatment};
use crate::workers::egress::Scope;
use crate::workers::net::Origin;

pub struct Entry {
    pub origins: Vec<Origin>,
    pub scope: Scope,
    /// What the owner has to grant before it is lent.
    pub needs: Vec<Grant>,
    pub header: HeaderName,
    pub placeholder: String,
    /// The cage's variables that hold the placeholder.
    pub variables: Vec<String>,
    pub source: Source,
}

impl Entry {
    /// publicador has git's own credential without a grant.
    pub fn is_granted(&self, policy: &Policy) -> bool {
        self.needs.iter().all(|grant| policy.has(grant))
            || matches!(self.scope, Scope::Repository(_)) && policy.has(&Grant::Publicador)
    }

    pub fn agent_key(
        dirs: &Dirs,
        agent: &AgentAccess,
        model: &Origin,
        key: &Key,
        proof: &Proof,
    ) -> Result<Self> {
        let source = match proof {
            Proof::Value(value) => Source::of_value(value, &key.env)?,
            Proof::Issued(issuer) => {
                let leases = Leases::new(issuer.clone(), &agent.variables, dirs);
                Source::new(Supply::Leased(Box::new(leases)), None)
            }
        };
        let others = key.also.iter().map(|host| host.parse());
        Ok(Self {
            origins: others.chain([Ok(model.clone())]).collect::<Result<_>>()?,
            scope: Scope::Host,
            needs: Vec::new(),
            header: (key.header.parse())
                .with_context(|| format!("`{}` is not a header", key.header))?,
            placeholder: key.placeholder(),
            variables: vec![key.env.clone()],
            source,
        })
    }

    pub fn of_login(login: Arc<Login>, origins: Vec<Origin>) -> Self {
        Self {
            origins,
            scope: Scope::Host,
            needs: Vec::new(),
            header: AUTHORIZATION,
            placeholder: login.store.access_placeholder(),
            variables: Vec::new(),
            source: Source::new(Supply::Login(login), None),
        }
    }

    /// A key of a `.env` file that the owner has bound to a host. None if the file no longer has it.
    pub fn bound(
        policy: &Policy,
        file: &std::path::Path,
        key: &str,
        host: &str,
    ) -> Result<Option<Self>> {
        let bytes =
            crate::host::config::read_plain(&policy.subject.project.join(file)).unwrap_or_default();
        let text = crate::base::text::decode(&bytes).with_context(|| file.display().to_string())?;
        let Some((_, value)) = dotenv::settings(&text)
            .filter(|(name, value)| *name == key && !value.is_empty())
            .last()
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            origins: vec![host.parse()?],
            scope: Scope::AnyHeader,
            needs: Vec::new(),
            header: AUTHORIZATION,
            placeholder: stand_in::placeholder(key),
            variables: Vec::new(),
            source: Source::of_value(value, key)?,
        }))
    }

    pub fn configured(
        dirs: &Dirs,
        policy: &Policy,
        entry: &network::Credential,
        index: usize,
    ) -> Result<Self> {
        let origins: Vec<Origin> = entry
            .hosts
            .iter()
            .map(|host| host.parse())
            .collect::<Result<_>>()?;
        ensure!(!origins.is_empty(), "`hosts` is empty");
        for Origin { endpoint, .. } in &origins {
            ensure!(
                policy.route(endpoint) == Route::Inspect,
                "{endpoint} is a tunnel, into which no credential can be put; use --allow-host or --allow-send"
            );
        }
        let mut variables = Vec::from_iter(entry.env.clone());
        let supply = match &entry.from {
            network::Source::Env(name) => {
                variables.push(name.clone());
                Supply::Env(name.clone())
            }
            network::Source::File(path) => {
                let path = dirs.expand(path)?;
                let real = path.canonicalize().unwrap_or_else(|_| path.clone());
                let hidden = !policy.cage_may_see(&path)
                    || policy.treatment(&real, false) == Treatment::Masked;
                ensure!(
                    hidden,
                    "the cage can read {}; keep it where the cage does not see it",
                    path.display()
                );
                Supply::File(path)
            }
            network::Source::Command(words) => {
                ensure!(!words.is_empty(), "`command` is empty");
                command::check(policy, words)?;
                Supply::Command(words.clone())
            }
        };
        for name in &variables {
            let valid =
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(valid, "`{name}` is not the name of a variable");
        }
        let source = Source::new(supply, entry.username.clone());
        // A credential for a host that this run cannot reach does not have to be there.
        if origins
            .iter()
            .any(|origin| policy.knows_host(&origin.endpoint.host))
        {
            source.read_now()?;
        }
        let header = entry.header.as_deref().unwrap_or("authorization");
        Ok(Self {
            origins,
            scope: Scope::Host,
            needs: Vec::new(),
            header: header
                .parse()
                .with_context(|| format!("`{header}` is not a header"))?,
            placeholder: placeholder("", &format!("credential-{}", index + 1)),
            variables,
            source,
        })
    }
}
