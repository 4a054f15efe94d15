//! Claude Code's lists of servers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Origin;
use crate::dirs::Dirs;
use crate::policy::sections::mcp::Server;
use crate::text;

/// While this file exists, Claude Code starts the servers in it and no others.
pub const MANAGED: &str = "/etc/claude-code/managed-mcp.json";
pub const PROJECT_FILE: &str = ".mcp.json";
const MAX_BYTES: u64 = 256 << 20;
const MAX_PROJECT_BYTES: u64 = 1 << 20;

/// A server as some file gives it.
pub struct Listed {
    pub name: String,
    pub origin: Origin,
    pub trusted: bool,
    pub server: Result<Server>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    mcp_servers: Map<String, Value>,
    disabled_mcp_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    projects: BTreeMap<PathBuf, File>,
}

/// The servers that Claude Code would start in `project`. Of two with one name, the later wins.
pub fn servers(dirs: &Dirs, project: &Path) -> Result<Vec<Listed>> {
    if let Some((_, managed)) = read(Path::new(MANAGED), MAX_BYTES)? {
        return Ok(listed(managed.mcp_servers, Origin::Managed, true).collect());
    }
    let folder = std::env::var_os("CLAUDE_CONFIG_DIR").map_or(dirs.home.clone(), PathBuf::from);
    let (_, mut user) = read(&folder.join(".claude.json"), MAX_BYTES)?.unwrap_or_default();
    let local = user.projects.remove(project).unwrap_or_default();
    let mut all: Vec<_> = listed(user.mcp_servers, Origin::User, true).collect();
    if let Some((source, shared)) = read(&project.join(PROJECT_FILE), MAX_PROJECT_BYTES)? {
        let trusted = is_trusted(dirs, project, &source);
        let brought = listed(shared.mcp_servers, Origin::Project, trusted);
        all.extend(brought.filter(|one| !local.disabled_mcpjson_servers.contains(&one.name)));
    }
    all.extend(listed(local.mcp_servers, Origin::User, true));
    all.retain(|one| !local.disabled_mcp_servers.contains(&one.name));
    Ok(all)
}

fn is_trusted(_dirs: &Dirs, _project: &Path, _source: &str) -> bool {
    false
}

fn read(path: &Path, limit: u64) -> Result<Option<(String, File)>> {
    let source = match text::read(path, limit) {
        Err(error) if text::is_not_found(&error) => return Ok(None),
        source => source?,
    };
    let file = serde_json::from_str(&source)
        .with_context(|| format!("cannot read the MCP servers in {}", path.display()))?;
    Ok(Some((source, file)))
}

fn listed(
    servers: Map<String, Value>,
    origin: Origin,
    trusted: bool,
) -> impl Iterator<Item = Listed> {
    servers.into_iter().map(move |(name, value)| Listed {
        name,
        origin,
        trusted,
        server: server(value),
    })
}

fn server(value: Value) -> Result<Server> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Definition {
        r#type: Option<String>,
        command: Option<String>,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        url: Option<String>,
        headers: BTreeMap<String, String>,
        headers_helper: Option<String>,
    }
    let given: Definition = serde_json::from_value(value)?;
    match given.r#type.as_deref() {
        None | Some("stdio" | "http" | "streamable-http") => {}
        Some(other) => bail!("the gateway speaks stdio and Streamable HTTP, not `{other}`"),
    }
    if given.headers_helper.is_some() {
        bail!("the gateway runs no `headersHelper`; give `headers` instead");
    }
    Ok(Server {
        command: given.command,
        args: given.args,
        env: given.env,
        url: given.url,
        headers: given.headers,
        ..Server::default()
    })
}
