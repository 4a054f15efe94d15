//! One brokered credential: where it may go, and what stands for it in the cage.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, HeaderName};

use super::login::Login;
use crate::base::dirs::Dirs;
use crate::host::credentials::agent::Key;
use crate::host::credentials::source::{Origin, Source};
use crate::policy::sections::network;
use crate::policy::{Endpoint, Policy, Route, Treatment};
use crate::workers::egress::Origin;

pub struct Credential {
    pub origins: Vec<Origin>,
    /// For a git remote's token, the one repository that it is for, without `.git`.
    pub repository: Option<String>,
    pub header: HeaderName,
    pub placeholder: String,
    /// The cage's variables that hold the placeholder.
    pub variables: Vec<String>,
    pub source: Source,
}

/// A placeholder is no secret: it only has a meaning on the way out of its cage. It is the same in
/// every run, since agents remember which key they were told to use.
pub fn placeholder(prefix: &str, name: &str) -> String {
    format!(
        "{prefix}blindado-placeholder-for-{}",
        name.to_lowercase().replace('_', "-")
    )
}

impl Credential {
    pub fn agent_key(model: &Origin, key: &Key, value: &str) -> Result<Self> {
        let source = Source::of_value(value, &key.env)?;
        let others = key.also.iter().map(|host| host.parse());
        Ok(Self {
            origins: others.chain([Ok(model.clone())]).collect::<Result<_>>()?,
            repository: None,
            header: key.header.parse()?,
            placeholder: placeholder(&key.prefix, &key.env),
            variables: vec![key.env.clone()],
            source,
        })
    }

    pub fn of_login(login: Arc<Login>, origins: Vec<Origin>) -> Self {
        Self {
            origins,
            repository: None,
            header: AUTHORIZATION,
            placeholder: login.store.access_placeholder(),
            variables: Vec::new(),
            source: Source::new(Origin::Login(login), None),
        }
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
        let origin = match &entry.from {
            network::Source::Env(name) => {
                variables.push(name.clone());
                Origin::Env(name.clone())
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
                Origin::File(path)
            }
            network::Source::Command(words) => {
                ensure!(!words.is_empty(), "`command` is empty");
                for word in words
                    .iter()
                    .map(Path::new)
                    .filter(|word| word.is_absolute())
                {
                    ensure!(
                        !policy.cage_may_change(word),
                        "the cage can change {}, which would run on the host",
                        word.display()
                    );
                }
                Origin::Command(words.clone())
            }
        };
        for name in &variables {
            let valid =
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(valid, "`{name}` is not the name of a variable");
        }
        let source = Source::new(origin, entry.username.clone());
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
            repository: None,
            header: header
                .parse()
                .with_context(|| format!("`{header}` is not a header"))?,
            placeholder: placeholder("", &format!("credential-{}", index + 1)),
            variables,
            source,
        })
    }

    /// Whether this is one of its hosts, by any scheme: port 80 is the same service as 443.
    pub fn is_for(&self, endpoint: &Endpoint) -> bool {
        let web = |port| [80, 443].contains(&port);
        self.origins.iter().any(|Origin { endpoint: own, .. }| {
            own.host == endpoint.host
                && (own.port == endpoint.port || web(own.port) && web(endpoint.port))
        })
    }

    /// Whether a request for this path is its business.
    pub fn guards(&self, endpoint: &Endpoint, path: &str) -> bool {
        let inside = |repository: &String| git_repository(path) == Some(repository);
        self.is_for(endpoint) && self.repository.as_ref().is_none_or(inside)
    }
}

/// The repository, without `.git`, if `path` is one of git's protocol.
pub fn git_repository(path: &str) -> Option<&str> {
    let services = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];
    let repository = services
        .iter()
        .find_map(|service| path.strip_suffix(service));
    let repository = repository.or_else(|| Some(path.split_once("/info/lfs/")?.0))?;
    Some(repository.strip_suffix(".git").unwrap_or(repository))
}
