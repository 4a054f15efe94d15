//! What the rules say of calls to MCP tools.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::Content;
use super::path::Spelled;
use super::rule::{Kinds, Rule, strictest};
use super::sections::mcp::Label;
use super::{Decision, Grant, Policy, State, Verdict};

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
    "whoami",
];

/// A tool that is called only this, as `git_status` of the server `git` is, reports on something.
const REPORTS: &[&str] = &["status", "diff", "tree", "blame", "info", "history"];

/// The arguments that say where a request goes.
const ADDRESSES: &[&str] = &[
    "url", "urls", "href", "link", "host", "hostname", "domain", "endpoint", "address", "site",
];

impl Rule {
    /// Whether it is one of the built-in holds that the owner can answer for good.
    fn asks_about_tools(&self) -> bool {
        self.verdict == Verdict::Hold
            && self.source.starts_with("built-in")
            && self.kinds == Kinds::TOOL
    }
}

impl Policy {
    /// Whether "always, for this tool" would end a hold.
    pub fn is_grantable(&self, decision: &Decision) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.asks_about_tools() && decision.rule.as_ref() == Some(&rule.name))
    }

    /// Whether a call puts something where strangers can see it. Unless the owner has labelled the tool, every
    /// call of a server that can reach the outside does, but for those that plainly only read.
    pub fn acts_outward(&self, server: &str, tool: &str, arguments: &Value) -> bool {
        let settings = self.sections.mcp.servers.get(server);
        if settings.is_some_and(|settings| settings.has_label(tool, Label::OutwardAction)) {
            return true;
        }
        // The editor's link offers only what shows something to the owner.
        if self.has_editor && server == "ide" {
            return false;
        }
        let is_labelled = settings.is_some_and(|settings| {
            settings
                .tools
                .keys()
                .any(|pattern| super::names_match(pattern, tool))
        });
        let is_contained = self.contained_servers.iter().any(|name| name == server)
            || settings.is_some_and(|settings| settings.is_contained());
        // What a reader stores in a server's lasting home would reach the other profiles.
        let can_reach = !server.is_empty() && (!is_contained || !self.project_writable());
        can_reach
            && !is_labelled
            && (!only_reads(server, tool) || !is_contained && names_an_address(tool, arguments))
    }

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
        let (verbs, is_granted) = (
            verbs(tool),
            self.has(&Grant::Tool(format!("{server}/{tool}"))),
        );
        let matching = self.rules_for(Kinds::TOOL, state).filter(|rule| {
            let spec = &rule.spec;
            let labelled = |&label| match label {
                Label::OutwardAction => self.acts_outward(server, tool, arguments),
                other => self.sections.mcp.has_label(server, tool, other),
            };
            let has_verb = |verb: &String| verbs.contains(&verb.to_lowercase());
            !(is_granted && rule.asks_about_tools())
                && rule.servers.admit(server)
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

/// By the first word of its name, past any that only repeats the server's.
fn only_reads(server: &str, tool: &str) -> bool {
    let (words, own) = (words(tool), words(server));
    let rest = Vec::from_iter(
        words
            .iter()
            .map(String::as_str)
            .skip_while(|word| own.iter().any(|own| own == word) && !LOOKING.contains(word)),
    );
    let is_noun =
        |word: &&str| ["issue", "pull", "request", "file", "resources", "prompts"].contains(word);
    let is_report = rest
        .iter()
        .skip(1)
        .all(|word| matches!(*word, "staged" | "unstaged"));
    let joins = rest
        .iter()
        .any(|word| matches!(*word, "and" | "or" | "then"));
    !joins
        && rest
            .into_iter()
            .find(|word| !is_noun(word))
            .is_some_and(|word| {
                LOOKING.contains(&word)
                    || is_report && REPORTS.contains(&word)
                    || (server, word) == ("git", "log")
            })
}

fn names_an_address(tool: &str, arguments: &Value) -> bool {
    let is_address = |text: &String| {
        let text = text.trim().to_ascii_lowercase();
        text.starts_with("//")
            || ["http:", "https:", "ftp:", "ws:", "wss:"]
                .iter()
                .any(|scheme| text.contains(scheme))
            || tool != "resources/read" && text.contains("://")
    };
    ADDRESSES
        .iter()
        .any(|name| !argument(arguments, name).is_empty())
        || argument(arguments, "").iter().any(is_address)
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

/// The words of a name such as `sendEmail` or `delete_file`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced
        .split(|c: char| !c.is_alphabetic())
        .map(str::to_owned)
        .collect()
}

/// The words of a tool's name, up to one that only looks.
fn verbs(tool: &str) -> Vec<String> {
    let words = words(tool);
    let joins = words
        .iter()
        .any(|word| matches!(&**word, "and" | "or" | "then"));
    words
        .into_iter()
        .take_while(|word| joins || !LOOKING.contains(&&**word))
        .collect()
}
