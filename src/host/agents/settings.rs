//! Claude Code's settings files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::hook::Event;
use crate::base::text;

/// The largest settings or rules file that is read.
pub const FILE_LIMIT: u64 = 4 << 20;

/// Seconds that Claude Code gives the hook. It runs the tool when they pass, so the hook's own
/// deadlines are all shorter.
const HOOK_TIMEOUT: u64 = 3600;

/// The text of a file that need not exist.
pub fn read_optional(path: &Path) -> Result<Option<String>> {
    match text::read(path, FILE_LIMIT) {
        Err(error) if text::is_not_found(&error) => Ok(None),
        other => other.map(Some),
    }
}

pub fn parse(contents: &str, path: &Path) -> Result<Map<String, Value>> {
    if contents.trim().is_empty() {
        return Ok(Map::new());
    }
    let name = text::printable_path(path);
    match serde_json::from_str(contents).with_context(|| format!("{name} is not valid JSON"))? {
        Value::Object(settings) => Ok(settings),
        _ => bail!("{name}, line 1: settings must be a JSON object"),
    }
}

/// The `hooks` setting that runs `command` around every tool.
pub fn hooks(command: &str, events: &[Event]) -> Value {
    // Any status but 0 and 2 lets the tool run, also that of a missing or crashed program.
    let command = format!("{command} || exit 2");
    let groups = json!([{
        "matcher": "*",
        "hooks": [{"type": "command", "command": command, "timeout": HOOK_TIMEOUT}],
    }]);
    let entry = |event| (format!("{event:?}"), groups.clone());
    Value::Object(events.iter().map(entry).collect())
}
