//! Layers of configuration become one [`Policy`], which decides every action.

mod action;
mod blocks;
mod build;
mod built_in;
mod commands;
mod describe;
mod disk;
mod files;
mod glob;
mod grants;
mod host;
mod index;
mod kernel;
mod layer;
mod load;
mod network;
mod opening;
mod path;
mod profile;
mod question;
mod rule;
mod save;
pub mod secrets;
pub mod sections;
mod site;
mod spec;
mod tools;
pub mod trust;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

pub use action::{Action, Decision, Intent, State, Verdict};
pub use disk::real_path;
pub use files::SYSTEM;
pub use glob::names_match;
pub use grants::Grant;
pub use host::{Endpoint, Host};
pub use path::collapse;
pub use profile::BUILT_IN as PROFILES;
pub use question::Question;
pub use save::save_host;
pub use spec::Test;

use files::Content;
use rule::{Kinds, Rule};

/// The flags that shape a policy, shared by every command that asks one.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// lector, escritor, publicador, or a profile of your own [default: escritor]
    #[arg(short, long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Add the rules of a file, in TOML or in the Cirvix block format
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Let the agent read from a host; *.example.com covers its subdomains
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Let the agent read from a host and send to it
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_send: Vec<String>,
    /// Pass connections to a host unread, for other protocols and pinned certificates
    #[arg(long, value_name = "HOST:PORT")]
    pub tunnel: Vec<String>,
    /// Pin an allowed host to an address, which may be a private one
    #[arg(long, value_name = "HOST=ADDR")]
    pub resolve: Vec<String>,
    /// Show a file or folder outside the project, read-only
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// Show a file or folder outside the project, writable
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Show a secret file; opening it closes the network for the rest of the run
    #[arg(long, value_name = "PATH")]
    pub allow_secret: Vec<PathBuf>,
    /// Pass an environment variable into the cage
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,
    /// Make a port of the cage reachable on the host's loopback
    #[arg(long, value_name = "PORT")]
    pub publish: Vec<u16>,
    /// Make a port of the host's loopback reachable in the cage
    #[arg(long, value_name = "PORT")]
    pub host_port: Vec<u16>,
}

/// A model or login host of the agent. It stays open after a secret was read.
#[derive(Clone, Debug)]
pub struct AgentHost {
    pub endpoint: Endpoint,
    /// What may be asked of it, as `METHOD /path/glob`; all else is denied.
    pub routes: Vec<String>,
}

/// A git remote of the project, by its HTTP(S) address.
#[derive(Clone, Debug)]
pub struct Remote {
    pub endpoint: Endpoint,
    /// The repository's path, such as `/team/app.git`.
    pub path: String,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Secret files that the agent may read, at the price of its egress.
    pub allowed_secrets: Vec<PathBuf>,
    /// The config, policy and profile files that this policy was made from.
    pub named_files: Vec<PathBuf>,
    /// Variables that pass into the cage beside the built-in list.
    pub env: Vec<String>,
    pub publish: Vec<u16>,
    pub host_ports: Vec<u16>,
    pub sections: sections::Sections,
    /// What the owner should hear about the configuration, such as an untrusted project file.
    pub warnings: Vec<String>,
    /// Part of the project's file was ignored, for want of trust.
    pub awaits_trust: bool,
    /// The tests that the layers bring, for `check`.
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

    /// Pure: paths are matched as they are spelled, after `.` and `..` are collapsed.
    pub fn decide(&self, action: &Action, state: &State) -> Decision {
        let file = |kind, path| self.decide_file(kind, path, Content::Unknown, state);
        match action {
            Action::Read(path) => file(Kinds::READ, path),
            Action::Write(path) => file(Kinds::WRITE, path),
            Action::Delete(path) => file(Kinds::DELETE, path),
            Action::Shell { command, cwd } => self.decide_command(command, cwd, state),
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

#[cfg(test)]
mod tests;
