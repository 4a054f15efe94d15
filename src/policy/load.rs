//! Finding the layers of configuration, and putting them in order.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::build::{Builder, Rank};
use super::layer::Layer;
use super::path::{Roots, collapse};
use super::{Flags, Policy, Subject, built_in, profile, trust};
use crate::base::dirs::Dirs;

pub const SYSTEM_CONFIG: &str = "/etc/blindado";
const IGNORED_SHOWN: usize = 8;

/// The layers above the profile, in order.
#[derive(Default)]
struct Stack {
    layers: Vec<(Layer, Rank)>,
    /// The policy files that were named, which the agent must not rewrite.
    files: Vec<PathBuf>,
    warnings: Vec<String>,
    awaits_trust: bool,
}

impl Policy {
    /// The built-in rules, the profile, /etc/blindado, the owner's config, the project's
    /// blindado.toml and the flags, in that order.
    pub fn load(dirs: &Dirs, flags: &Flags, subject: Subject) -> Result<Self> {
        let roots = Roots {
            project: subject.project.clone(),
            home: dirs.home.clone(),
        };
        let mut stack = Stack::default();
        for folder in [Path::new(SYSTEM_CONFIG), &dirs.config] {
            if let Some(layer) = Layer::read_if_present(&folder.join("config.toml"))? {
                // It may be a link into a repository of dotfiles, which is itself a project.
                stack
                    .files
                    .extend(folder.join("config.toml").canonicalize());
                stack.push(layer, Rank::Config, folder, &roots)?;
            }
        }
        stack.push_project(dirs, &roots)?;
        stack.push_flags(flags, &roots)?;
        stack.build(dirs, subject, roots)
    }

    /// For an MCP server's cage: only the flags grant anything, but what the config files and the
    /// policy files deny or call secret holds there too.
    pub fn of_server(dirs: &Dirs, flags: &Flags, subject: Subject) -> Result<Self> {
        let roots = Roots {
            project: subject.project.clone(),
            home: dirs.home.clone(),
        };
        let (mut stack, mut flags) = (Stack::default(), flags.clone());
        let configs = [Path::new(SYSTEM_CONFIG), &dirs.config].map(|dir| dir.join("config.toml"));
        let named = std::mem::take(&mut flags.policy);
        stack.files.clone_from(&named);
        let configs = configs
            .iter()
            .filter_map(|path| Layer::read_if_present(path).transpose());
        // A server's cage has no hook to switch off, so any layer may hide system files in it.
        let mut tighten = |layer: Layer| {
            let mut secret = layer.names.secret.clone();
            secret.retain(|name| !name.starts_with('!'));
            let (mut layer, _) = trust::only_tighten(layer, profile::DEFAULT);
            (layer.flags.profile, layer.names.secret) = (None, secret);
            stack.layers.push((layer, Rank::Untrusted));
        };
        let mut authorities = Vec::new();
        for layer in configs {
            let layer = layer?;
            let files = layer
                .sections
                .get("network")
                .and_then(|n| n.get("ca_files"));
            authorities.extend(files.map(|files| files.clone().try_into::<Vec<PathBuf>>()));
            tighten(layer);
        }
        for path in &named {
            tighten(Layer::read(path)?);
        }
        stack.push_flags(&flags, &roots)?;
        let mut policy = stack.build(dirs, subject, roots)?;
        for rule in &mut policy.rules {
            rule.untrusted = false;
        }
        for files in authorities {
            policy.sections.network.ca_files.extend(files?);
        }
        Ok(policy)
    }
}

impl Stack {
    /// Adds a layer, and before it the policy files that it names, which start from `folder`.
    fn push(&mut self, mut layer: Layer, rank: Rank, folder: &Path, roots: &Roots) -> Result<()> {
        for path in std::mem::take(&mut layer.flags.policy) {
            let path = match path.starts_with("~") {
                true => roots.resolve(&path),
                false => collapse(folder, &path),
            };
            let named = Layer::read(&path).with_context(|| layer.source("policy"))?;
            if named.is_empty() {
                self.warnings
                    .push(format!("{} is empty, so it changes nothing", named.origin));
            }
            self.files.extend(path.canonicalize());
            self.layers.push((named, rank.min(Rank::Policy)));
        }
        self.layers.push((layer, rank));
        Ok(())
    }

    fn push_flags(&mut self, flags: &Flags, roots: &Roots) -> Result<()> {
        let cwd = std::env::current_dir().context("cannot find the current folder")?;
        let mut layer = Layer::named("");
        layer.flags = flags.clone();
        let Flags {
            allow_read,
            allow_write,
            allow_secret,
            ..
        } = &mut layer.flags;
        for path in [allow_read, allow_write, allow_secret]
            .into_iter()
            .flatten()
        {
            if !path.starts_with("~") {
                *path = cwd.join(&*path);
            }
        }
        self.push(layer, Rank::Flags, &cwd, roots)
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
                self.layers.push((file.layer, Rank::Config));
            } else {
                let current = self.chosen().map_or(profile::DEFAULT, |(name, _)| name);
                let (layer, dropped) = trust::only_tighten(file.layer, current);
                ignored.extend(dropped);
                self.layers.push((layer, Rank::Untrusted));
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

    /// The profile that the latest layer names, and that layer's place.
    fn chosen(&self) -> Option<(&str, usize)> {
        let mut layers = self.layers.iter().enumerate().rev();
        layers.find_map(|(at, (layer, _))| Some((layer.flags.profile.as_deref()?, at)))
    }

    fn build(mut self, dirs: &Dirs, subject: Subject, roots: Roots) -> Result<Policy> {
        // A whole policy takes the profile's place, unless a profile is named along with it or
        // after it. An untrusted file that asks for one could otherwise bring its permits back.
        let names_profile = |(layer, rank): &(Layer, Rank)| {
            layer.flags.profile.is_some() && *rank != Rank::Untrusted
        };
        let whole = self.layers.iter().rposition(|(layer, _)| layer.complete);
        let whole = whole.filter(|&at| !self.layers[at..].iter().any(names_profile));
        let (name, chain) = match (whole, self.chosen()) {
            (Some(at), _) => (self.layers[at].0.origin.clone(), Vec::new()),
            (None, None) => (
                profile::DEFAULT.to_owned(),
                profile::chain(dirs, profile::DEFAULT)?,
            ),
            (None, Some((name, at))) => (
                profile::canonical(name).to_owned(),
                profile::chain(dirs, name).with_context(|| self.layers[at].0.source("profile"))?,
            ),
        };
        let origins = chain.iter().map(|layer| Path::new(&layer.origin));
        let owners = origins.filter(|origin| origin.is_absolute());
        self.files.extend(owners.flat_map(Path::canonicalize));
        let mut builder = Builder::new(name, subject, roots, whole.is_some());
        builder.policy.awaits_trust = self.awaits_trust;
        builder.policy.warnings = self.warnings;
        let profiles = chain.into_iter().map(|layer| (layer, Rank::Profile));
        let base = [(built_in::base()?, Rank::Base)];
        for (layer, rank) in base.into_iter().chain(profiles).chain(self.layers) {
            ensure!(
                layer.flags.policy.is_empty(),
                "{}: only a config file can name policy files",
                layer.source("policy")
            );
            builder.add(layer, rank)?;
        }
        builder.finish(dirs, &self.files)
    }
}
