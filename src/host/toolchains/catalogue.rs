//! `profiles/toolchains.toml`, whose comments explain each field.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::base::links::is_within;
use crate::cage::program;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    pub pass: Vec<String>,
    pub homes: Vec<String>,
    pub markers: Vec<String>,
    pub managers: Vec<String>,
    pub beside: Vec<String>,
    pub nested: Vec<String>,
    pub inside: Vec<String>,
    pub hidden_inside: Vec<String>,
    moved: Vec<(PathBuf, String)>,
    #[serde(rename = "tool")]
    pub tools: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    commands: Vec<String>,
    pub show: Vec<PathBuf>,
    pub caches: Vec<PathBuf>,
    pub config: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub files: BTreeMap<PathBuf, String>,
    pub set: BTreeMap<String, String>,
}

/// A tool's file or folder: where the owner has it, and where the cage's tools look for it.
pub struct Place {
    pub on_host: PathBuf,
    pub in_cage: PathBuf,
}

impl Catalogue {
    /// With only the tools that the owner has.
    pub fn load() -> Result<Self> {
        let json = include_str!(concat!(env!("OUT_DIR"), "/toolchains.json"));
        let mut catalogue: Self = serde_json::from_str(json)?;
        let is_on_path = |name: &String| program::find(name.as_ref()).is_some();
        catalogue
            .tools
            .retain(|tool| tool.commands.iter().any(is_on_path));
        Ok(catalogue)
    }

    /// One list of every tool, each entry once.
    pub fn places(&self, home: &Path, list: fn(&Tool) -> &[PathBuf]) -> Vec<Place> {
        let mut paths: Vec<_> = self.tools.iter().flat_map(list).collect();
        paths.sort();
        paths.dedup();
        let place = |path: &PathBuf| {
            let mut above = (self.moved.iter()).filter(|(folder, _)| is_within(path, folder));
            let moved = above.find_map(|(folder, variable)| {
                let rest = path.strip_prefix(folder).ok()?;
                Some(path_in(variable)?.iter().chain(rest).collect())
            });
            Place {
                on_host: moved.unwrap_or_else(|| in_home(home, path)),
                in_cage: in_home(home, path),
            }
        };
        paths.into_iter().map(place).collect()
    }
}

pub fn in_home(home: &Path, path: &Path) -> PathBuf {
    home.join(path.strip_prefix("~").unwrap_or(path))
}

/// The absolute path that a variable holds; of a list, the first.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os(variable)?)
        .next()
        .filter(|path| path.is_absolute())
}
