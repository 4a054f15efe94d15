//! Turning config files, one after another, into a policy.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::config_file::ConfigFile;
use super::glob::Wildcards;
use super::opening::Access;
use super::path::{NameList, Pattern, Roots};
use super::rule::{Files, Rule};
use super::sections::mcp::Label;
use super::spec::{List, Spec, built_in};
use super::{Host, Policy, Subject, Verdict};
use crate::base::text::printable_path;

const MAX_PATTERNS: usize = 50_000;
const BUILT_IN: &str = "built-in";

/// What a builder has to know about the paths that rules name.
pub trait Disk {
    fn canonical(&self, path: &Path) -> std::io::Result<PathBuf>;
    fn is_link(&self, path: &Path) -> bool;
    fn is_file(&self, path: &Path) -> bool;
}

/// Where a config file came from, which decides what it may do.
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

pub struct Builder<D> {
    disk: D,
    pub policy: Policy,
    sections: toml::Table,
    configured_hosts: bool,
    /// The names and sources of the profile's rules, which are the ones that can be disabled.
    optional: Vec<(String, String)>,
    patterns: usize,
    names: blake3::Hasher,
}

impl<D: Disk> Builder<D> {
    pub fn new(disk: D, profile: String, subject: Subject, roots: Roots, complete: bool) -> Self {
        Self {
            disk,
            policy: Policy::empty(profile, subject, roots, complete),
            sections: toml::Table::new(),
            configured_hosts: true,
            optional: Vec::new(),
            patterns: 0,
            names: blake3::Hasher::new(),
        }
    }

    pub fn add(&mut self, mut config: ConfigFile, rank: Rank) -> Result<()> {
        self.configured_hosts = config.configured_hosts.unwrap_or(self.configured_hosts);
        self.disable(&config);
        self.add_names(&config)
            .with_context(|| config.source("names"))?;
        self.policy.rules.reserve(config.rules.len());
        for (spec, source) in std::mem::take(&mut config.rules) {
            let rule = Rule::new(spec, source.clone(), &self.policy.roots);
            rule.and_then(|rule| self.add_rule(rule, rank))
                .context(source)?;
        }
        if self.configured_hosts || rank != Rank::Config {
            self.add_hosts(&config)?;
        }
        self.add_paths(&config, rank)?;
        self.add_lists(&config)?;
        self.policy.tests.append(&mut config.tests);
        merge(&mut self.sections, config.sections);
        Ok(())
    }

    fn disable(&mut self, config: &ConfigFile) {
        for name in &config.disable {
            let named = |(optional, _): &&(String, String)| optional == name;
            let sources: Vec<_> = self.optional.iter().filter(named).map(|(_, s)| s).collect();
            self.policy
                .rules
                .retain(|rule| !sources.contains(&&rule.source));
            // Not an error: a config file serves several profiles, whose rules differ.
            if sources.is_empty() {
                self.policy.warnings.push(format!(
                    "{}: the profile has no rule `{name}` that can be disabled",
                    config.source("disable")
                ));
            }
        }
    }

