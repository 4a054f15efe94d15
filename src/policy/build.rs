//! Turning layers, one after another, into a policy.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::files::Content;
use super::glob::Wildcards;
use super::layer::Layer;
use super::path::{NameList, Roots};
use super::rule::{Files, Kinds, Rule};
use super::sections::mcp::Label;
use super::site::Site;
use super::spec::{List, Spec};
use super::{Host, Intent, Policy, State, Subject, Verdict};
use crate::dirs::Dirs;
use crate::text::printable_path;

const MAX_PATTERNS: usize = 50_000;
const BUILT_IN: &str = "built-in";

/// Where a layer stands, which settles what it may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Base,
    Profile,
    Untrusted,
    Config,
    /// A file given with `--policy`.
    Policy,
    Flags,
}

pub struct Builder {
    pub policy: Policy,
    sections: toml::Table,
    configured_hosts: bool,
    /// The names and sources of the profile's rules, which are the ones that can be disabled.
    optional: Vec<(String, String)>,
    patterns: usize,
    names: blake3::Hasher,
}

impl Builder {
    pub fn new(profile: String, subject: Subject, roots: Roots, complete: bool) -> Self {
        Self {
            policy: Policy::empty(profile, subject, roots, complete),
            sections: toml::Table::new(),
            configured_hosts: true,
            optional: Vec::new(),
            patterns: 0,
            names: blake3::Hasher::new(),
        }
    }

    pub fn add(&mut self, mut layer: Layer, rank: Rank) -> Result<()> {
        self.configured_hosts = layer.configured_hosts.unwrap_or(self.configured_hosts);
        self.disable(&layer);
        self.add_names(&layer)
            .with_context(|| layer.source("names"))?;
        for (spec, source) in std::mem::take(&mut layer.rules) {
            let rule = Rule::new(spec, source.clone(), &self.policy.roots);
            rule.and_then(|rule| self.add_rule(rule, rank))
                .context(source)?;
        }
        if self.configured_hosts || rank != Rank::Config {
            self.add_hosts(&layer)?;
        }
        self.add_paths(&layer, rank)?;
        self.add_lists(&layer)?;
        self.policy.tests.append(&mut layer.tests);
        merge(&mut self.sections, layer.sections);
        Ok(())
    }

    fn disable(&mut self, layer: &Layer) {
        for name in &layer.disable {
            let named = |(optional, _): &&(String, String)| optional == name;
            let sources: Vec<_> = self.optional.iter().filter(named).map(|(_, s)| s).collect();
            self.policy
                .rules
                .retain(|rule| !sources.contains(&&rule.source));
            // Not an error: a config file serves several profiles, whose rules differ.
            if sources.is_empty() {
                self.policy.warnings.push(format!(
                    "{}: the profile has no rule `{name}` that can be disabled",
                    layer.source("disable")
                ));
            }
        }
    }

    fn add_names(&mut self, layer: &Layer) -> Result<()> {
        let (names, given) = (&mut self.policy.names, &layer.names);
        for (lists, entries) in [
            (&mut names.secret, &given.secret),
            (&mut names.key, &given.key),
            (&mut names.public, &given.public),
            (&mut names.protected, &given.protected),
            (&mut names.build, &given.build),
        ] {
            ensure!(entries.len() <= 1000, "a list has more than 1000 names");
            let list = NameList::parse(entries, &self.policy.roots)?;
            self.names
                .update(entries.join("\0").as_bytes())
                .update(b"\n");
            self.patterns += list.patterns.len();
            NameList::stack(lists, list);
        }
        self.count(0)
    }

    fn count(&mut self, patterns: usize) -> Result<()> {
        self.patterns += patterns;
        ensure!(
            self.patterns <= MAX_PATTERNS,
            "the policy has more than {MAX_PATTERNS} patterns"
        );
        Ok(())
    }

    fn add_rule(&mut self, mut rule: Rule, rank: Rank) -> Result<()> {
        let exceptions = rule.except_files.len() + rule.except_hosts.len();
        self.count(1 + rule.files.len() + rule.hosts.len() + rule.url_paths.len() + exceptions)?;
        let agent = self.policy.subject.agent.as_deref().unwrap_or_default();
        if !Wildcards::new(&rule.spec.agent).admit(agent) {
            return Ok(());
        }
        rule.needs_permit =
            rule.verdict == Verdict::Hold && matches!(rank, Rank::Base | Rank::Untrusted);
        if rank == Rank::Profile {
            self.optional.push((rule.name.clone(), rule.source.clone()));
        }
        // The kernel knows files by their real paths.
        let outside = |path: &Path| !self.policy.in_project(path) && path.parent().is_some();
        let real: Vec<_> = (rule.patterns())
            .filter(|pattern| pattern.base().is_some_and(outside))
            .filter_map(|pattern| pattern.through_links().map(Files::Matching))
            .collect();
        rule.files.extend(real);
        self.policy.rules.push(rule);
        Ok(())
    }

