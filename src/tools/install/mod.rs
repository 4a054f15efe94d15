//! The hook, permissions and owner rules written into a project, for use without the cage.

mod file;
mod memory;
mod record;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::base::text::{self, shell_word};
use crate::host::agents::hook::Event;
use crate::host::agents::settings;
use file::ProjectFile;
use record::Record;

const SETTINGS: &str = ".claude/settings.json";
const RECORD: &str = ".claude/blindado-install.json";
const MEMORY: &str = "CLAUDE.md";

pub struct Setup<'a> {
    pub profile: &'a str,
    pub never_ask: bool,
    pub rules: &'a str,
}

/// Installs into the canonical folder `project`, and returns the files that changed.
pub fn install(project: &Path, setup: &Setup<'_>) -> Result<Vec<PathBuf>> {
    let mut found = Installation::read(project)?;
    let mut record = found.record.take().unwrap_or_else(|| Record::new(&found));
    let before = found.settings.clone();
    record
        .apply(&mut found.settings, &wanted(setup)?)
        .with_context(|| text::printable_path(&found.settings_file.path))?;
    let memory = memory::with_rules(&found.memory_file, Some(setup.rules))?;
    if found.settings["disableAllHooks"] == true {
        text::say(format!(
            "{SETTINGS} sets disableAllHooks: remove that, or the hook will not run"
        ));
    }

    // Nothing is written until all has been read. The record goes before what it describes.
    let mut changed = Vec::new();
    if let (true, Some(original)) = (found.is_first, &found.settings_file.bytes) {
        let (number, backup) = free_backup(project)?;
        changed.extend(backup.write(original)?);
        record.backup = Some(number);
    }
    changed.extend(
        found
            .record_file
            .write(&pretty(&serde_json::to_value(&record)?))?,
    );
    if found.settings != before {
        changed.extend(found.settings_file.write(&pretty(&found.settings))?);
    }
    changed.extend(found.memory_file.write(memory.as_bytes())?);
    Ok(changed)
}

/// Removes what `install` added, and returns the files that changed.
pub fn uninstall(project: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Installation::read(project)?;
    let memory = memory::with_rules(&found.memory_file, None)?;
    let mut changed = Vec::new();
    if let Some(record) = &mut found.record {
        record.apply(&mut found.settings, &json!({}))?;
        let backup = record.backup.map(|number| backup(project, number));
        match backup.transpose()? {
            // With nothing else changed since, the file gets its own layout back.
            Some(backup)
                if backup
                    .json()
                    .is_ok_and(|original| original == found.settings)
                    && backup.bytes.is_some() =>
            {
                changed.extend(
                    found
                        .settings_file
                        .write(backup.bytes.as_deref().unwrap_or_default())?,
                );
                changed.extend(backup.remove()?);
            }
            None if found.settings == json!({}) => changed.extend(found.settings_file.remove()?),
            _ => changed.extend(found.settings_file.write(&pretty(&found.settings))?),
        }
    }
    if memory.is_empty()
        && found
            .record
            .as_ref()
            .is_some_and(|record| !record.had_memory)
    {
        changed.extend(found.memory_file.remove()?);
    } else if memory != found.memory_file.text()? {
        changed.extend(found.memory_file.write(memory.as_bytes())?);
    }
    changed.extend(found.record_file.remove()?);
    if found.record.is_some_and(|record| !record.had_folder) {
        // This fails if the folder has gained other files, and then it stays.
        let _ = std::fs::remove_dir(project.join(".claude"));
    }
    Ok(changed)
}

/// What a project has now.
struct Installation {
    settings_file: ProjectFile,
    record_file: ProjectFile,
    memory_file: ProjectFile,
    settings: Value,
    record: Option<Record>,
    is_first: bool,
}

impl Installation {
    fn read(project: &Path) -> Result<Self> {
        let settings_file = ProjectFile::open(project, SETTINGS)?;
        let record_file = ProjectFile::open(project, RECORD)?;
        let record = Record::read(&record_file)?;
        Ok(Self {
            memory_file: ProjectFile::open(project, MEMORY)?,
            settings: settings_file.json().context("nothing was changed")?,
            is_first: record.is_none(),
            record,
            settings_file,
            record_file,
        })
    }
}

/// The settings to add: lists, two levels down.
fn wanted(setup: &Setup<'_>) -> Result<Value> {
    type Lists = BTreeMap<String, Vec<String>>;
    let profiles: BTreeMap<String, Lists> =
        toml::from_str(include_str!("../../../profiles/rules/permissions.toml"))?;
    let mut permissions = Lists::new();
    for (list, rules) in ["all", setup.profile]
        .iter()
        .filter_map(|name| profiles.get(*name))
        .flatten()
    {
        let list = if setup.never_ask && list == "ask" {
            "deny"
        } else {
            list
        };
        permissions
            .entry(list.into())
            .or_default()
            .extend_from_slice(rules);
    }
    let executable = std::env::current_exe().context("cannot find blindado's own path")?;
    let command = format!(
        "{} hook --profile {}{}",
        shell_word(
            executable
                .to_str()
                .context("blindado's own path is not UTF-8")?
        ),
        shell_word(setup.profile),
        if setup.never_ask { " --negar" } else { "" },
    );
    let hooks = settings::hooks(&command, &[Event::PreToolUse, Event::PostToolUse]);
    Ok(json!({"permissions": permissions, "hooks": hooks}))
}

fn backup(project: &Path, number: u32) -> Result<ProjectFile> {
    let suffix = if number == 1 {
        String::new()
    } else {
        format!(".{number}")
    };
    ProjectFile::open(project, &format!("{SETTINGS}.bak{suffix}"))
}

/// An earlier backup is never replaced.
fn free_backup(project: &Path) -> Result<(u32, ProjectFile)> {
    let mut number = 1;
    loop {
        let file = backup(project, number)?;
        if file.bytes.is_none() {
            return Ok((number, file));
        }
        number += 1;
    }
}

fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}
