//! The servers that Claude Code's plugins bring.

use std::path::Path;

use super::{PROJECT_FILE, folder, server};
use crate::base::dirs::Dirs;
use crate::host::agents::claude::plugins;
use crate::host::mcp::Scope;
use crate::host::mcp::inventory::Listed;

/// Each is named `plugin_PLUGIN_SERVER`, which gives its tools the names that they have without a cage.
pub fn servers(dirs: &Dirs, project: &Path) -> Vec<Listed> {
    let plugins = plugins::enabled(dirs, &folder(dirs), project).into_iter();
    let mut listed = Vec::new();
    for plugin in plugins {
        // The cage can write a plugin that is in the project.
        let trusted = !plugin.root.starts_with(project);
        let definitions = plugin.settings("mcpServers", PROJECT_FILE);
        for (name, definition) in definitions.as_object().cloned().unwrap_or_default() {
            let mut server = server(&definition);
            server
                .iter_mut()
                .for_each(|server| server.allow_read.push(plugin.root.clone()));
            listed.push(Listed {
                name: format!("plugin_{}_{name}", plugin.name),
                scope: Scope::User,
                trusted,
                server,
                original: Some(definition),
            });
        }
    }
    listed
}
