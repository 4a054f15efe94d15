//! What the rules say of calls to MCP tools.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::Content;
use super::path::Spelled;
use super::rule::{Kinds, Rule, strictest};
use super::{Decision, Policy, State};

/// The arguments that are taken to name files.
const PATH_ARGUMENTS: &[&str] = &[
    "path",
    "paths",
    "file",
    "files",
    "file_path",
    "filePath",
    "filename",
    "resource",
    "source",
    "destination",
];
/// A tool whose name starts so only looks, whatever follows: `list_payments`.
const LOOKING: &[&str] = &[
    "get", "list", "read", "search", "find", "fetch", "describe", "show", "view", "retrieve",
];

impl Policy {
    pub(super) fn decide_tool(
        &self,
        (server, tool, arguments): (&str, &str, &Value),
        state: &State,
    ) -> Decision {
        let paths: Vec<PathBuf> = PATH_ARGUMENTS
            .iter()
            .flat_map(|name| argument(arguments, name))
            .map(|text| (self.roots).resolve(Path::new(text.trim_start_matches("file://"))))
            .collect();
        let verbs = verbs(tool);
        let matching = self.rules_for(Kinds::TOOL, state).filter(|rule| {
            let spec = &rule.spec;
            let labelled = |&label| self.sections.mcp.has_label(server, tool, label);
            let has_verb = |verb: &String| verbs.contains(&verb.to_lowercase());
            rule.servers.admit(server)
                && rule.tools.admit(tool)
                && (spec.tool_verb.is_empty() || spec.tool_verb.iter().any(has_verb))
                && (spec.label.is_empty() || spec.label.iter().any(labelled))
                && rule.arguments.iter().all(|(name, patterns)| {
                    meets(rule, &argument(arguments, name), |v| patterns.admit(v))
                })
                && (rule.files.len() + rule.except_files.len() == 0
                    || meets(rule, &paths, |path| {
                        let file = Spelled::new(path, false, &self.roots);
                        self.covers_file(rule, &file, Content::Unknown)
                    }))
        });
        let resource = match server {
            "" => tool.to_owned(),
            _ => format!("{server}/{tool}"),
        };
        let decision = match strictest(matching) {
            Some(rule) => rule.decision(resource),
            None => Decision::unmatched(resource, "no rule permits this tool".to_owned(), None),
        };
        self.objections(Kinds::READ, "names", &paths, state)
            .fold(decision, Decision::or_stricter)
    }
}

/// A permit has to cover every value; any one is enough to hold or deny.
fn meets<T>(rule: &Rule, values: &[T], matches: impl Fn(&T) -> bool) -> bool {
    match rule.permits() {
        true => !values.is_empty() && values.iter().all(matches),
        false => values.iter().any(matches),
    }
}

/// The values, as text, at a name such as `to` or `message.to`. `*` is every argument.
fn argument(value: &Value, name: &str) -> Vec<String> {
    let (first, rest) = name.split_once('.').unwrap_or((name, ""));
    match value {
        Value::Array(items) => items.iter().flat_map(|v| argument(v, name)).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(key, _)| matches!(first, "" | "*") || key.eq_ignore_ascii_case(first))
            .flat_map(|(_, field)| argument(field, rest))
            .collect(),
        _ if !name.is_empty() => Vec::new(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

/// The words of a name such as `sendEmail` or `delete_file`, unless it only looks.
fn verbs(tool: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in tool.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    let words: Vec<_> = spaced.split(|c: char| !c.is_alphabetic()).collect();
    let joins = words
        .iter()
        .any(|word| matches!(*word, "and" | "or" | "then"));
    let looks = |word: &&str| !joins && LOOKING.contains(word);
    let acting = words.into_iter().take_while(|word| !looks(word));
    acting.map(str::to_owned).collect()
}
