//! The rules, and the [`Policy`] that decides every action by them.
//!
//! This folder is pure: it reads no file and no environment variable. `host::config` finds the
//! config files, and answers what a [`build::Builder`] has to know about the disk.

mod action;
mod blocks;
pub mod build;
pub mod built_in;
mod commands;
pub mod config_file;
mod describe;
mod files;
pub mod findings;
pub mod git_config;
pub mod glob;
mod grant;
mod host;
mod host_index;
mod index;
mod kernel;
mod network;
mod opening;
mod path;
pub mod profile;
mod question;
mod reach;
mod remote;
mod rule;
pub mod secrets;
pub mod sections;
mod spec;
mod tools;
pub mod untrusted;
pub mod url_pattern;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

pub use action::{Action, Decision, Intent, ShellCommand, State, Verdict};
pub use files::{Content, SYSTEM};
pub use glob::names_match;
pub use grant::Grant;
pub use host::{Endpoint, Host};
pub use path::Roots;
pub use profile::BUILT_IN as PROFILES;
pub use question::Question;
pub use reach::Reach;
pub use remote::{Forge, Remote};
pub use spec::Test;

use rule::Kinds;
pub use rule::Rule;

/// The values of the policy flags, or of the keys that mirror them in a config file.
#[derive(Clone, Debug, Default)]
pub struct FlagValues {
    pub profile: Option<String>,
    pub policy: Vec<PathBuf>,
    pub allow_host: Vec<String>,
    pub allow_send: Vec<String>,
    pub tunnel: Vec<String>,
    pub resolve: Vec<String>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    pub allow_secret: Vec<PathBuf>,
    pub env: Vec<String>,
    pub publish: Vec<u16>,
    pub host_port: Vec<u16>,
}

/// A model or login host of the agent. It stays open after a secret was read.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct AgentHost {
    pub endpoint: Endpoint,
    /// What may be asked of it, as `METHOD /path/glob`; all else is denied.
    pub routes: Vec<String>,
}

/// What a policy is made for.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The canonical root of the project.
    pub project: PathBuf,
    pub agent: Option<String>,
    pub agent_hosts: Vec<AgentHost>,
    pub remotes: Vec<Remote>,
}

/// How the proxy treats a connection to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Route {
    /// Each request is read and decided.
    Inspect,
    /// Passed on unread, at the owner's word.
    Tunnel,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub profile: String,
    pub subject: Subject,
    /// Host paths outside the project that the cage shows read-only; absolute and existing.
    pub readable: Vec<PathBuf>,
    /// Host paths outside the project that the cage shows writable; absolute and existing.
    pub writable: Vec<PathBuf>,
    /// Secret files that the agent may read. Opening one closes its egress.
    pub allowed_secrets: Vec<PathBuf>,
    /// The config, policy and profile files that this policy was made from.
    pub named_files: Vec<PathBuf>,
    /// Variables that pass into the cage beside the built-in list.
    pub env: Vec<String>,
    pub publish: Vec<u16>,
    pub host_ports: Vec<u16>,
    /// What the owner has granted with `blindado allow`, or by an answer.
    pub granted: Vec<Grant>,
    /// Whether hosts that were allowed for later runs hold under this profile.
    pub configured_hosts: bool,
    /// The agent's own MCP servers that the gateway starts in cages which reach no host.
    pub contained_servers: Vec<String>,
    /// Whether the server called `ide` is the link to the owner's editor.
    pub has_editor: bool,
    pub sections: sections::Sections,
    /// What the owner should hear about the configuration, such as an untrusted project file.
    pub warnings: Vec<String>,
    /// Part of the project's file was ignored, for want of trust.
    pub awaits_trust: bool,
    /// The tests in the config files, for `check`.
    pub tests: Vec<Test>,
    rules: Vec<Rule>,
    names: files::Names,
    pins: BTreeMap<Host, IpAddr>,
    roots: path::Roots,
    /// A policy file has taken the profile's place.
    complete: bool,
    /// Made on first use, since a hook call needs none.
    index: std::sync::OnceLock<index::Index>,
}

impl Policy {
    fn empty(profile: String, subject: Subject, roots: path::Roots, complete: bool) -> Self {
        Self {
            profile,
            subject,
            readable: Vec::new(),
            writable: Vec::new(),
            allowed_secrets: Vec::new(),
            named_files: Vec::new(),
            env: Vec::new(),
            publish: Vec::new(),
            host_ports: Vec::new(),
            granted: Vec::new(),
            contained_servers: Vec::new(),
            has_editor: false,
            configured_hosts: true,
            sections: sections::Sections::default(),
            warnings: Vec::new(),
            awaits_trust: false,
            tests: Vec::new(),
            rules: Vec::new(),
            names: files::Names::default(),
            pins: BTreeMap::new(),
            roots,
            complete,
            index: Default::default(),
        }
    }

    pub fn home(&self) -> &Path {
        &self.roots.home
    }

    /// The project, and what else is shown writable.
    pub fn changeable(&self) -> impl Iterator<Item = &Path> {
        let all = self.writable.iter().chain([&self.subject.project]);
        all.map(AsRef::as_ref)
    }

    /// Paths are matched as they are spelled, after `.` and `..` are collapsed.
    pub fn decide(&self, action: &Action, state: &State) -> Decision {
        self.decide_knowing(action, Content::Unknown, state)
    }

    /// As [`Policy::decide`], for a caller that has looked at the content of the action's file.
    pub fn decide_knowing(&self, action: &Action, content: Content, state: &State) -> Decision {
        let file = |kind, path| self.decide_file(kind, path, content, state);
        match action {
            Action::Read(path) => file(Kinds::READ, path),
            Action::Write(path) => file(Kinds::WRITE, path),
            Action::Delete(path) => file(Kinds::DELETE, path),
            Action::Shell(shell) => self.decide_command(shell, state),
            Action::Connect(endpoint) => self.decide_connect(endpoint, state),
            Action::Request {
                endpoint,
                method,
                path,
                intent,
            } => self.decide_request(endpoint, (method, path, *intent), state),
            Action::Tool {
                server,
                tool,
                arguments,
            } => self.decide_tool((server, tool, arguments), state),
        }
    }

    fn rules_for(&self, kind: Kinds, state: &State) -> impl Iterator<Item = &Rule> + use<'_> {
        let state = *state;
        self.rules
            .iter()
            .filter(move |rule| rule.applies(kind, &state))
    }
}

/// What the rules make of one file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Ordinary,
    /// Changing it needs a yes: the host would run it, or an agent obey it.
    Protected,
    /// A rule denies changing it.
    ReadOnly,
    /// A rule denies reading it.
    Masked,
    /// Its name is that of a key or of a certificate: masked if its content is a secret.
    MaskedIfSecret,
}
