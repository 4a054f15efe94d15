//! A rule, checked and ready to be matched.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::glob::{self, Wildcards};
use super::path::{Pattern, Roots};
use super::spec::{List, Spec};
use super::url_pattern::{self, UrlPattern};
use super::{Decision, State, Verdict};

/// A set of kinds of action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const DELETE: Self = Self(4);
    pub const SHELL: Self = Self(8);
    pub const NETWORK: Self = Self(16);
    pub const TOOL: Self = Self(32);
    pub const FILES: Self = Self(1 | 2 | 4);
    const ALL: Self = Self(63);

    /// Deleting is a way of writing, so `fs.write` names both.
    pub fn named(action: &str) -> Option<Self> {
        const NAMES: [(&str, Kinds); 16] = [
            ("fs.read", Kinds::READ),
            ("fs.write", Kinds::WRITE.or(Kinds::DELETE)),
            ("shell.exec", Kinds::SHELL),
            ("network.request", Kinds::NETWORK),
            ("mcp.call", Kinds::TOOL),
            ("fs.delete", Kinds::DELETE),
            ("fs.*", Kinds::FILES),
            ("shell.*", Kinds::SHELL),
            ("network.*", Kinds::NETWORK),
            ("mcp.*", Kinds::TOOL),
            ("filesystem.read", Kinds::READ),
            ("filesystem.write", Kinds::WRITE.or(Kinds::DELETE)),
            ("filesystem.delete", Kinds::DELETE),
            ("filesystem.*", Kinds::FILES),
            ("*", Kinds::ALL),
            ("**", Kinds::ALL),
        ];
        let found = NAMES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(action));
        found.map(|(_, kinds)| *kinds)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The kinds that a rule names, less those to which one of its conditions cannot apply.
    fn of(spec: &Spec) -> Result<Self> {
        let mut kinds = if spec.action.is_empty() { 63 } else { 0 };
        for action in spec.action.iter() {
            kinds |= Self::named(action)
                .with_context(|| unknown_action(action))?
                .0;
        }
        let for_network = spec.host.len() + spec.method.len() + spec.intent.len() > 0
            || spec.external.is_some()
            || kinds == Self::NETWORK.0;
        let of_tool = spec.server.len() + spec.tool.len() + spec.tool_verb.len();
        let conditions = [
            (for_network, Self::NETWORK),
            (spec.class.len() + spec.command.len() > 0, Self::SHELL),
            (
                of_tool + spec.arguments.len() + spec.label.len() > 0,
                Self::TOOL,
            ),
            (
                spec.path.len() + spec.except.len() > 0 && !for_network,
                Self::FILES.or(Self::TOOL),
            ),
        ];
        for (given, possible) in conditions {
            if given {
                kinds &= possible.0;
            }
        }
        ensure!(
            kinds != 0,
            "no action has all of this rule's conditions; write one rule for each kind of action"
        );
        Ok(Self(kinds))
    }
}

pub fn unknown_action(action: &str) -> String {
    format!(
        "unknown action `{action}`; the actions are fs.read, fs.write, fs.delete, shell.exec, \
         network.request and mcp.call"
    )
}

#[derive(Clone, Debug)]
pub enum Files {
    Matching(Pattern),
    Project,
    System,
    Temporary,
    Secret,
    Key,
    Protected,
    Build,
}

#[derive(Clone, Debug)]
pub enum Hosts {
    Matching(UrlPattern),
    /// The agent's model and login hosts, on their routes.
    Agent,
    /// The repositories of the project's git remotes.
    Remote,
    /// One of those by its name, and the part of its forge's API that is about it.
    Repository(String),
    /// Whatever another rule permits reading.
    Allowed,
    /// The ports of the host's loopback that the owner named.
    HostPort,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub spec: Box<Spec>,
    pub name: String,
    pub source: String,
    pub verdict: Verdict,
    pub kinds: Kinds,
    /// A hold that only adds a question to what some permit allows, and opens nothing.
    pub needs_permit: bool,
    /// It comes from a project's file that the owner has not trusted.
    pub untrusted: bool,
    /// It stands for a flag on a path, or for that flag's key.
    pub by_flag: bool,
    /// That flag was given on the command line.
    pub on_command_line: bool,
    pub tunnel: bool,
    pub files: Vec<Files>,
    pub except_files: Vec<Files>,
    pub hosts: Vec<Hosts>,
    pub except_hosts: Vec<Hosts>,
    pub url_paths: Vec<String>,
    pub commands: Vec<String>,
    pub servers: Wildcards,
    pub tools: Wildcards,
    pub arguments: Vec<(String, Wildcards)>,
}

impl Rule {
    pub fn new(spec: impl Into<Box<Spec>>, source: String, roots: &Roots) -> Result<Self> {
        let spec = spec.into();
        let verdict = spec
            .verdict
            .context("the rule needs a `verdict`: permit, hold or deny")?;
        check(&spec, verdict)?;
        let kinds = Kinds::of(&spec)?;
        let mut rule = Self {
            name: spec.name.clone().unwrap_or_else(|| source.clone()),
            needs_permit: false,
            untrusted: false,
            by_flag: false,
            on_command_line: false,
            tunnel: false,
            files: Vec::new(),
            except_files: Vec::new(),
            hosts: each(&spec.host, hosts)?,
            except_hosts: Vec::new(),
            url_paths: Vec::new(),
            commands: spec.command.iter().map(|text| squeeze(text)).collect(),
            servers: Wildcards::new(&spec.server),
            tools: Wildcards::new(&spec.tool),
            arguments: (spec.arguments.iter())
                .map(|(name, patterns)| (name.clone(), Wildcards::new(patterns)))
                .collect(),
            spec,
            source,
            verdict,
            kinds,
        };
        if kinds == Kinds::NETWORK {
            rule.url_paths = each(&rule.spec.path, url_pattern::path_pattern)?;
            rule.except_hosts = each(&rule.spec.except, hosts)?;
        } else {
            rule.files = each(&rule.spec.path, |text| files(text, roots))?;
            rule.except_files = each(&rule.spec.except, |text| files(text, roots))?;
        }
        Ok(rule)
    }

