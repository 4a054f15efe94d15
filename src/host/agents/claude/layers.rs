//! Claude Code's settings files on the host, in their order of precedence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use serde_json::value::RawValue;

use super::managed;
use super::plugins::{self, Plugin};
use crate::base::dirs::Dirs;
use crate::base::folder::Folder;
use crate::base::text;
use crate::host::agents::settings::{self, options};
use crate::host::agents::template::Edit;
use crate::host::config::trust;
use crate::host::credentials::Variables;

/// Where Claude Code keeps an organisation's settings, which it obeys until it has fetched them again.
pub const REMOTE_SETTINGS: &str = "remote-settings.json";
/// The file can be large, because it also holds the owner's history.
const MAX_GLOBAL: u64 = 256 << 20;
/// What the cage gets of `.claude.json`: the account, and the answers that were given once.
const GLOBAL_SHOWN: [&str; 5] = [
    "oauthAccount",
    "theme",
    "editorMode",
    "bypassPermissionsModeAccepted",
    "autoConnectIde",
];
const GLOBAL_READ: [&str; 3] = ["env", "primaryApiKey", "claudeAiMcpEverConnected"];

pub struct Layers {
    /// The machine's managed settings.
    pub managed: Value,
    /// The organisation's, as Claude Code last fetched them.
    pub remote: Value,
    /// Those of `--settings`, the project's and the owner's. The first wins.
    files: Vec<Layer>,
    pub plugins: Vec<Plugin>,
    /// What matters of `.claude.json`, with this project's entry as `project`.
    pub global: Value,
}

pub struct Layer {
    pub path: PathBuf,
    /// Of a file in the project, only what needs trust.
    pub settings: Value,
    is_trusted: bool,
}

impl Layers {
    /// `owners` is the owner's folder, and `cages` the one that stands in for it. Takes the credentials
    /// out of the command's `--settings`.
    pub fn read(
        dirs: &Dirs,
        project: &Path,
        [owners, cages]: [&Path; 2],
        command: &mut [OsString],
    ) -> Result<Self> {
        let words = Vec::from_iter(
            command
                .iter()
                .map(|word| word.to_string_lossy().into_owned()),
        );
        let sources = options(&words, &["--setting-sources"]).last();
        let is_wanted =
            |source| sources.is_none_or(|all| all.split(',').any(|one| one.trim() == source));
        let mut files = Vec::new();
        if let Some(given) = options(&words, &["--settings"]).last() {
            files.extend(take_given(given, project, command).context("--settings")?);
        }
        for (name, source) in trust::AGENT_FILES.into_iter().zip(["local", "project"]) {
            let path = project.join(name);
            if let Some(part) = trust::agent_settings(&path).filter(|_| is_wanted(source)) {
                let is_trusted = trust::is_trusted(dirs, project, &path, &part)?;
                let settings = serde_json::from_slice(&part)?;
                files.push(Layer {
                    path,
                    settings,
                    is_trusted,
                });
            }
        }
        if is_wanted("user") {
            let path = owners.join("settings.json");
            let settings = settings::read_table(&path)?;
            files.push(Layer {
                path,
                settings,
                is_trusted: true,
            });
        }
        // The cage's own copy is the agent's word, so the proxy keeps another.
        let copies = [
            owners.join(REMOTE_SETTINGS),
            cages.with_added_extension(REMOTE_SETTINGS),
        ];
        let newest = copies
            .iter()
            .max_by_key(|path| path.metadata().and_then(|found| found.modified()).ok());
        let remote = newest
            .and_then(|path| settings::read_table(path).ok())
            .unwrap_or_default();
        let is_moved = owners != dirs.home.join(".claude") || owners.join(".claude.json").exists();
        let global = if is_moved { owners } else { &dirs.home };
        Ok(Self {
            managed: managed::host_settings(managed::FOLDER.as_ref())
                .context("cannot merge this machine's managed settings for Claude Code")?,
            remote,
            plugins: Vec::from_iter(
                plugins::enabled(dirs, owners, project)
                    .into_iter()
                    .filter(|_| is_wanted("user")),
            ),
            files,
            global: read_global(&global.join(".claude.json"), project).unwrap_or_default(),
        })
    }

    /// The settings that are the owner's word, the strongest first. The managed ones are not among them.
    pub fn trusted(&self) -> impl DoubleEndedIterator<Item = &Value> {
        let trusted = self.files.iter().filter(|file| file.is_trusted);
        trusted.map(|file| &file.settings)
    }

