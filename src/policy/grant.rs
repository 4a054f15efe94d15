//! What the owner can grant with one answer, and what a refused action would need.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::findings::{Class, Finding, Target};
use super::network::NOT_HTTP;
use super::opening::Access;
use super::rule::{Hosts, Rule};
use super::spec::{List, Spec, built_in};
use super::url_pattern::UrlPath;
use super::{Action, Endpoint, Host, Intent, Policy, State, Verdict};
use crate::base::text::shell_word;

const SOURCE: &str = "blindado allow";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Reading from a host, as `--allow-host` spells it.
    Host(String),
    /// Reading a folder or a file, by its real path.
    Read(PathBuf),
    Publish(u16),
    HostPort(u16),
    Publicador,
    /// Reading one of the project's repositories with the owner's login, by [`super::Remote::name`].
    Repository(String),
    Signing,
    /// Every call of one MCP tool, as `SERVER/TOOL`.
    Tool(String),
    /// A secret file of the project, or one key in it, is for development only.
    Development {
        file: PathBuf,
        key: Option<String>,
    },
    /// The proxy puts the real value of a key into requests to this host.
    Binding {
        file: PathBuf,
        key: String,
        host: String,
    },
}

/// As the arguments of `blindado allow`.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flag, value) = match self {
            Self::Host(host) => ("", host.clone()),
            Self::Read(path) => ("--read ", path.display().to_string()),
            Self::Publish(port) => ("--publish ", port.to_string()),
            Self::HostPort(port) => ("--host-port ", port.to_string()),
            Self::Publicador => return f.write_str("--publicador"),
            Self::Repository(name) => ("--repository ", name.clone()),
            Self::Tool(name) => ("--tool ", name.clone()),
            Self::Signing => return f.write_str("--signing"),
            Self::Development { file, key: None } => ("--dev ", file.display().to_string()),
            Self::Development {
                file,
                key: Some(key),
            } => ("--dev ", format!("{}:{key}", file.display())),
            Self::Binding { file, key, host } => {
                ("--bind ", format!("{}:{key}={host}", file.display()))
            }
        };
        write!(f, "{flag}{}", shell_word(&value))
    }
}

impl Policy {
    pub fn has(&self, grant: &Grant) -> bool {
        match grant {
            Grant::Publish(port) => self.publish.contains(port),
            Grant::HostPort(port) => self.host_ports.contains(port),
            Grant::Publicador => self.profile == "publicador",
            _ => self.granted.contains(grant),
        }
    }

    pub fn with(&self, grant: &Grant) -> Result<Self> {
        let mut wider = self.clone();
        wider.extend(grant).map(|()| wider)
    }

    /// A rule that denies something still wins over a grant.
    pub fn extend(&mut self, grant: &Grant) -> Result<()> {
        let roots = &self.roots;
        let permit = |name, reason| built_in(name, Verdict::Permit, reason);
        match grant {
            _ if self.has(grant) => return Ok(()),
            Grant::Host(host) => self.rules.push(Access::Read.rule(host, SOURCE, roots)?),
            Grant::Binding { host, .. } => self.rules.push(Access::Send.rule(host, SOURCE, roots)?),
            Grant::Read(path) => {
                let spec = Spec {
                    action: List::of(&["fs.read"]),
                    ..permit("allow-read", "the owner allowed this path")
                };
                self.rules
                    .push(Rule::on_tree(spec, path, SOURCE.into(), roots)?);
                self.readable
                    .extend((!self.shows(path)).then(|| path.clone()));
            }
            Grant::Publish(port) => self.publish.push(*port),
            Grant::HostPort(port) => self.host_ports.push(*port),
            Grant::Publicador => self.move_up()?,
            Grant::Repository(name) => {
                let spec = Spec {
                    host: List::of(&["@remote"]),
                    ..permit(
                        "allow-repository",
                        "the owner allowed reading this repository",
                    )
                };
                let mut rule = Rule::new(spec, SOURCE.into(), roots)?;
                rule.hosts = vec![Hosts::Repository(name.clone())];
                self.rules.push(rule);
            }
            Grant::Signing | Grant::Tool(_) | Grant::Development { .. } => {}
        }
        self.granted.push(grant.clone());
        self.index = Default::default();
        Ok(())
    }

