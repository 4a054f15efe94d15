//! The servers that Claude Code's plugins bring, which the gateway does not take over.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{MAX_BYTES, PROJECT_FILE, config_folder};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::policy::Policy;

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
