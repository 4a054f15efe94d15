//! The owner's development tools in the cage: programs read-only, settings without their
//! credentials, and caches of the cage's own.

pub mod caches;
mod config;
mod path;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::cage::program::{self, Programs};
use crate::mounts::Mount;

/// `profiles/toolchains.toml`
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Catalogue {
    pass: Vec<String>,
    homes: Vec<String>,
    markers: Vec<String>,
    beside: Vec<String>,
    inside: Vec<String>,
    moved: Vec<(PathBuf, String)>,
    #[serde(rename = "tool")]
    tools: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tool {
    commands: Vec<String>,
    show: Vec<String>,
    caches: Vec<PathBuf>,
    config: Vec<PathBuf>,
}

/// A tool's file or folder: where the owner has it, and where the cage's tools look for it.
pub struct Place {
    pub on_host: PathBuf,
    pub in_cage: PathBuf,
}

pub struct Toolchains {
    home: PathBuf,
    /// With only the tools that the owner has.
    catalogue: Catalogue,
}

impl Toolchains {
    pub fn find(home: &Path) -> Result<Self> {
        let mut catalogue: Catalogue =
            toml::from_str(include_str!("../../profiles/toolchains.toml"))?;
        catalogue.tools.retain(|tool| {
            tool.commands
                .iter()
                .any(|name| program::find(name.as_ref()).is_some())
        });
        Ok(Self {
            home: home.to_owned(),
            catalogue,
        })
    }

    /// Shows the tools through `programs`, and returns the mounts of their settings, which go after.
    pub fn show(&self, programs: &mut Programs<'_>) -> Result<Vec<Mount>> {
        for name in self.catalogue.tools.iter().flat_map(|tool| &tool.show) {
            let path = match name.strip_prefix('$') {
                Some(variable) => folder_in(variable),
                None => Some(self.in_home(Path::new(name))),
            };
            path.and_then(|path| programs.show(&path));
        }
        let installations = path::show_all(&self.catalogue, &self.home, programs);
        let inside = installations
            .iter()
            .flat_map(|root| self.catalogue.inside.iter().map(|name| root.join(name)));
        let own = self
            .catalogue
            .tools
            .iter()
            .flat_map(|tool| &tool.config)
            .cloned();
        own.chain(inside)
            .filter_map(|path| config::without_credentials(self.place(&path)).transpose())
            .collect()
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let passed = |name: &String| {
            Some((
                name.clone(),
                config::without_user(&std::env::var(name).ok()?),
            ))
        };
        self.catalogue.pass.iter().filter_map(passed).collect()
    }

    pub fn caches(&self) -> Vec<Place> {
        let mut paths: Vec<_> = self
            .catalogue
            .tools
            .iter()
            .flat_map(|tool| &tool.caches)
            .collect();
        paths.sort();
        paths.dedup();
        paths.into_iter().map(|path| self.place(path)).collect()
    }

    fn place(&self, path: &Path) -> Place {
        let moved = |(folder, variable): &(PathBuf, String)| {
            let rest = path.strip_prefix(folder).ok()?;
            Some(
                folder_in(variable)?
                    .components()
                    .chain(rest.components())
                    .collect(),
            )
        };
        let in_cage = self.in_home(path);
        Place {
            on_host: self
                .catalogue
                .moved
                .iter()
                .find_map(moved)
                .unwrap_or_else(|| in_cage.clone()),
            in_cage,
        }
    }

    fn in_home(&self, path: &Path) -> PathBuf {
        self.home.join(path.strip_prefix("~").unwrap_or(path))
    }
}

/// The absolute path that a variable holds; of a list, the first.
fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os(variable)?)
        .next()
        .filter(|path| path.is_absolute())
}
