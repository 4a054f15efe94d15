//! The servers in the owner's settings of Codex, Gemini CLI and opencode.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Scope;
use super::inventory::Listed;
use crate::base::dirs::Dirs;
use crate::host::agents::Edit;
use crate::host::agents::hook::Protocol;
use crate::host::agents::settings::read_table;
use crate::policy::sections::mcp::Server;

/// The keys that say how a server is started or reached, in any of the three formats.
const LAUNCH_KEYS: &str = "args auth bearer_token_env_var command cwd env env_http_headers env_vars environment \
    headers httpUrl http_headers oauth scopes type url";

/// How an agent writes its servers down.
#[derive(Clone, Copy)]
pub struct Dialect {
    agent: Protocol,
    files: &'static [&'static str],
    key: &'static str,
}

impl Dialect {
    pub fn of(agent: Protocol) -> Option<Self> {
        let (files, key): (&[_], _) = match agent {
            Protocol::Claude => return None,
            Protocol::Codex => (&["config.toml"], "mcp_servers"),
            Protocol::Gemini => (&["settings.json"], "mcpServers"),
            Protocol::Opencode => (&["opencode.json", "opencode.jsonc"], "mcp"),
        };
        Some(Self { agent, files, key })
    }

    fn folder(self, dirs: &Dirs) -> PathBuf {
        let (variable, default, below) = match self.agent {
            Protocol::Codex => ("CODEX_HOME", ".codex", ""),
            Protocol::Gemini => ("GEMINI_CLI_HOME", "", ".gemini"),
            _ => ("XDG_CONFIG_HOME", ".config", "opencode"),
        };
        let moved = std::env::var_os(variable).map(PathBuf::from);
        moved
            .filter(|path| path.is_absolute())
            .unwrap_or(dirs.home.join(default))
            .join(below)
    }

    /// A file that cannot be read has none; the agent's own start then names the fault.
    pub(super) fn servers(self, dirs: &Dirs) -> Vec<Listed> {
        let table = |name: &&str| {
            read_table(&self.folder(dirs).join(name)).ok()?[self.key]
                .as_object()
                .cloned()
        };
        let all = self.files.iter().filter_map(table).flatten();
        let listed = |(name, definition): (String, Value)| Listed {
            name,
            scope: Scope::User,
            trusted: true,
            server: self.server(&definition),
            original: Some(definition),
        };
        all.filter(|(_, definition)| definition["enabled"] != false)
            .map(listed)
            .collect()
    }

    fn server(self, given: &Value) -> Result<Server> {
        ensure!(
            given["type"] != "sse",
            "the gateway speaks stdio and Streamable HTTP, not `sse`; `direct = true` under [mcp.servers.NAME] leaves it to the agent"
        );
        let text = |value: &Value| value.as_str().map(|text| self.with_our_variables(text));
        let list = |key: &str| given[key].as_array().into_iter().flatten().filter_map(text);
        let table = |keys: &[&str]| {
            let entries = keys
                .iter()
                .filter_map(|&key| given[key].as_object())
                .flatten();
            BTreeMap::from_iter(
                entries.filter_map(|(name, value)| Some((name.clone(), text(value)?))),
            )
        };
        let mut words = text(&given["command"])
            .into_iter()
            .chain(list("command"))
            .chain(list("args"));
        let mut server = Server {
            command: words.next(),
            args: words.collect(),
            url: text(&given["httpUrl"]).or(text(&given["url"])),
            env: table(&["env", "environment"]),
            headers: table(&["headers", "http_headers"]),
            ..Server::default()
        };
        let variable = |name: &str| format!("${{{name}}}");
        let is_set = |name: &String| std::env::var_os(name).is_some();
        server.env.extend(
            list("env_vars")
                .filter(is_set)
                .map(|name| (name.clone(), variable(&name))),
        );
        let named = table(&["env_http_headers"])
            .into_iter()
            .filter(|(_, name)| is_set(name));
        server
            .headers
            .extend(named.map(|(header, name)| (header, variable(&name))));
        let bearer = text(&given["bearer_token_env_var"]);
        (server.headers).extend(bearer.map(|name| {
            (
                "Authorization".into(),
                format!("Bearer {}", variable(&name)),
            )
        }));
        Ok(server)
    }

    /// Spells the agent's references to variables as `${NAME}`.
    fn with_our_variables(self, text: &str) -> String {
        if self.agent == Protocol::Opencode {
            return text.replace("{env:", "${");
        }
        let mut parts = text.split('$');
        let mut spelled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            match part.split_at(end.unwrap_or(part.len())) {
                (name, rest) if self.agent == Protocol::Gemini && !name.is_empty() => {
                    spelled += &format!("${{{name}}}{rest}")
                }
                _ => spelled += &format!("${part}"),
            }
        }
        spelled
    }

    /// What makes the agent start `command` for this server, or leave the server out if there is none.
    /// Its other settings, such as a list of tools, stay.
    pub fn edits(
        self,
        name: &str,
        original: Option<&Value>,
        command: Option<[&str; 5]>,
    ) -> Vec<Edit> {
        let definition = command.map(|command| {
            let mut kept = original
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            kept.retain(|key, _| !LAUNCH_KEYS.split_whitespace().any(|launch| launch == key));
            let mut definition = match self.agent {
                Protocol::Opencode => json!({"type": "local", "command": command}),
                _ => json!({"command": command[0], "args": command[1..]}),
            };
            crate::host::agents::settings::merge(&mut definition, kept.into());
            definition
        });
        let edit = |file: &&str| Edit::new(file, &[self.key, name], definition.clone().into());
        self.files.iter().map(edit).collect()
    }
}
