//! The plugins that the owner has installed and enabled.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::dirs::Dirs;
use crate::base::text::shell_word;
use crate::host::agents::settings::{merge, read_table};
use crate::host::config::trust;

pub struct Plugin {
    /// Without its marketplace.
    pub name: String,
    pub root: PathBuf,
}

impl Plugin {
    /// What the plugin sets under `key`: in its file of that purpose, and in its manifest. Its own
    /// folder is spelled out.
    pub fn settings(&self, key: &str, file: &str) -> Value {
        let json = |name: &str| read_table(&self.root.join(name)).unwrap_or_default();
        let in_manifest = match json(".claude-plugin/plugin.json")[key].take() {
            Value::String(other) if self.root.join(&other) == self.root.join(file) => Value::Null,
            Value::String(other) => json(&other),
            table => table,
        };
        let mut all = Value::Object(Default::default());
        for part in [json(file), in_manifest]
            .into_iter()
            .filter(Value::is_object)
        {
            merge(&mut all, part.get(key).cloned().unwrap_or(part));
        }
        let root = Value::from(self.root.to_string_lossy()).to_string();
        let text = (all.to_string())
            .replace("${CLAUDE_PLUGIN_ROOT}", &root[1..root.len() - 1])
            .replace("${CLAUDE_PLUGIN_DATA}", "${HOME}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Its hooks, in a form that runs from any settings.
    pub fn hooks(&self) -> Value {
        let mut hooks = self.settings("hooks", "hooks/hooks.json");
        let root = shell_word(&self.root.to_string_lossy());
        let events = hooks
            .as_object_mut()
            .into_iter()
            .flat_map(|events| events.values_mut());
        let groups = events.filter_map(Value::as_array_mut).flatten();
        for hook in groups
            .filter_map(|group| group.get_mut("hooks")?.as_array_mut())
            .flatten()
        {
            if let Some(line) = hook["command"].as_str().filter(|_| hook["args"].is_null()) {
                hook["command"] =
                    format!("export CLAUDE_PLUGIN_ROOT={root} CLAUDE_PLUGIN_DATA=~; {line}").into();
            }
        }
        hooks
    }
}

/// The plugins that the owner, or a trusted file, has on in `project`. `owners` is the owner's folder of Claude Code.
pub fn enabled(dirs: &Dirs, owners: &Path, project: &Path) -> Vec<Plugin> {
    let json = |path: PathBuf| read_table(&path).unwrap_or_default();
    let installed = json(owners.join("plugins/installed_plugins.json"));
    let Some(plugins) = installed["plugins"].as_object() else {
        return Vec::new();
    };
    let trusted = |name: &str| {
        let path = project.join(name);
        let part = trust::agent_settings(&path)
            .filter(|part| trust::is_trusted(dirs, project, &path, part).unwrap_or(false))?;
        serde_json::from_slice(&part).ok()
    };
    let mut settings: Vec<Value> = trust::AGENT_FILES.into_iter().filter_map(trusted).collect();
    settings.push(json(owners.join("settings.json")));
    let plugin = |(id, installs): (&String, &Value)| {
        let is_on = settings
            .iter()
            .find_map(|file| file["enabledPlugins"][id].as_bool());
        let is_here = |install: &&Value| {
            install["projectPath"]
                .as_str()
                .is_none_or(|path| project == path)
        };
        let install = installs
            .as_array()?
            .iter()
            .find(is_here)
            .filter(|_| is_on == Some(true))?;
        Some(Plugin {
            name: id.split('@').next()?.to_owned(),
            root: install["installPath"].as_str()?.into(),
        })
    };
    plugins.iter().filter_map(plugin).collect()
}

/// The folders of the marketplaces that the owner keeps on this machine.
pub fn local_marketplaces(owners: &Path) -> Vec<PathBuf> {
    let known = read_table(&owners.join("plugins/known_marketplaces.json")).unwrap_or_default();
    let places = known.as_object().into_iter().flatten();
    places
        .filter_map(|(_, market)| market["installLocation"].as_str().map(Into::into))
        .collect()
}