    /// A rule on one path and all under it, whatever characters the path has.
    pub fn on_tree(mut spec: Spec, path: &Path, source: String, roots: &Roots) -> Result<Self> {
        spec.path = List::of(&["@project"]);
        let mut rule = Self::new(spec, source, roots)?;
        rule.spec.path = List::of(&[&path.to_string_lossy()]);
        rule.files = vec![Files::Matching(Pattern::tree(path))];
        Ok(rule)
    }

    pub fn permits(&self) -> bool {
        self.verdict == Verdict::Permit
    }

    /// Whether it applies to this kind of action, as the run stands.
    pub fn applies(&self, kind: Kinds, state: &State) -> bool {
        let agrees = |wanted: Option<bool>, actual| wanted.is_none_or(|wanted| wanted == actual);
        self.kinds.meets(kind)
            && agrees(self.spec.touched_secret, state.touched_secret)
            && agrees(self.spec.untrusted_content, state.untrusted_content)
            && agrees(
                self.spec.private_data,
                state.private_data || state.touched_secret,
            )
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.files.iter().filter_map(|files| match files {
            Files::Matching(pattern) => Some(pattern),
            _ => None,
        })
    }

    pub fn decision(&self, resource: String) -> Decision {
        let reason = self.spec.reason.clone().unwrap_or_else(|| {
            let does = match self.verdict {
                Verdict::Permit => "permits it",
                Verdict::Hold => "holds it for a yes",
                Verdict::Deny => "denies it",
            };
            format!("the rule {} {does}", self.name)
        });
        Decision {
            verdict: self.verdict,
            rule: Some(self.name.clone()),
            reason,
            remediation: self.spec.remediation.clone(),
            resource,
            source: Some(self.source.clone()),
            approvers: self.spec.approvers.to_vec(),
        }
    }
}

/// The rule that decides, among those that match: deny beats hold beats permit. Among equals, one
/// that names approvers is reported, then a trusted one, then the one from the latest config file.
pub fn strictest<'a>(matching: impl Iterator<Item = &'a Rule>) -> Option<&'a Rule> {
    let matching: Vec<_> = matching.collect();
    let permitted = matching.iter().any(|rule| rule.permits());
    let counts = |rule: &&Rule| match permitted {
        true => rule.spec.unless_permitted != Some(true),
        false => !rule.needs_permit,
    };
    let rank = |rule: &&Rule| {
        (
            rule.verdict,
            !rule.spec.approvers.is_empty(),
            !rule.untrusted,
        )
    };
    matching.into_iter().filter(counts).max_by_key(rank)
}

/// A command in lower case, with one space for each run of blanks.
pub fn squeeze(command: &str) -> String {
    let mut squeezed = String::with_capacity(command.len());
    for c in glob::fold(command).chars() {
        match c.is_whitespace() {
            true if squeezed.ends_with(' ') => {}
            true => squeezed.push(' '),
            false => squeezed.push(c),
        }
    }
    squeezed
}

fn check(spec: &Spec, verdict: Verdict) -> Result<()> {
    ensure!(
        spec.approvers.is_empty() || verdict == Verdict::Hold,
        "only a hold has `approvers`"
    );
    ensure!(
        spec.unless_permitted.is_none() || verdict != Verdict::Permit,
        "a permit cannot have `unless_permitted`"
    );
    ensure!(
        !spec.command.iter().any(|text| text.trim().is_empty()),
        "`command` is empty"
    );
    for method in spec.method.iter() {
        ensure!(
            method == "*"
                || (!method.is_empty() && method.bytes().all(|b| b.is_ascii_alphabetic())),
            "`{method}` is not an HTTP method"
        );
    }
    Ok(())
}

fn each<T>(patterns: &[String], parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let mut parsed = Vec::with_capacity(patterns.len());
    for pattern in patterns {
        glob::for_alternatives(pattern, |text| {
            ensure!(!text.is_empty(), "`{pattern}` has an empty alternative");
            parsed.push(parse(text)?);
            Ok(())
        })?;
    }
    Ok(parsed)
}

fn files(text: &str, roots: &Roots) -> Result<Files> {
    Ok(match text.strip_prefix('@') {
        None => Files::Matching(Pattern::of_rule(text, roots)?),
        Some("project") => Files::Project,
        Some("system") => Files::System,
        Some("temporary") => Files::Temporary,
        Some("secret") => Files::Secret,
        Some("key") => Files::Key,
        Some("protected") => Files::Protected,
        Some("build") => Files::Build,
        Some(_) => bail!(
            "`{text}` is none of @project, @system, @temporary, @secret, @key, @protected and \
             @build; for a file of that name, write ./{text}"
        ),
    })
}

fn hosts(text: &str) -> Result<Hosts> {
    Ok(match text.strip_prefix('@') {
        None => Hosts::Matching(UrlPattern::parse(text)?),
        Some("agent") => Hosts::Agent,
        Some("remote") => Hosts::Remote,
        Some("allowed") => Hosts::Allowed,
        Some("host-port") => Hosts::HostPort,
        Some(_) => bail!("`{text}` is none of @agent, @remote, @allowed and @host-port"),
    })
}
