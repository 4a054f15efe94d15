//! Reads the block format of Cirvix AgentControl: a head, then indented `key = value` lines.

use anyhow::{Context, Result, bail, ensure};

use super::Verdict;
use super::config_file::ConfigFile;
use super::rule::{Kinds, unknown_action};
use super::spec::{List, Spec, Test};

const KEYS: &str = "name, reason, remediation, approvers, tool, action, agent, server, path, file, \
                    resource, url, command, destination, method, external and touched_secret";

/// Whether the first line that says anything looks like a block's head, and not like TOML.
pub fn recognises(text: &str) -> bool {
    let first = text.lines().map(without_comment).find(|l| !l.is_empty());
    first.is_some_and(|line| !line.starts_with('[') && (line.ends_with(':') || !line.contains('=')))
}

pub fn parse(text: &str, origin: &str) -> Result<ConfigFile> {
    let mut blocks: Vec<(usize, Head, Keys)> = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let content = without_comment(line);
        let read = match blocks.last_mut() {
            _ if content.is_empty() => Ok(()),
            Some((_, head, keys)) if line.starts_with(char::is_whitespace) => {
                keys.read(content, head)
            }
            _ => Head::parse(content).map(|head| blocks.push((index + 1, head, Keys::default()))),
        };
        read.with_context(|| format!("{origin}:{}", index + 1))?;
    }
    let mut config = ConfigFile::named(origin);
    for (line, head, keys) in blocks {
        let source = format!("{origin}:{line}");
        match head {
            Head::Rule(verdict) => {
                let spec = keys.rule(verdict).with_context(|| source.clone())?;
                config.complete |= verdict == Verdict::Permit;
                config.rules.push((spec.into(), source));
            }
            Head::Test(name) => {
                let test = keys.test().with_context(|| source.clone())?;
                config.tests.push(Test {
                    name,
                    source,
                    ..test
                });
            }
        }
    }
    Ok(config)
}

enum Head {
    Rule(Verdict),
    Test(String),
}

impl Head {
    fn parse(line: &str) -> Result<Self> {
        let line = line.strip_suffix(':').unwrap_or(line).trim_end();
        match line.strip_prefix("test ") {
            Some(name) => Ok(Self::Test(unquote(name.trim())?)),
            None => verdict(line).map(Self::Rule).context(
                "a block starts with allow:, deny:, require_approval: or test \"name\":, \
                 and its keys are indented",
            ),
        }
    }
}

fn verdict(word: &str) -> Option<Verdict> {
    match &*word.to_ascii_lowercase() {
        "allow" | "permit" => Some(Verdict::Permit),
        "require_approval" | "hold" => Some(Verdict::Hold),
        "deny" | "forbid" => Some(Verdict::Deny),
        _ => None,
    }
}

/// A block's keys. Until the block ends, `spec.action` may hold the names of tools.
#[derive(Default)]
struct Keys {
    spec: Spec,
    resource: List<String>,
    expect: Option<Verdict>,
    seen: Vec<&'static str>,
}

impl Keys {
    fn read(&mut self, line: &str, head: &Head) -> Result<()> {
        let in_test = matches!(head, Head::Test(_));
        let (key, value) = (line.split_once('='))
            .or_else(|| line.split_once(' ').filter(|(key, _)| *key == "expect"))
            .context("expected `key = value`")?;
        let (key, value) = (key.trim(), value.trim());
        ensure!(!value.is_empty(), "`{key}` has no value");
        let spec = &mut self.spec;
        let group = match key {
            "name" => set(&mut spec.name, Some(unquote(value)?), "name"),
            "reason" => set(&mut spec.reason, Some(unquote(value)?), "reason"),
            "remediation" => set(&mut spec.remediation, Some(unquote(value)?), "remediation"),
            "approvers" => set(&mut spec.approvers, list(value, true)?, "approvers"),
            "tool" | "action" => set(&mut spec.action, list(value, true)?, "action"),
            "agent" => set(&mut spec.agent, list(value, true)?, "agent"),
            "server" => set(&mut spec.server, list(value, true)?, "server"),
            "method" => set(&mut spec.method, list(value, true)?, "method"),
            "command" => set(&mut spec.command, List(vec![unquote(value)?]), "command"),
            "url" | "destination" => set(&mut spec.host, list(value, false)?, "url"),
            "path" | "file" | "resource" => set(&mut self.resource, list(value, false)?, "path"),
            "external" => set(&mut spec.external, Some(truth(value)?), "external"),
            "touched_secret" => set(
                &mut spec.touched_secret,
                Some(truth(value)?),
                "touched_secret",
            ),
            "expect" if in_test => {
                let expected = verdict(&unquote(value)?).context("expect permit, hold or deny")?;
                set(&mut self.expect, Some(expected), "expect")
            }
            _ => bail!("unknown key `{key}`; the keys are {KEYS}"),
        };
        ensure!(!self.seen.contains(&group), "the {group} is given twice");
        self.seen.push(group);
        Ok(())
    }

