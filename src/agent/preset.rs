//! A preset: what one agent needs of its cage, as data. `docs/agents.md` gives the format.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::dirs::Dirs;
use crate::egress::Api;
use crate::text;

const BUILT_IN: &[(&str, &str)] = &[("claude", include_str!("../../profiles/agents/claude.toml"))];
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    /// The hook protocol that the agent speaks.
    pub hook: Option<Hook>,
    /// The owner's variables that pass into the cage.
    #[serde(default)]
    pub pass: Vec<String>,
    /// Variables to set; `{state}` stands for the state folder.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub model: Model,
    /// Other hosts that it needs, with their routes.
    #[serde(default)]
    pub hosts: BTreeMap<String, Vec<String>>,
    pub state: State,
    #[serde(default)]
    pub api: Api,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Claude,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub url: String,
    /// The variable with which the owner names another address.
    pub variable: Option<String>,
    /// `METHOD /path`, below the address.
    pub routes: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// The agent's folder, relative to the home.
    pub folder: String,
    /// The variable with which the owner moves that folder on the host.
    pub variable: Option<String>,
    /// Entries of the owner's folder that are shown read-only.
    #[serde(default)]
    pub shown: Vec<String>,
    #[serde(default, rename = "file")]
    pub files: Vec<StateFile>,
}

/// A JSON file in the cage's state that is written before each run.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateFile {
    pub name: String,
    /// Start from the owner's file of that name, less its credentials, instead of the cage's own.
    #[serde(default)]
    pub from_owner: bool,
    /// Top-level keys to leave out.
    #[serde(default)]
    pub remove: Vec<String>,
    /// What to merge in. Its strings may hold `{project}`, `{cwd}` and `{tail:VARIABLE}`.
    #[serde(default)]
    pub merge: serde_json::Map<String, serde_json::Value>,
}

impl Preset {
    /// The preset that `--agent` names, or else the one with the command's name. The owner's own
    /// files come before the built-in ones.
    pub fn choose(
        dirs: &Dirs,
        named: Option<&str>,
        command: &OsStr,
    ) -> Result<Option<(String, Self)>> {
        let from_command = Path::new(command).file_name().and_then(OsStr::to_str);
        let Some(name) = named.or(from_command).filter(|&name| name != "none") else {
            return Ok(None);
        };
        match Self::load(dirs, name)? {
            None if named.is_some() => {
                let known: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
                bail!(
                    "there is no agent `{name}`; choose {} or none, or write {}/agents/{name}.toml",
                    known.join(", "),
                    dirs.config.display()
                )
            }
            preset => Ok(preset.map(|preset| (name.to_owned(), preset))),
        }
    }

    fn load(dirs: &Dirs, name: &str) -> Result<Option<Self>> {
        if !is_one_name(name) {
            return Ok(None);
        }
        for folder in [&dirs.config, Path::new("/etc/blindado")] {
            let path = folder.join(format!("agents/{name}.toml"));
            if path.exists() {
                return Self::parse(&text::read(&path, MAX_BYTES)?)
                    .with_context(|| path.display().to_string())
                    .map(Some);
            }
        }
        BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, text)| Self::parse(text))
            .transpose()
    }

    fn parse(text: &str) -> Result<Self> {
        let preset: Self = toml::from_str(text)?;
        let State {
            folder,
            shown,
            files,
            ..
        } = &preset.state;
        let below_home = !folder.is_empty()
            && Path::new(folder)
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            below_home,
            "state.folder must be a folder below the home, such as `.agent`"
        );
        for name in shown.iter().chain(files.iter().map(|file| &file.name)) {
            ensure!(
                is_one_name(name),
                "`{name}` must be a name directly in the state folder"
            );
        }
        Ok(preset)
    }
}

fn is_one_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(OsStr::new(name))
}
