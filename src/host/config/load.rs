//! Finding the config files, and putting them in order.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::disk::HostDisk;
use super::{Flags, SYSTEM_CONFIG, profiles, read, read_if_present, trust};
use crate::base::dirs::Dirs;
use crate::base::links::collapse;
use crate::policy::build::{Builder, Rank};
use crate::policy::config_file::ConfigFile;
use crate::policy::untrusted::only_tighten;
use crate::policy::{FlagValues, Policy, Roots, Subject, built_in, profile};

const IGNORED_SHOWN: usize = 8;

/// The config files above the profile, in order.
#[derive(Default)]
struct Stack {
    configs: Vec<(ConfigFile, Rank)>,
    /// The policy files that were named, which the agent must not rewrite.
    files: Vec<PathBuf>,
    warnings: Vec<String>,
    awaits_trust: bool,
}

/// The built-in rules, the profile, /etc/blindado, the owner's config, the project's
/// blindado.toml and the flags, in that order.
pub fn load(dirs: &Dirs, flags: &Flags, subject: Subject) -> Result<Policy> {
    let roots = Roots {
        project: subject.project.clone(),
        home: dirs.home.clone(),
    };
    let mut stack = Stack::default();
    for folder in [Path::new(SYSTEM_CONFIG), &dirs.config] {
        if let Some(config) = read_if_present(&folder.join("config.toml"))? {
            // It may be a link into a repository of dotfiles, which is itself a project.
            stack
                .files
                .extend(folder.join("config.toml").canonicalize());
            stack.push(config, Rank::Config, folder, &roots)?;
        }
    }
    stack.push_project(dirs, &roots)?;
    stack.push_flags(flags, &roots)?;
    let mut policy = stack.build(dirs, subject, roots)?;
    super::grants::apply(dirs, &mut policy)?;
    Ok(policy)
}

/// For an MCP server's cage: only the flags grant anything, but what the config files and the
/// policy files deny or call secret holds there too.
pub fn load_for_server(dirs: &Dirs, flags: &Flags, subject: Subject) -> Result<Policy> {
    let roots = Roots {
        project: subject.project.clone(),
        home: dirs.home.clone(),
    };
    let (mut stack, mut flags) = (Stack::default(), flags.clone());
    let paths = [Path::new(SYSTEM_CONFIG), &dirs.config].map(|dir| dir.join("config.toml"));
    let named = std::mem::take(&mut flags.policy);
    stack.files.clone_from(&named);
    let found = paths
        .iter()
        .filter_map(|path| read_if_present(path).transpose());
    // A server's cage has no hook to switch off, so any file may hide system files in it.
    let mut tighten = |config: ConfigFile| {
        let mut secret = config.names.secret.clone();
        secret.retain(|name| !name.starts_with('!'));
        let (mut config, _) = only_tighten(config, profile::DEFAULT);
        (config.flags.profile, config.names.secret) = (None, secret);
        stack.configs.push((config, Rank::Untrusted));
    };
    let mut authorities = Vec::new();
    for config in found {
        let config = config?;
        let files = config
            .sections
            .get("network")
            .and_then(|n| n.get("ca_files"));
        authorities.extend(files.map(|files| files.clone().try_into::<Vec<PathBuf>>()));
        tighten(config);
    }
    for path in &named {
        tighten(read(path)?);
    }
    stack.push_flags(&flags, &roots)?;
    let mut policy = stack.build(dirs, subject, roots)?;
    policy.honour_untrusted_restrictions();
    for files in authorities {
        policy.sections.network.ca_files.extend(files?);
    }
    Ok(policy)
}

impl Stack {
    /// Adds a config file, and before it the policy files that it names, which start from `folder`.
    fn push(
        &mut self,
        mut config: ConfigFile,
        rank: Rank,
        folder: &Path,
        roots: &Roots,
    ) -> Result<()> {
        for path in std::mem::take(&mut config.flags.policy) {
            let path = match path.starts_with("~") {
                true => roots.resolve(&path),
                false => collapse(folder, &path),
            };
            let named = read(&path).with_context(|| config.source("policy"))?;
            if named.is_empty() {
                self.warnings
                    .push(format!("{} is empty, so it changes nothing", named.origin));
            }
            self.files.extend(path.canonicalize());
            self.configs.push((named, rank.min(Rank::Policy)));
        }
        self.configs.push((config, rank));
        Ok(())
    }

