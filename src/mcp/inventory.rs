//! Every configured server: where it comes from, how it starts, and whether it is pinned.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::claude::{self, Listed};
use super::lock::Locks;
use crate::dirs::Dirs;
use crate::policy::Policy;
use crate::policy::sections::mcp::{ProjectAccess, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// blindado's own configuration.
    Config,
    /// The owner's Claude Code settings.
    User,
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
    pub origin: Origin,
    pub launch: Launch,
    /// False for a server that the project brings, until the owner trusts it. It does not start.
    pub trusted: bool,
    /// Its definition, joined with its `[mcp.servers]` table. `project` is always set.
    pub settings: Server,
    /// The hash of each pinned tool, by name; none if the server is not pinned.
    pub pinned: Option<BTreeMap<String, String>>,
}

/// The servers of this policy's project, by name. Starts none of them.
pub fn inventory(dirs: &Dirs, policy: &Policy) -> Result<Vec<Entry>> {
    let project = &policy.subject.project;
    let locks = Locks::new(dirs, Some(project));
    let mut entries = join(claude::servers(dirs, project)?, policy);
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
    let own = own.filter(|(_, server)| server.command.is_some() || server.url.is_some());
    listed.extend(own.map(|(name, server)| Listed {
        name: name.clone(),
        origin: Origin::Config,
        trusted: true,
        server: Ok(server.clone()),
    }));
    listed.sort_by_key(|one| one.trusted);
    let by_name: BTreeMap<_, _> = listed.into_iter().map(|l| (l.name.clone(), l)).collect();
    let entries = by_name.into_values().map(|one| Entry::new(one, policy));
    entries.collect()
}

impl Entry {
    pub(super) fn new(listed: Listed, policy: &Policy) -> Self {
        let table = policy.sections.mcp.servers.get(&listed.name);
        let mut settings = table.cloned().unwrap_or_default();
        // A server that the project brings is usually a program in the project.
        settings.project.get_or_insert(match listed.origin {
            Origin::Project => ProjectAccess::Read,
            _ => ProjectAccess::None,
        });
        let launch = match listed.server {
            Err(error) => Launch::Unusable(format!("{error:#}")),
            Ok(given) => {
                settings.env = given.env.into_iter().chain(settings.env).collect();
                settings.headers = given.headers.into_iter().chain(settings.headers).collect();
                match (given.command, given.url) {
                    (Some(command), None) => Launch::Local([vec![command], given.args].concat()),
                    (None, Some(url)) => Launch::Remote(url),
                    _ => Launch::Unusable("it needs either `command` or `url`".into()),
                }
            }
        };
        Self {
            name: listed.name,
            origin: listed.origin,
            launch,
            trusted: listed.trusted,
            settings,
            pinned: None,
        }
    }
}