    /// Adds what the built-in publicador adds to escritor. No file is read again, since the agent has
    /// been at work meanwhile.
    fn move_up(&mut self) -> Result<()> {
        ensure!(
            self.profile == "escritor",
            "only a run of escritor can move up to publicador, and this is {}",
            self.profile
        );
        let publicador = super::built_in::profile("publicador").expect("it is built in")?;
        self.rules.retain(|rule| {
            !(publicador.disable.contains(&rule.name) && rule.source.starts_with("built-in "))
        });
        for (spec, source) in publicador.rules {
            self.rules.push(Rule::new(spec, source, &self.roots)?);
        }
        self.profile = "publicador".into();
        Ok(())
    }

    /// The grant of a host that no rule mentions, if reading from it could be granted.
    pub fn grant_for_host(&self, endpoint: &Endpoint, state: &State) -> Option<Grant> {
        let decision = self.decide_connect(endpoint, state);
        let is_unlisted = decision.verdict != Verdict::Deny || decision.rule.is_none();
        let is_public_name = matches!(&endpoint.host, Host::Name(name) if name.contains('.') && !name.starts_with('-'));
        let can_be = is_unlisted
            && is_public_name
            && !NOT_HTTP.contains(&endpoint.port)
            && !self.is_agent_host(endpoint);
        can_be.then(|| Grant::Host(endpoint.flag_value()))
    }

    /// What to ask the owner for next, so that a denied request or command could go ahead.
    pub fn grants_for(&self, action: &Action, state: &State) -> Vec<Grant> {
        let decision = self.decide(action, state);
        if decision.verdict != Verdict::Deny {
            return Vec::new();
        }
        let move_up = |is_of_use: &dyn Fn(&Self) -> bool| {
            let wider = self.with(&Grant::Publicador).ok();
            let helps = wider.is_some_and(|wider| {
                wider.decide(action, state).verdict != Verdict::Deny && is_of_use(&wider)
            });
            Vec::from_iter(helps.then_some(Grant::Publicador))
        };
        match action {
            Action::Request {
                endpoint,
                path,
                intent,
                ..
            } if decision.rule.is_none() => {
                let (remotes, sent) = (&self.subject.remotes, UrlPath::new(path));
                let Some(remote) = remotes.iter().find(|remote| remote.serves(endpoint, &sent))
                else {
                    let is_api = remotes.iter().any(|remote| remote.is_api(endpoint, path));
                    return match intent {
                        Intent::Read if !is_api => {
                            Vec::from_iter(self.grant_for_host(endpoint, state))
                        }
                        Intent::PushDiscovery => move_up(&|_| true),
                        // Tools report to their makers by POST, which is worth no question.
                        _ => Vec::new(),
                    };
                };
                match self.repositories_at(&remote.endpoint) {
                    _ if self.has(&Grant::Repository(remote.name())) => move_up(&|_| true),
                    missing => missing,
                }
            }
            Action::Shell(shell) => move_up(&|wider| {
                let can_leave = |finding: &Finding| match &finding.target {
                    Target::Request(request) => wider.verdict_on(request, state) != Verdict::Deny,
                    target => finding.class != Class::Send || *target == Target::Forge,
                };
                shell
                    .analysis
                    .iter()
                    .flat_map(|analysis| &analysis.findings)
                    .all(can_leave)
            }),
            _ => Vec::new(),
        }
    }

    /// The project's repositories on one server that are not granted yet.
    pub fn repositories_at(&self, server: &Endpoint) -> Vec<Grant> {
        let mut missing = Vec::new();
        for remote in self
            .subject
            .remotes
            .iter()
            .filter(|remote| remote.endpoint == *server)
        {
            let grant = Grant::Repository(remote.name());
            if !self.has(&grant) && !missing.contains(&grant) {
                missing.push(grant);
            }
        }
        missing
    }
}