    fn add_hosts(&mut self, layer: &Layer) -> Result<()> {
        let flags = &layer.flags;
        for (access, hosts) in [
            (Access::Read, &flags.allow_host),
            (Access::Send, &flags.allow_send),
            (Access::Tunnel, &flags.tunnel),
        ] {
            let source = layer.source(access.key());
            for host in hosts {
                let rule = access.rule(host, &source, &self.policy.roots);
                self.policy.rules.push(rule.context(source.clone())?);
            }
        }
        Ok(())
    }

    fn add_paths(&mut self, layer: &Layer, rank: Rank) -> Result<()> {
        let flags = &layer.flags;
        for (key, paths) in [
            ("allow_secret", &flags.allow_secret),
            ("allow_read", &flags.allow_read),
            ("allow_write", &flags.allow_write),
        ] {
            for given in paths {
                let path = self.policy.roots.resolve(given);
                // A config file serves many projects, and not all have the same files.
                if rank != Rank::Flags && self.policy.in_project(&path) && !path.exists() {
                    continue;
                }
                let source = layer.source(key);
                self.add_path(key, &path, &source).context(source)?;
            }
        }
        Ok(())
    }

    fn add_path(&mut self, key: &str, path: &Path, source: &str) -> Result<()> {
        let real = path.canonicalize().with_context(|| printable_path(path))?;
        if key == "allow_secret" {
            ensure!(real.is_file(), "{} is not a file", printable_path(path));
            let secrets = &mut self.policy.allowed_secrets;
            secrets.extend([real]);
            secrets.extend(path.is_symlink().then(|| path.to_owned()));
        }
        let actions: &[&str] = match key {
            "allow_write" => &["fs.read", "fs.write"],
            _ => &["fs.read"],
        };
        let spec = Spec {
            action: List::of(actions),
            ..built_in(
                &key.replace('_', "-"),
                Verdict::Permit,
                "the owner allowed this path",
            )
        };
        let rule = Rule::on_tree(spec, path, source.to_owned(), &self.policy.roots)?;
        self.add_rule(rule, Rank::Flags)
    }

    fn add_lists(&mut self, layer: &Layer) -> Result<()> {
        let (policy, flags) = (&mut self.policy, &layer.flags);
        for pin in &flags.resolve {
            let (host, address) = parse_pin(pin).with_context(|| layer.source("resolve"))?;
            policy.pins.insert(host, address);
        }
        for name in &flags.env {
            // The rest of `NAME=value` may be a secret, so it is not repeated.
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "{}: give a variable's name alone, and set its value in the environment",
                layer.source("env")
            );
        }
        for (key, ports) in [("publish", &flags.publish), ("host_port", &flags.host_port)] {
            ensure!(
                !ports.contains(&0),
                "{}: a port is from 1 to 65535",
                layer.source(key)
            );
        }
        policy.env.extend_from_slice(&flags.env);
        policy.publish.extend(&flags.publish);
        policy.host_ports.extend(&flags.host_port);
        Ok(())
    }

    pub fn finish(mut self, dirs: &Dirs, policy_files: &[PathBuf]) -> Result<Policy> {
        if !self.sections.is_empty() {
            let sections = std::mem::take(&mut self.sections).try_into();
            self.policy.sections = sections.context("the config files do not fit together")?;
        }
        self.add_own_rules(dirs)?;
        for file in policy_files {
            self.names.update(file.as_os_str().as_encoded_bytes());
        }
        let mut policy = self.policy;
        policy.named_files = policy_files.to_vec();
        policy.names.digest = self.names.finalize().to_string();
        NameList::stack(
            &mut policy.names.protected,
            NameList::of_paths(policy_files),
        );
        policy.show_permitted_paths()?;
        for ports in [&mut policy.publish, &mut policy.host_ports] {
            ports.sort_unstable();
            ports.dedup();
        }
        policy.allowed_secrets.sort();
        policy.allowed_secrets.dedup();
        policy.index = policy.make_index();
        Ok(policy)
    }

    /// The rules that depend on the agent, the settings and blindado's own folders.
    fn add_own_rules(&mut self, dirs: &Dirs) -> Result<()> {
        let roots = self.policy.roots.clone();
        let mut specs = vec![Spec {
            host: List::of(&["@agent"]),
            method: List::of(&["*"]),
            ..built_in(
                "agent",
                Verdict::Permit,
                "the agent needs it for its model or its login",
            )
        }];
        let trifecta = self.policy.sections.mcp.trifecta;
        let reason =
            "untrusted content and private data have met in this run, and this tool acts outward";
        specs.extend((trifecta != Verdict::Permit).then(|| Spec {
            label: List(vec![Label::OutwardAction]),
            untrusted_content: Some(true),
            private_data: Some(true),
            ..built_in("mcp-trifecta", trifecta, reason)
        }));
        for spec in specs {
            self.add_rule(Rule::new(spec, BUILT_IN.to_owned(), &roots)?, Rank::Base)?;
        }
        for folder in [&dirs.state, &dirs.config] {
            let spec = Spec {
                action: List::of(&["fs.read", "fs.write"]),
                ..built_in(
                    "own-files",
                    Verdict::Deny,
                    "it is blindado's own configuration or state",
                )
            };
            self.add_rule(
                Rule::on_tree(spec, folder, BUILT_IN.to_owned(), &roots)?,
                Rank::Base,
            )?;
        }
        Ok(())
    }
}

