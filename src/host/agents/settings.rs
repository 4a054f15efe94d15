//! Agents' settings files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::hook::Event;
use crate::base::text;
use crate::policy::secrets::{self, Known};

/// The largest settings or rules file that is read.
pub const FILE_LIMIT: u64 = 4 << 20;

/// Seconds that Claude Code gives the hook. It runs the tool when they pass, so the hook's own
/// deadlines are all shorter.
const HOOK_TIMEOUT: u64 = 3600;

pub type Table = Map<String, Value>;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Toml,
    Text,
}

impl Format {
    pub fn of(name: impl AsRef<Path>) -> Self {
        match name.as_ref().extension().and_then(|end| end.to_str()) {
            Some("json" | "jsonc") => Self::Json,
            Some("toml") => Self::Toml,
            _ => Self::Text,
        }
    }

    pub fn parse(self, mut text: String) -> Result<Table> {
        if self == Self::Toml {
            // The parser's own message quotes the line, which may hold a credential.
            return toml::from_str(&text).or_else(|error| {
                let before = &text[..error.span().map_or(0, |span| span.start)];
                bail!("line {}: {}", before.split('\n').count(), error.message())
            });
        }
        json_strip_comments::strip(&mut text).context("a comment does not end")?;
        if text.trim().is_empty() {
            return Ok(Table::new());
        }
        Ok(serde_json::from_str(&text)?)
    }

    pub fn write(self, settings: &Table) -> Result<String> {
        match self {
            // A table holds JSON's values, so these numbers were read as null, which TOML lacks.
            Self::Toml => toml::to_string(settings).context("a setting is `nan` or `inf`"),
            _ => Ok(serde_json::to_string_pretty(settings)?),
        }
    }
}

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

/// The settings in a file of JSON, with or without comments, or of TOML. The file need not exist.
pub fn read_table(path: &Path) -> Result<Value> {
    let text = read_optional(path)?.unwrap_or_default();
    let table = Format::of(path).parse(text);
    Ok(table.with_context(|| text::printable_path(path))?.into())
}

/// The values that a command gives these options.
pub fn options<'a>(command: &'a [String], names: &[&str]) -> impl Iterator<Item = &'a str> {
    let words = command.iter().take_while(|word| *word != "--").enumerate();
    words.filter_map(move |(at, word)| match word.split_once('=') {
        Some((name, value)) if names.contains(&name) => Some(value),
        _ if names.contains(&word.as_str()) => command.get(at + 1).map(String::as_str),
        _ => None,
    })
}

/// Objects merge key by key and lists are joined; otherwise the later value wins.
pub fn merge(base: &mut Value, later: Value) {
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

/// Drops what is named like a credential or has a name in `withheld`, and blanks what is shaped like one.
pub fn remove_credentials(object: &mut Table, withheld: &[String]) {
    fn blank(value: &mut Value, withheld: &[String]) {
        match value {
            Value::String(text) => *text = secrets::redact(text, &Known::default()),
            Value::Array(items) => items.iter_mut().for_each(|item| blank(item, withheld)),
            Value::Object(object) => remove_credentials(object, withheld),
            _ => {}
        }
    }
    let is_credential = |key: &String| secrets::is_credential_name(key) || withheld.contains(key);
    object.retain(|key, value| !(value.is_string() && is_credential(key)));
    object.values_mut().for_each(|value| blank(value, withheld));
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
