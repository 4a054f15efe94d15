//! Turning layers, one after another, into a policy.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::glob::Wildcards;
use super::layer::Layer;
use super::opening::Access;
use super::path::{NameList, Pattern, Roots};
use super::rule::{Files, Rule};
use super::sections::mcp::Label;
use super::spec::{List, Spec, built_in};
use super::{Host, Policy, Subject, Verdict};
use crate::base::dirs::Dirs;
use crate::base::text::printable_path;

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
        self.policy.rules.reserve(layer.rules.len());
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
        rule.untrusted = rank == Rank::Untrusted;
        if rank == Rank::Profile {
            self.optional.push((rule.name.clone(), rule.source.clone()));
        }
        let real: Vec<_> = rule
            .patterns()
            .filter_map(|pattern| self.by_real_path(pattern, rule.permits()))
            .collect();
        rule.files.extend(real.into_iter().map(Files::Matching));
        self.policy.rules.push(rule);
        Ok(())
    }

    /// The kernel knows files by their real paths. The project's links are the agent's or a
    /// stranger's to aim, so they extend no permit and lead nowhere outside it.
    fn by_real_path(&self, pattern: &Pattern, permits: bool) -> Option<Pattern> {
        let base = pattern.base().filter(|base| base.parent().is_some())?;
        if !self.policy.in_project(base) {
            return pattern.through_links();
        }
        let real = (!permits && base.is_symlink()).then(|| pattern.through_links())??;
        self.policy.in_project(real.base()?).then_some(real)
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
        // A project could otherwise ship a link that aims the owner's own setting at their keys.
        ensure!(
            !self.policy.in_project(path) || self.policy.in_project(&real),
            "{} is a link out of the project; if you mean {}, name that",
            printable_path(path),
            printable_path(&real)
        );
        ensure!(
            real.parent().is_some() && !real.starts_with("/proc"),
            "a cage cannot show {}; name the folders that are needed",
            printable_path(&real)
        );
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
        self.add_rule(
            Rule {
                by_flag: true,
                ..rule
            },
            Rank::Flags,
        )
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