    fn rule(self, verdict: Verdict) -> Result<Spec> {
        let Self {
            mut spec,
            resource,
            seen,
            ..
        } = self;
        ensure!(!seen.is_empty(), "the block is empty; indent its keys");
        spec.verdict = Some(verdict);
        let (actions, tools) = (spec.action.0.into_iter()).partition(|a| Kinds::named(a).is_some());
        (spec.action, spec.tool) = (List(actions), List(tools));
        if let Some(mistyped) = spec.tool.iter().find(|tool| looks_like_action(tool)) {
            bail!(unknown_action(mistyped));
        }
        ensure!(
            spec.action.is_empty() || spec.tool.is_empty(),
            "actions and the names of tools need a block each"
        );
        let only = |kind| {
            !spec.action.is_empty() && spec.action.iter().all(|a| Kinds::named(a) == Some(kind))
        };
        let (network, shell) = (only(Kinds::NETWORK), only(Kinds::SHELL));
        let anything = resource.iter().any(|text| text == "*" || text == "**");
        if anything {
            // It is no condition, for whichever kind of action.
        } else if network || resource.iter().any(|text| text.contains("://")) {
            spec.host.0.extend(resource.0);
        } else if shell {
            spec.command.0.extend(resource.0);
        } else {
            spec.path = resource;
        }
        Ok(spec)
    }

    fn test(self) -> Result<Test> {
        let first = |list: &List<String>| list.first().cloned();
        let spec = &self.spec;
        let resource = [&spec.command, &spec.host, &self.resource];
        Ok(Test {
            expect: Some(self.expect.context("the test needs an `expect`")?),
            action: first(&spec.action).context("the test needs a `tool` or an `action`")?,
            resource: resource.into_iter().find_map(first).unwrap_or_default(),
            method: first(&spec.method),
            server: first(&spec.server),
            agent: first(&spec.agent),
            touched_secret: spec.touched_secret.unwrap_or(false),
            ..Test::default()
        })
    }
}

/// Whether a name that is no action was surely meant as one.
pub fn looks_like_action(name: &str) -> bool {
    let family = name
        .split_once('.')
        .map(|(family, _)| family.to_ascii_lowercase());
    matches!(
        family.as_deref(),
        Some("fs" | "filesystem" | "shell" | "network" | "mcp")
    )
}

fn set<T>(slot: &mut T, value: T, group: &'static str) -> &'static str {
    *slot = value;
    group
}

fn truth(value: &str) -> Result<bool> {
    let word = unquote(value)?.to_ascii_lowercase();
    word.parse().ok().context("expected true or false")
}

/// `[a, b]`, or one value; with `bare_commas`, also `a, b`.
fn list(value: &str, bare_commas: bool) -> Result<List<String>> {
    let bracketed = value.strip_prefix('[').and_then(|v| v.strip_suffix(']'));
    let items = match bracketed {
        Some(items) => items.to_owned(),
        None if bare_commas => value.replace(['"', '\''], ""),
        None => return Ok(List(vec![unquote(value)?])),
    };
    let items = items.split(',').map(|item| {
        ensure!(!item.trim().is_empty(), "the list has an empty entry");
        unquote(item.trim())
    });
    items.collect::<Result<_>>().map(List)
}

fn unquote(value: &str) -> Result<String> {
    ensure!(
        !value.starts_with(['“', '”', '‘', '’']),
        "the value is in curly quotes; use straight ones"
    );
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return Ok(value.to_owned());
    };
    let inner = value[1..]
        .strip_suffix(quote)
        .context("a quote is not closed")?;
    Ok(inner.replace(&format!("\\{quote}"), &quote.to_string()))
}

/// The trimmed line, up to a `#` that follows a blank and is outside a quoted value.
fn without_comment(line: &str) -> &str {
    if !line.contains('#') {
        return line.trim();
    }
    let (mut quote, mut previous) = (None, ' ');
    for (at, c) in line.char_indices() {
        match (quote, c) {
            (None, '#') if previous.is_whitespace() => return line[..at].trim(),
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(c),
            (Some(open), _) if open == c && previous != '\\' => quote = None,
            _ => {}
        }
        previous = c;
    }
    line.trim()
}