    pub fn untrusted(&self) -> impl Iterator<Item = &Layer> {
        self.files.iter().filter(|file| !file.is_trusted)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        let mut all = [&self.managed].into_iter().chain(self.trusted());
        all.find_map(|settings| settings[key].as_str())
    }

    pub fn variables(&self) -> Variables {
        let all = [&self.remote, &self.managed]
            .into_iter()
            .chain(self.trusted());
        let tables = all
            .chain([&self.global])
            .filter_map(|settings| settings["env"].as_object());
        let pair = |(name, value): (&String, &Value)| {
            (
                name.clone(),
                value.as_str().map_or_else(|| value.to_string(), Into::into),
            )
        };
        Variables {
            over: tables.flatten().map(pair).collect(),
            under: Vec::new(),
        }
    }

    /// Writes the cage's copy of the organisation's settings afresh.
    pub fn write_remote(&self, folder: &Folder) -> Result<()> {
        let mut remote = self.remote.as_object().cloned().unwrap_or_default();
        managed::remove_keys(&mut remote);
        if remote.is_empty() {
            return folder.remove(REMOTE_SETTINGS.as_ref());
        }
        crate::workers::egress::merge_with_ours(&mut remote);
        folder.write(
            REMOTE_SETTINGS.as_ref(),
            Value::from(remote).to_string().as_bytes(),
            std::time::SystemTime::now(),
        )
    }

    /// What the cage's `.claude.json` gets from the owner's.
    pub fn edits(&self, project: &Path) -> Vec<Edit> {
        let edit = |path: &[&str], value: &Value| Edit::new(".claude.json", path, value.clone());
        let mut edits = Vec::from(GLOBAL_SHOWN.map(|key| edit(&[key], &self.global[key])));
        let project = project.to_string_lossy();
        for key in [
            "allowedTools",
            "hasClaudeMdExternalIncludesApproved",
            "hasClaudeMdExternalIncludesWarningShown",
        ] {
            edits.push(edit(
                &["projects", &project, key],
                &self.global["project"][key],
            ));
        }
        edits.retain(|edit| !edit.value.is_null());
        edits
    }
}

/// The settings that `--settings` gives, as JSON or in a file. The cage may change a file in the
/// project, so that one is left to the agent.
fn take_given(given: &str, project: &Path, command: &mut [OsString]) -> Result<Option<Layer>> {
    let path = std::path::absolute(given)?;
    let settings = match given.trim_start().starts_with('{') {
        true => settings::Format::Json.parse(given.into())?,
        false if path.starts_with(project) || path.canonicalize()?.starts_with(project) => {
            let part = trust::agent_settings(&path).unwrap_or_default();
            let part: Value = serde_json::from_slice(&part).unwrap_or_default();
            anyhow::ensure!(
                part["env"].is_null() && part["apiKeyHelper"].is_null(),
                "a file in the project cannot choose the provider; move it out of the project, or into .claude/settings.json"
            );
            return Ok(None);
        }
        false => settings::Format::Json.parse(text::read(&path, settings::FILE_LIMIT)?)?,
    };
    let mut shown = settings.clone();
    managed::remove_keys(&mut shown);
    settings::remove_credentials(&mut shown, &[]);
    let shown = Value::from(shown).to_string();
    for word in command {
        if word == given {
            *word = shown.clone().into();
        } else if *word == *format!("--settings={given}") {
            *word = format!("--settings={shown}").into();
        }
    }
    Ok(Some(Layer {
        path,
        settings: settings.into(),
        is_trusted: true,
    }))
}

fn read_global(path: &Path, project: &Path) -> Option<Value> {
    type Unread<'a> = BTreeMap<String, &'a RawValue>;
    let text = text::read(path, MAX_GLOBAL).ok()?;
    let all: Unread = serde_json::from_str(&text).ok()?;
    let parse = |raw: Option<&&RawValue>| serde_json::from_str::<Value>(raw?.get()).ok();
    let keys = GLOBAL_SHOWN.into_iter().chain(GLOBAL_READ);
    let mut global = Value::from_iter(keys.map(|key| (key, parse(all.get(key)))));
    let projects = all
        .get("projects")
        .and_then(|raw| serde_json::from_str::<Unread>(raw.get()).ok());
    global["project"] = parse(
        projects
            .unwrap_or_default()
            .get(&*project.to_string_lossy()),
    )
    .into();
    Some(global)
}
