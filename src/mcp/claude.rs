//! Claude Code's lists of servers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::inventory::{Listed, join};
use super::{Entry, Origin};
use crate::dirs::Dirs;
use crate::policy::sections::mcp::Server;
use crate::policy::{Policy, trust};
use crate::text;

/// While this file exists, Claude Code starts the servers in it and no others.
pub const MANAGED: &str = "/etc/claude-code/managed-mcp.json";
const PROJECT_FILE: &str = ".mcp.json";
/// The owner's file also holds their history.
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

    fn listed(self, origin: Origin, trusted: bool) -> Vec<Listed> {
        let one = |(name, value): (String, Value)| Listed {
            name,
            origin,
            trusted,
            server: server(&value),
            original: Some(value),
        };
        self.mcp_servers.into_iter().map(one).collect()
    }
}

/// A file that cannot be read stands in the list as a server that cannot be started.
fn or_unusable(servers: Result<Vec<Listed>>, path: &Path, origin: Origin) -> Vec<Listed> {
    match servers {
        Ok(servers) => servers,
        Err(error) if text::is_not_found(&error) && origin != Origin::CommandLine => Vec::new(),
        Err(error) => vec![Listed {
            name: path.display().to_string(),
            origin,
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
        let listed = file.map(|(_, file)| file.listed(Origin::Managed, true));
        return or_unusable(listed, managed, Origin::Managed);
    }
    let folder = config_folder().unwrap_or(dirs.home.clone());
    let (path, mut local) = (folder.join(".claude.json"), File::default());
    let user = File::read(&path, MAX_OWN_BYTES).map(|(_, mut file)| {
        local = file.projects.remove(project).unwrap_or_default();
        file.listed(Origin::User, true)
    });
    let mut all = or_unusable(user, &path, Origin::User);

    // Claude Code also reads the file in the folder where it starts, and in those between.
    let cwd = std::env::current_dir().unwrap_or_default();
    let below = cwd.ancestors().filter(|dir| dir.starts_with(project));
    let mut folders: Vec<_> = below.filter(|&dir| dir != project).collect();
    folders.push(project);
    for path in folders.iter().rev().map(|dir| dir.join(PROJECT_FILE)) {
        let brought = or_unusable(brought(dirs, project, &path), &path, Origin::Project);
        let wanted = |one: &Listed| !local.disabled_mcpjson_servers.contains(&one.name);
        all.extend(brought.into_iter().filter(wanted));
    }
    let disabled = std::mem::take(&mut local.disabled_mcp_servers);
    all.extend(local.listed(Origin::User, true));
    all.retain(|one| !disabled.contains(&one.name));
    all
}

fn brought(dirs: &Dirs, project: &Path, path: &Path) -> Result<Vec<Listed>> {
    let (bytes, file) = File::read(path, MAX_BYTES)?;
    ensure!(
        path == project.join(PROJECT_FILE),
        "a caged agent can write it, and only {PROJECT_FILE} at the project's top can be trusted"
    );
    let trusted = trust::is_trusted(dirs, project, path, &bytes)?;
    Ok(file.listed(Origin::Project, trusted))
}

/// A server's name as it stands in the names of its tools.
pub fn spelling(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Names the enabled plugins that bring servers. A managed list keeps those from starting.
pub fn plugin_warnings(dirs: &Dirs, policy: &Policy, managed: bool) -> Vec<String> {
    let json = |path: PathBuf| -> Value {
        let source = text::read(&path, MAX_BYTES).unwrap_or_default();
        serde_json::from_str(&source).unwrap_or_default()
    };
    let folder = config_folder().unwrap_or(dirs.home.join(".claude"));
    let installed = json(folder.join("plugins/installed_plugins.json"));
    let Some(plugins) = installed["plugins"].as_object() else {
        return Vec::new();
    };
    let shared = policy.subject.project.join(".claude");
    let settings = [
        shared.join("settings.local.json"),
        shared.join("settings.json"),
        folder.join("settings.json"),
    ]
    .map(json);
    let enabled = |name: &str| {
        settings
            .iter()
            .find_map(|s| s["enabledPlugins"][name].as_bool())
    };
    let has_servers = |install: &Value| {
        install["installPath"]
            .as_str()
            .map(Path::new)
            .is_some_and(|root| {
                let manifest = || json(root.join(".claude-plugin/plugin.json"));
                root.join(PROJECT_FILE).exists() || !manifest()["mcpServers"].is_null()
            })
    };
    let fate = match managed {
        true => "are not started",
        false => "run in the agent's cage, without the gateway",
    };
    let bringing = plugins.iter().filter(|(name, installs)| {
        enabled(name) == Some(true)
            && installs
                .as_array()
                .is_some_and(|all| all.iter().any(has_servers))
    });
    let warning = |(name, _)| {
        format!("the MCP servers of the plugin {name} {fate}; define them under [mcp.servers]")
    };
    bringing.map(warning).collect()
}

fn config_folder() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

/// Claude Code's flags about servers. It refuses them beside a managed list, so they are taken over.
#[derive(Default)]
pub struct Flags {
    /// Each is a file, or JSON.
    configs: Vec<String>,
    pub strict: bool,
}

impl Flags {
    pub fn take_from(command: &mut Vec<OsString>) -> Self {
        let mut flags = Self::default();
        let mut words = std::mem::take(command).into_iter().peekable();
        while let Some(word) = words.next_if(|word| word != "--") {
            if word == "--strict-mcp-config" {
                flags.strict = true;
            } else if let Some(config) = word.to_string_lossy().strip_prefix("--mcp-config=") {
                flags.configs.push(config.to_owned());
            } else if word == "--mcp-config" {
                while let Some(value) =
                    words.next_if(|word| !word.to_string_lossy().starts_with('-'))
                {
                    flags.configs.push(value.to_string_lossy().into_owned());
                }
            } else {
                command.push(word);
            }
        }
        command.extend(words);
        flags
    }

    /// The servers of a Claude Code that was started with these flags.
    pub fn entries(&self, dirs: &Dirs, policy: &Policy) -> Vec<Entry> {
        let project = &policy.subject.project;
        let mut all = Vec::new();
        if !self.strict {
            all = servers(dirs, project);
        }
        if !Path::new(MANAGED).exists() {
            all.extend(self.configs.iter().flat_map(|one| given(dirs, policy, one)));
        }
        let mut entries = join(all, policy);
        entries.retain(|entry| !self.strict || entry.origin != Origin::Config);
        entries
    }
}

fn given(dirs: &Dirs, policy: &Policy, config: &str) -> Vec<Listed> {
    let origin = Origin::CommandLine;
    if config.trim_start().starts_with('{') {
        let listed = serde_json::from_str(config).map(|file: File| file.listed(origin, true));
        return or_unusable(listed.map_err(Into::into), "--mcp-config".as_ref(), origin);
    }
    let read = || {
        let (project, named) = (&policy.subject.project, std::path::absolute(config)?);
        let real = named.canonicalize()?;
        let mut exposed = policy.writable.iter().chain([project]);
        if exposed.any(|dir| real.starts_with(dir) || named.starts_with(dir)) {
            return brought(dirs, project, &real);
        }
        Ok(File::read(&real, MAX_BYTES)?.1.listed(origin, true))
    };
    or_unusable(read(), config.as_ref(), origin)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_about_servers_are_taken() {
        let words = "claude --mcp-config a b -p go --strict-mcp-config -- --mcp-config=c";
        let mut command = words.split(' ').map(OsString::from).collect();
        let flags = Flags::take_from(&mut command);
        assert_eq!(command.join(" ".as_ref()), "claude -p go -- --mcp-config=c");
        assert!(flags.strict && flags.configs == ["a", "b"]);
    }
}
