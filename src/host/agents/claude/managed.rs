//! Claude Code's managed settings, as the cage shows them. No project can override this layer.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Layers;
use crate::cage::mounts::Mount;
use crate::host::agents::hook::{CAGED_EXECUTABLE, Event};
use crate::host::agents::managed::{entries, folder};
use crate::host::agents::settings::{self, Table, merge};
use crate::host::agents::template::Facts;

pub const FOLDER: &str = "/etc/claude-code";
pub const MANAGED_SETTINGS: &str = "managed-settings.json";
const DROP_INS: &str = "managed-settings.d";
const RULES: &str = "CLAUDE.md";
/// The settings that run a command of the owner's, and that only managed ones may while
/// `allowManagedHooksOnly` is on.
pub const COMMANDS: [&str; 4] = [
    "hooks",
    "statusLine",
    "subagentStatusLine",
    "fileSuggestion",
];
/// Commands that fetch credentials, which the cage does not have.
const HELPERS: [&str; 6] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
    "proxyAuthHelper",
];
/// Variables that hold keys, whatever their names suggest.
pub const KEYS: [&str; 3] = [
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_ACCESS_KEY_ID",
    "AWS_BEARER_TOKEN_BEDROCK",
];

/// Claude Code's managed settings and owner rules, merged with the host's, for /etc/claude-code.
/// `pinned` are the variables that no settings file may change.
pub fn mounts(layers: &Layers, facts: &Facts, pinned: &[(String, String)]) -> Result<Vec<Mount>> {
    let host = Path::new(FOLDER);
    let mut rules = facts.rules.clone();
    if let Some(hosts) = settings::read_optional(&host.join(RULES))? {
        rules = format!("{rules}\n{hosts}");
    }
    let allows_hooks = facts.allowed.iter().any(|name| name == "allow_hooks");
    let mut merged = match allows_hooks {
        true => json!({}),
        false => owners_commands(layers),
    };
    let mut hosts = layers.managed.as_object().cloned().unwrap_or_default();
    remove_keys(&mut hosts);
    merge(&mut merged, hosts.into());
    merge(&mut merged, own_settings(allows_hooks));
    merge(
        &mut merged,
        json!({"env": Value::from_iter(pinned.iter().cloned())}),
    );
    let edits = facts
        .edits
        .iter()
        .filter(|edit| edit.file == MANAGED_SETTINGS);
    for edit in edits {
        merged.as_object_mut().and_then(|table| edit.apply(table));
    }
    let files = [(MANAGED_SETTINGS, format!("{merged:#}\n")), (RULES, rules)];
    let files = files.map(|(name, contents)| (host.join(name), contents));
    folder(host, host, files.into(), &[DROP_INS])
}

/// The hooks and status line of the owner's settings, of trusted ones and of plugins. As managed settings
/// they run although all other hooks are off.
pub fn owners_commands(layers: &Layers) -> Value {
    let mut commands = json!({});
    let switched_off = layers
        .trusted()
        .find_map(|settings| settings["disableAllHooks"].as_bool());
    if switched_off == Some(true) || forbids_hooks(&layers.managed) || forbids_hooks(&layers.remote)
    {
        return commands;
    }
    for settings in layers.trusted().rev() {
        let present = COMMANDS
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), settings.get(key)?.clone())));
        let mut own = Table::from_iter(present);
        settings::remove_credentials(&mut own, &[]);
        merge(&mut commands, own.into());
    }
    for plugin in &layers.plugins {
        merge(&mut commands, json!({"hooks": plugin.hooks()}));
    }
    commands
}

/// Whether an administrator's settings keep the owner's hooks from running.
pub fn forbids_hooks(settings: &Value) -> bool {
    settings["allowManagedHooksOnly"] == true || settings["disableAllHooks"] == true
}

/// Takes the model's keys, and the commands that fetch them, out of settings.
pub fn remove_keys(settings: &mut Table) {
    settings.retain(|key, _| !HELPERS.contains(&key.as_str()));
    if let Some(env) = settings.get_mut("env").and_then(Value::as_object_mut) {
        env.retain(|name, _| !is_key(name));
    }
}

pub fn is_key(variable: &str) -> bool {
    let is_models = ["ANTHROPIC_", "AWS_", "AZURE_", "CLAUDE_CODE_"]
        .iter()
        .any(|start| variable.starts_with(start));
    KEYS.contains(&variable) || is_models && crate::policy::secrets::is_credential_name(variable)
}

fn own_settings(allows_hooks: bool) -> Value {
    let events = [
        Event::PreToolUse,
        Event::PostToolUse,
        Event::PostToolUseFailure,
    ];
    let mut own = json!({
        "hooks": settings::hooks(&format!("{CAGED_EXECUTABLE} hook"), &events),
        "disableAllHooks": false,
        // Its sandbox needs namespaces, which the cage refuses.
        "sandbox": {"enabled": false, "failIfUnavailable": false},
        // Both act on the owner's other accounts, from the provider's side.
        "disableArtifact": true,
        "disableClaudeAiConnectors": true,
        // With these in its own `env`, a project would skip the hook, wrap it or drop the rules.
        "env": {
            "CLAUDE_CODE_SIMPLE": "0",
            "CLAUDE_CODE_SAFE_MODE": "0",
            "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "",
            "CLAUDE_CODE_SHELL_PREFIX": "",
            "LD_PRELOAD": "",
            "LD_AUDIT": "",
        },
    });
    if !allows_hooks {
        // Another hook could rewrite a command after ours has passed it.
        own["allowManagedHooksOnly"] = true.into();
    }
    own
}

/// The host's settings file and then its drop-ins, in Claude Code's order.
pub fn host_settings(host: &Path) -> Result<Value> {
    let mut files = entries(&host.join(DROP_INS))?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".json") && !name.starts_with('.')
    });
    files.insert(0, host.join(MANAGED_SETTINGS));
    let mut merged = json!({});
    for path in files {
        if let Some(contents) = settings::read_optional(&path)? {
            merge(&mut merged, settings::parse(&contents, &path)?.into());
        }
    }
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_hosts_settings_stay_but_cannot_disable_the_hook() {
        let host = tempfile::tempdir().unwrap();
        let write = |name, contents| fs::write(host.path().join(name), contents).unwrap();
        fs::create_dir(host.path().join(DROP_INS)).unwrap();
        write(
            MANAGED_SETTINGS,
            "\u{feff}{\r\n\"model\": \"a\", \"hooks\": {\"PreToolUse\": [\"theirs\"]}}",
        );
        write(
            "managed-settings.d/z.json",
            r#"{"model": "ñ", "disableAllHooks": true}"#,
        );
        let merged = host_settings(host.path()).unwrap();
        assert_eq!(merged["model"], "ñ");
        assert_eq!(merged["hooks"]["PreToolUse"][0], "theirs");
    }

    #[test]
    fn broken_host_settings_are_named_with_their_line() {
        let host = tempfile::tempdir().unwrap();
        fs::write(host.path().join(MANAGED_SETTINGS), "{\n,}").unwrap();
        let error = format!("{:#}", host_settings(host.path()).unwrap_err());
        assert!(error.contains(MANAGED_SETTINGS) && error.contains("line 2"));
    }
}