    fn push_flags(&mut self, flags: &Flags, roots: &Roots) -> Result<()> {
        let cwd = std::env::current_dir().context("cannot find the current folder")?;
        let mut config = ConfigFile::named("");
        config.flags = flags.clone().into();
        let FlagValues {
            allow_read,
            allow_write,
            allow_secret,
            ..
        } = &mut config.flags;
        for path in [allow_read, allow_write, allow_secret]
            .into_iter()
            .flatten()
        {
            if !path.starts_with("~") {
                *path = cwd.join(&*path);
            }
        }
        self.push(config, Rank::Flags, &cwd, roots)
    }

    fn push_project(&mut self, dirs: &Dirs, roots: &Roots) -> Result<()> {
        let files = trust::policy_files(&roots.project)?;
        let mut trusted = true;
        for file in &files {
            trusted &= trust::is_trusted(dirs, &roots.project, &file.path, &file.bytes)?;
        }
        let mut ignored = Vec::new();
        for file in files {
            self.files.extend(file.path.canonicalize());
            if trusted {
                self.configs.push((file.config, Rank::Config));
            } else {
                let current = self.chosen().map_or(profile::DEFAULT, |(name, _)| name);
                let (config, dropped) = only_tighten(file.config, current);
                ignored.extend(dropped);
                self.configs.push((config, Rank::Untrusted));
            }
        }
        self.awaits_trust = !ignored.is_empty();
        if self.awaits_trust {
            let more = ignored.len().saturating_sub(IGNORED_SHOWN);
            ignored.truncate(IGNORED_SHOWN);
            ignored.extend((more > 0).then(|| format!("{more} more")));
            self.warnings.push(format!(
                "{} is not trusted, so it can only tighten; ignored: {}. Read it, then run `blindado trust`",
                trust::PROJECT_FILE,
                ignored.join(", ")
            ));
        }
        Ok(())
    }

    /// The profile that the latest file names, and that file's index.
    fn chosen(&self) -> Option<(&str, usize)> {
        let mut configs = self.configs.iter().enumerate().rev();
        configs.find_map(|(at, (config, _))| Some((config.flags.profile.as_deref()?, at)))
    }

    fn build(mut self, dirs: &Dirs, subject: Subject, roots: Roots) -> Result<Policy> {
        // A whole policy takes the profile's place, unless a profile is named along with it or
        // after it. An untrusted file that asks for one could otherwise bring its permits back.
        let names_profile = |(config, rank): &(ConfigFile, Rank)| {
            config.flags.profile.is_some() && *rank != Rank::Untrusted
        };
        let whole = self.configs.iter().rposition(|(config, _)| config.complete);
        let whole = whole.filter(|&at| !self.configs[at..].iter().any(names_profile));
        let (name, chain) = match (whole, self.chosen()) {
            (Some(at), _) => (self.configs[at].0.origin.clone(), Vec::new()),
            (None, None) => (
                profile::DEFAULT.to_owned(),
                profiles::chain(dirs, profile::DEFAULT)?,
            ),
            (None, Some((name, at))) => (
                profile::canonical(name).to_owned(),
                profiles::chain(dirs, name)
                    .with_context(|| self.configs[at].0.source("profile"))?,
            ),
        };
        let owners = chain.iter().filter_map(|config| config.path.as_deref());
        self.files.extend(owners.flat_map(Path::canonicalize));
        let mut builder = Builder::new(HostDisk, name, subject, roots, whole.is_some());
        builder.policy.awaits_trust = self.awaits_trust;
        builder.policy.warnings = self.warnings;
        let profiles = chain.into_iter().map(|config| (config, Rank::Profile));
        let base = [(built_in::base()?, Rank::Base)];
        for (config, rank) in base.into_iter().chain(profiles).chain(self.configs) {
            ensure!(
                config.flags.policy.is_empty(),
                "{}: only a config file can name policy files",
                config.source("policy")
            );
            builder.add(config, rank)?;
        }
        builder.finish([&dirs.state, &dirs.config], &self.files)
    }
}
