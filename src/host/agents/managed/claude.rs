//! Claude Code's managed settings, as the cage shows them. No project can override this layer.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{entries, folder};
use crate::cage::mounts::Mount;
use crate::host::agents::hook::{CAGED_EXECUTABLE, Event, Flags};
use crate::host::agents::settings;
use crate::policy::Policy;

const FOLDER: &str = "/etc/claude-code";
const SETTINGS: &str = "managed-settings.json";
const DROP_INS: &str = "managed-settings.d";
const RULES: &str = "CLAUDE.md";

/// Claude Code's managed settings and owner rules, merged with the host's, for /etc/claude-code.
pub fn claude_mounts(policy: &Policy, flags: &Flags) -> Result<Vec<Mount>> {
    mounts(Path::new(FOLDER), &policy.subject.project, flags)
        .context("cannot merge this machine's managed settings for Claude Code")
}

fn mounts(host: &Path, project: &Path, flags: &Flags) -> Result<Vec<Mount>> {
    let mut rules = flags.wording.rules(project);
    if let Some(hosts) = settings::read_optional(&host.join(RULES))? {
        rules = format!("{rules}\n{hosts}");
    }
    let mut merged = host_settings(host)?;
    merge(&mut merged, own_settings(flags));
    let files = [(SETTINGS, format!("{merged:#}\n")), (RULES, rules)];
    let files = files.map(|(name, contents)| (Path::new(FOLDER).join(name), contents));
    folder(Path::new(FOLDER), host, files.into(), &[DROP_INS])
}

fn own_settings(flags: &Flags) -> Value {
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
    if !flags.allow_hooks {
        // Another hook could rewrite a command after ours has passed it.
        own["allowManagedHooksOnly"] = true.into();
    }
    own
}

/// The host's settings file and then its drop-ins, in Claude Code's order.
fn host_settings(host: &Path) -> Result<Value> {
    let mut files = entries(&host.join(DROP_INS))?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".json") && !name.starts_with('.')
    });
    files.insert(0, host.join(SETTINGS));
    let mut merged = json!({});
    for path in files {
        if let Some(contents) = settings::read_optional(&path)? {
            merge(&mut merged, settings::parse(&contents, &path)?.into());
        }
    }
    Ok(merged)
}

/// Objects merge key by key and lists are joined; otherwise the later value wins.
fn merge(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(later)) => base.extend(later),
        (base, later) => *base = later,
    }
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
            SETTINGS,
            "\u{feff}{\r\n\"model\": \"a\", \"hooks\": {\"PreToolUse\": [\"theirs\"]}}",
        );
        write(
            "managed-settings.d/z.json",
            r#"{"model": "ñ", "disableAllHooks": true}"#,
        );
        write(RULES, "Company rules");
        write("managed-mcp.json", "{}");

        let mounts = mounts(host.path(), Path::new("/app"), &Flags::default()).unwrap();
        let [
            Mount::Hide { .. },
            Mount::File { contents, .. },
            Mount::File {
                contents: rules, ..
            },
            Mount::System { target, .. },
        ] = &mounts[..]
        else {
            panic!("{mounts:?}");
        };
        let merged: Value = serde_json::from_slice(contents).unwrap();
        assert_eq!(merged["model"], "ñ");
        assert_eq!(merged["disableAllHooks"], false);
        assert_eq!(merged["hooks"]["PreToolUse"][0], "theirs");
        assert_eq!(merged["hooks"]["PreToolUse"][1]["matcher"], "*");
        assert!(rules.starts_with(b"# ") && rules.ends_with(b"\nCompany rules"));
        assert_eq!(target, Path::new("/etc/claude-code/managed-mcp.json"));
    }

    #[test]
    fn broken_host_settings_are_named_with_their_line() {
        let host = tempfile::tempdir().unwrap();
        fs::write(host.path().join(SETTINGS), "{\n,}").unwrap();
        let error = format!("{:#}", host_settings(host.path()).unwrap_err());
        assert!(error.contains(SETTINGS) && error.contains("line 2"));
    }
}
