//! Claude Code's lists of servers.

pub mod flags;
mod plugins;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use flags::Flags;

use super::inventory::Listed;
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::config::trust;
use crate::host::mcp::Scope;
use crate::policy::sections::mcp::Server;

/// While this file exists, Claude Code starts the servers in it and no others.
pub const MANAGED: &str = "/etc/claude-code/managed-mcp.json";
const PROJECT_FILE: &str = ".mcp.json";
/// The owner's file can be large, because it also holds their history.
const MAX_OWN_BYTES: u64 = 256 << 20;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    mcp_servers: Map<String, Value>,
    disabled_mcp_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    projects: BTreeMap<PathBuf, File>,
}

impl File {
    fn read(path: &Path, limit: u64) -> Result<(Vec<u8>, Self)> {
        let bytes = text::read_bytes(path, limit)?;
        let file = serde_json::from_str(&text::decode(&bytes)?)?;
        Ok((bytes, file))
    }

    fn listed(self, scope: Scope, trusted: bool) -> Vec<Listed> {
        let one = |(name, value): (String, Value)| Listed {
            name,
            scope,
            trusted,
            server: server(&value),
            original: Some(value),
        };
        self.mcp_servers.into_iter().map(one).collect()
    }
}

/// An unreadable file is listed as one server that cannot be started, so that its error is shown.
fn or_unusable(servers: Result<Vec<Listed>>, path: &Path, scope: Scope) -> Vec<Listed> {
    match servers {
        Ok(servers) => servers,
        Err(error) if text::is_not_found(&error) && scope != Scope::CommandLine => Vec::new(),
        Err(error) => vec![Listed {
            name: path.display().to_string(),
            scope,
            trusted: true,
            server: Err(error.context("the file cannot be used")),
            original: None,
        }],
    }
}

/// The servers that Claude Code would start in `project`. Of two with one name, the later wins.
pub fn servers(dirs: &Dirs, project: &Path) -> Vec<Listed> {
    let managed = Path::new(MANAGED);
    if managed.exists() {
        let file = File::read(managed, MAX_BYTES);
        let listed = file.map(|(_, file)| file.listed(Scope::Managed, true));
        return or_unusable(listed, managed, Scope::Managed);
    }
    let folder = config_folder().unwrap_or(dirs.home.clone());
    let (path, mut local) = (folder.join(".claude.json"), File::default());
    let user = File::read(&path, MAX_OWN_BYTES).map(|(_, mut file)| {
        local = file.projects.remove(project).unwrap_or_default();
        file.listed(Scope::User, true)
    });
    let mut all = plugins::servers(dirs, project);
    all.extend(or_unusable(user, &path, Scope::User));

    // Claude Code also reads the file in the folder where it starts, and in those between.
    let cwd = std::env::current_dir().unwrap_or_default();
    let below = cwd.ancestors().filter(|dir| dir.starts_with(project));
    let mut folders: Vec<_> = below.filter(|&dir| dir != project).collect();
    folders.push(project);
    for path in folders.iter().rev().map(|dir| dir.join(PROJECT_FILE)) {
        let brought = or_unusable(brought(dirs, project, &path), &path, Scope::Project);
        let wanted = |one: &Listed| !local.disabled_mcpjson_servers.contains(&one.name);
        all.extend(brought.into_iter().filter(wanted));
    }
    let disabled = std::mem::take(&mut local.disabled_mcp_servers);
    all.extend(local.listed(Scope::Local, true));
    all.retain(|one| {
        !disabled
            .iter()
            .any(|name| name.replace(':', "_") == one.name)
    });
    all
}

fn brought(dirs: &Dirs, project: &Path, path: &Path) -> Result<Vec<Listed>> {
    let (bytes, file) = File::read(path, MAX_BYTES)?;
    ensure!(
        path == project.join(PROJECT_FILE),
        "a caged agent can write it, and only {PROJECT_FILE} at the project's top can be trusted"
    );
    let trusted = trust::is_trusted(dirs, project, path, &bytes)?;
    Ok(file.listed(Scope::Project, trusted))
}

/// The owner's folder of Claude Code.
pub fn folder(dirs: &Dirs) -> PathBuf {
    config_folder().unwrap_or(dirs.home.join(".claude"))
}

fn config_folder() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

fn server(value: &Value) -> Result<Server> {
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
    // serde's message would quote the value, which may be a credential.
    let given = Definition::deserialize(value).ok();
    let given = given.context("a key of its definition has the wrong type")?;
    let way_out = "`direct = true` under [mcp.servers.NAME] leaves it to the agent";
    if let Some(kind) = given.r#type
        && !["stdio", "http", "streamable-http"].contains(&&*kind)
    {
        bail!("the gateway speaks stdio and Streamable HTTP, not `{kind}`; {way_out}");
    }
    ensure!(
        given.headers_helper.is_none(),
        "the gateway runs no `headersHelper`; {way_out}"
    );
    let program = given.command.as_deref().map(Path::new);
    ensure!(
        !program.is_some_and(|program| program.ends_with("blindado")),
        "it is a gateway already; define the server itself under [mcp.servers.NAME], \
         which then serves both here and for `blindado mcp --name NAME`"
    );
    Ok(Server {
        command: given.command,
        args: given.args,
        env: given.env,
        url: given.url,
        headers: given.headers,
        ..Server::default()
    })
}
