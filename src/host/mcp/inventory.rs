//! Every configured server: where it comes from, how it starts, and whether it is pinned.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::claude;
use super::lock::Locks;
use super::others::Dialect;
use super::variables::expand;
use crate::base::dirs::Dirs;
use crate::host::agents::hook::Protocol;
use crate::policy::Policy;
use crate::policy::sections::mcp::{ProjectAccess, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// blindado's own configuration.
    Config,
    /// The owner's settings of an agent, and its plugins.
    User,
    /// The same, for this project alone.
    #[serde(rename = "user")]
    Local,
    /// The project's `.mcp.json`.
    Project,
    /// The machine's `managed-mcp.json`.
    Managed,
    CommandLine,
}

/// `${NAME}` is not yet expanded here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    Local(Vec<String>),
    Remote(String),
    /// Why the gateway cannot start it.
    Unusable(String),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub scope: Scope,
    pub launch: Launch,
    /// False for a server that the project brings, until the owner trusts it. It does not start.
    pub trusted: bool,
    /// Its definition, joined with its `[mcp.servers]` table. `project` is always set.
    pub settings: Server,
    /// Its definition in the agent's own format.
    pub(super) original: Option<Value>,
    /// The hash of each pinned tool, by name; none if the server is not pinned.
    pub pinned: Option<BTreeMap<String, String>>,
}

/// A server as some file gives it.
pub(super) struct Listed {
    pub name: String,
    pub scope: Scope,
    pub trusted: bool,
    pub server: Result<Server>,
    pub(super) original: Option<Value>,
}

/// The servers that any agent has in this policy's project, by name, without a look at their pins.
pub fn configured(dirs: &Dirs, policy: &Policy) -> Vec<Entry> {
    let others = [Protocol::Codex, Protocol::Gemini, Protocol::Opencode].map(Dialect::of);
    let others = others
        .into_iter()
        .flatten()
        .flat_map(|dialect| dialect.servers(dirs));
    join(
        others
            .chain(claude::servers(dirs, &policy.subject.project))
            .collect(),
        policy,
    )
}

/// The servers of this policy's project, by name. Starts none of them.
pub fn inventory(dirs: &Dirs, policy: &Policy) -> Result<Vec<Entry>> {
    let locks = Locks::new(dirs, &policy.subject.project);
    let mut entries = configured(dirs, policy);
    for entry in &mut entries {
        entry.pinned = locks.find(&entry.name)?.map(|found| {
            let tools = found.pins.tools.into_iter();
            tools.map(|(name, pin)| (name, pin.sha256)).collect()
        });
    }
    Ok(entries)
}

/// Adds blindado's own servers, which replace others of the same name. A server that is not
/// trusted never displaces one that is.
pub(super) fn join(mut listed: Vec<Listed>, policy: &Policy) -> Vec<Entry> {
    let own = policy.sections.mcp.servers.iter();
    let own = own.filter(|(_, server)| server.is_defined());
    listed.extend(own.map(|(name, server)| Listed {
        name: name.clone(),
        scope: Scope::Config,
        trusted: true,
        server: Ok(server.clone()),
        original: None,
    }));
    listed.sort_by_key(|one| one.trusted);
    let by_name: BTreeMap<_, _> = listed.into_iter().map(|l| (l.name.clone(), l)).collect();
    let entries = by_name.into_values().map(|one| Entry::new(one, policy));
    entries.collect()
}

impl Entry {
    /// A server from the command line.
    pub fn given(name: Option<String>, server: Server, policy: &Policy) -> Self {
        let listed = Listed {
            name: name.unwrap_or_else(|| default_name(&server)),
            scope: Scope::CommandLine,
            trusted: true,
            server: Ok(server),
            original: None,
        };
        Self::new(listed, policy)
    }

    fn new(listed: Listed, policy: &Policy) -> Self {
        let table = policy.sections.mcp.servers.get(&listed.name);
        let mut settings = table.cloned().unwrap_or_default();
        let launch = match listed.server {
            Err(error) => Launch::Unusable(format!("{error:#}")),
            Ok(given) => {
                settings.env = given.env.into_iter().chain(settings.env).collect();
                settings.headers = given.headers.into_iter().chain(settings.headers).collect();
                settings.allow_read.extend(given.allow_read);
                match (given.command, given.url) {
                    (Some(command), None) => Launch::Local([vec![command], given.args].concat()),
                    (None, Some(url)) => Launch::Remote(url),
                    _ => Launch::Unusable("it needs either `command` or `url`".into()),
                }
            }
        };
        let needs_project = matches!(&launch, Launch::Local(command)
            if listed.scope == Scope::Project || own_file(command).is_some_and(|file| in_project(policy, &file)));
        settings.project.get_or_insert(match needs_project {
            true => ProjectAccess::Read,
            false => ProjectAccess::None,
        });
        Self {
            name: listed.name,
            scope: listed.scope,
            launch,
            trusted: listed.trusted,
            settings,
            original: listed.original,
            pinned: None,
        }
    }
}

/// Whether `path` is in the project. Desktop clients start their servers in the home folder or in
/// `/`, and neither counts as a project.
pub(super) fn in_project(policy: &Policy, path: &Path) -> bool {
    let project = &policy.subject.project;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    path.starts_with(project) && !home.is_some_and(|home| home.starts_with(project))
}

/// The programs that start others, and so say nothing of which server is meant.
const RUNNERS: [&str; 11] = [
    "node", "npx", "bun", "bunx", "deno", "python", "python3", "uv", "uvx", "sh", "bash",
];

/// The word of a command that names the server: the program, or what a runner is given.
fn subject(command: &[String]) -> Option<&str> {
    let (program, arguments) = command.split_first()?;
    let is_runner = RUNNERS
        .iter()
        .any(|name| Path::new(program).ends_with(name));
    let mut operands = arguments
        .iter()
        .filter(|word| !word.starts_with('-') && *word != "run");
    Some(operands.next().filter(|_| is_runner).unwrap_or(program))
}

/// The server's own script or program, where its command gives that as a path.
pub(super) fn own_file(command: &[String]) -> Option<PathBuf> {
    let word = subject(command).filter(|&word| word != command[0] || word.contains('/'));
    let path = word.and_then(|word| std::path::absolute(expand(word).ok()?).ok());
    path.filter(|path| path.is_file())
}

fn default_name(server: &Server) -> String {
    if let Some(url) = &server.url {
        let host = url::Url::parse(url).map(|url| url.host_str().map(str::to_owned));
        return host.ok().flatten().unwrap_or("remote".into());
    }
    let command: Vec<_> = server.command.iter().chain(&server.args).cloned().collect();
    let word = subject(&command).unwrap_or_default();
    let last = word.rsplit('/').next().unwrap_or(word);
    last.split('@').next().unwrap_or(last).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_for_its_package_or_script() {
        let name = |toml| default_name(&toml::from_str(toml).unwrap());
        assert_eq!(
            name("command = 'npx'\nargs = ['-y', '@a/forge@1.2']"),
            "forge"
        );
        assert_eq!(name("command = '/opt/forge'\nargs = ['stdio']"), "forge");
        assert_eq!(
            name("url = 'https://mcp.example.com/a?key=b'"),
            "mcp.example.com"
        );
    }
}