    fn add_names(&mut self, config: &ConfigFile) -> Result<()> {
        let (names, given) = (&mut self.policy.names, &config.names);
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

    /// The pattern again with its links resolved, since the kernel knows files by their real paths.
    /// The agent or a stranger controls the project's links, so those never extend a permit, and
    /// count only if they stay in the project.
    fn by_real_path(&self, pattern: &Pattern, permits: bool) -> Option<Pattern> {
        let base = pattern.base().filter(|base| base.parent().is_some())?;
        if !self.policy.in_project(base) {
            return pattern.through_links(&self.disk);
        }
        let real =
            (!permits && self.disk.is_link(base)).then(|| pattern.through_links(&self.disk))??;
        self.policy.in_project(real.base()?).then_some(real)
    }

    fn add_hosts(&mut self, config: &ConfigFile) -> Result<()> {
        let flags = &config.flags;
        for (access, hosts) in [
            (Access::Read, &flags.allow_host),
            (Access::Send, &flags.allow_send),
            (Access::Tunnel, &flags.tunnel),
        ] {
            let source = config.source(access.key());
            for host in hosts {
                let rule = access.rule(host, &source, &self.policy.roots);
                self.policy.rules.push(rule.context(source.clone())?);
            }
        }
        Ok(())
    }

    fn add_paths(&mut self, config: &ConfigFile, rank: Rank) -> Result<()> {
        let flags = &config.flags;
        for (key, paths) in [
            ("allow_secret", &flags.allow_secret),
            ("allow_read", &flags.allow_read),
            ("allow_write", &flags.allow_write),
        ] {
            for given in paths {
                let path = self.policy.roots.resolve(given);
                // A config file serves many projects, and not all have the same files.
                if rank != Rank::Flags
                    && self.policy.in_project(&path)
                    && self.disk.canonical(&path).is_err()
                {
                    continue;
                }
                let source = config.source(key);
                self.add_path(key, &path, &source, rank).context(source)?;
            }
        }
        Ok(())
    }

    fn add_path(&mut self, key: &str, path: &Path, source: &str, rank: Rank) -> Result<()> {
        let real = self
            .disk
            .canonical(path)
            .with_context(|| printable_path(path))?;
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
            ensure!(
                self.disk.is_file(&real),
                "{} is not a file",
                printable_path(path)
            );
            let secrets = &mut self.policy.allowed_secrets;
            secrets.extend([real]);
            secrets.extend(self.disk.is_link(path).then(|| path.to_owned()));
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
                on_command_line: rank == Rank::Flags,
                ..rule
            },
            Rank::Flags,
        )
    }

    fn add_lists(&mut self, config: &ConfigFile) -> Result<()> {
        let (policy, flags) = (&mut self.policy, &config.flags);
        for pin in &flags.resolve {
            let (host, address) = parse_pin(pin).with_context(|| config.source("resolve"))?;
            policy.pins.insert(host, address);
        }
        for name in &flags.env {
            // The rest of `NAME=value` may be a secret, so it is not repeated.
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "{}: give a variable's name alone, and set its value in the environment",
                config.source("env")
            );
        }
        for (key, ports) in [("publish", &flags.publish), ("host_port", &flags.host_port)] {
            ensure!(
                !ports.contains(&0),
                "{}: a port is from 1 to 65535",
                config.source(key)
            );
        }
        policy.env.extend_from_slice(&flags.env);
        policy.publish.extend(&flags.publish);
        policy.host_ports.extend(&flags.host_port);
        Ok(())
    }

    /// `own_folders` are blindado's configuration and state, which no cage may see.
    pub fn finish(mut self, own_folders: [&Path; 2], policy_files: &[PathBuf]) -> Result<Policy> {
        if !self.sections.is_empty() {
            let sections = std::mem::take(&mut self.sections).try_into();
            self.policy.sections = sections.context("the config files do not fit together")?;
        }
        self.add_own_rules(own_folders)?;
        for file in policy_files {
            self.names.update(file.as_os_str().as_encoded_bytes());
        }
        let mut policy = self.policy;
        policy.configured_hosts = self.configured_hosts;
        policy.named_files = policy_files.to_vec();
        policy.names.digest = self.names.finalize().to_string();
        NameList::stack(
            &mut policy.names.protected,
            NameList::of_paths(policy_files),
        );
        policy.show_permitted_paths(&self.disk)?;
        for ports in [&mut policy.publish, &mut policy.host_ports] {
            ports.sort_unstable();
            ports.dedup();
        }
        policy.allowed_secrets.sort();
        policy.allowed_secrets.dedup();
        Ok(policy)
    }

    /// The rules that depend on the agent, the settings and blindado's own folders.
    fn add_own_rules(&mut self, own_folders: [&Path; 2]) -> Result<()> {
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
        for folder in own_folders {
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