impl Policy {
    /// This policy, and reading from one more host, as `--allow-host` would have allowed.
    pub fn with_host(&self, host: &str) -> Result<Self> {
        let mut policy = self.clone();
        policy
            .rules
            .push(Access::Read.rule(host, "blindado allow", &self.roots)?);
        Ok(policy)
    }

    /// Fills `readable` and `writable` with the paths that permits name outright.
    fn show_permitted_paths(&mut self) -> Result<()> {
        let state = State::default();
        let mut shown = Vec::new();
        for rule in self.rules_for(Kinds::FILES, &state).filter(|r| r.permits()) {
            let named = rule.patterns().filter_map(|pattern| pattern.literal());
            for path in named.filter(|path| !self.in_project(path)) {
                let decide = |kind| self.decide_file(kind, path, Content::Harmless, &state);
                let by_flag = rule.name.starts_with("allow-") && rule.source.starts_with("--");
                if path.parent().is_none() {
                    ensure!(
                        !by_flag,
                        "{}: name the folders that are needed, not /",
                        rule.source
                    );
                } else if let Ok(real) = path.canonicalize() {
                    let read = decide(Kinds::READ);
                    if read.verdict != Verdict::Deny {
                        shown.push((real, decide(Kinds::WRITE).verdict == Verdict::Permit));
                    } else if by_flag {
                        bail!(
                            "{} {}: the rule {} denies it, as {}. A secret file is shown with --allow-secret",
                            rule.source,
                            printable_path(path),
                            read.rule.unwrap_or_default(),
                            read.reason
                        );
                    }
                }
            }
        }
        shown.retain(|(path, _)| !self.in_project(path));
        shown.sort();
        shown.dedup_by(|a, b| a.0 == b.0);
        for (path, writable) in shown {
            match writable {
                true => self.writable.push(path),
                false => self.readable.push(path),
            }
        }
        Ok(())
    }
}

/// What a flag opens of a host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Send,
    Tunnel,
}

impl Access {
    fn key(self) -> &'static str {
        match self {
            Self::Read => "allow_host",
            Self::Send => "allow_send",
            Self::Tunnel => "tunnel",
        }
    }

    fn rule(self, host: &str, source: &str, roots: &Roots) -> Result<Rule> {
        let site = Site::of_host(host)?;
        ensure!(
            self != Self::Tunnel || site.named_port().is_some(),
            "`{host}` needs a port, as in example.com:22"
        );
        let sends = vec![
            Intent::Read,
            Intent::Send,
            Intent::PushDiscovery,
            Intent::Push,
        ];
        let (intents, reason) = match self {
            Self::Read => (
                vec![Intent::Read],
                "the owner allowed reading from this host",
            ),
            Self::Send => (sends, "the owner allowed sending to this host"),
            Self::Tunnel => (sends, "the owner opened a tunnel to this host"),
        };
        let spec = Spec {
            host: List::of(&[host]),
            intent: List(intents),
            ..built_in(&self.key().replace('_', "-"), Verdict::Permit, reason)
        };
        let mut rule = Rule::new(spec, source.to_owned(), roots)?;
        rule.tunnel = self == Self::Tunnel;
        Ok(rule)
    }
}

fn built_in(name: &str, verdict: Verdict, reason: &str) -> Spec {
    Spec {
        name: Some(name.to_owned()),
        verdict: Some(verdict),
        reason: Some(reason.to_owned()),
        ..Spec::default()
    }
}

fn parse_pin(pin: &str) -> Result<(Host, IpAddr)> {
    let form = || format!("`{pin}` is not HOST=ADDRESS, as in db.example.com=10.0.0.5");
    let (host, address) = pin.split_once('=').with_context(form)?;
    let address: IpAddr = (address.trim_matches(['[', ']']).parse().ok()).with_context(form)?;
    Ok((host.parse().with_context(form)?, address.to_canonical()))
}

/// Key by key: the later value wins, and lists are joined.
fn merge(earlier: &mut toml::Table, later: toml::Table) {
    use toml::Value::{Array, Table};
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Table(earlier)), Table(later)) => merge(earlier, later),
            // The words of a command are one value.
            (Some(Array(earlier)), Array(later)) if key != "args" && key != "command" => {
                earlier.extend(later);
            }
            (_, value) => drop(earlier.insert(key, value)),
        }
    }
}
