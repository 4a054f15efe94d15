//! An agent's state: the cage's own folder for each project, with the owner's settings shown in it.
//!
//! The agent writes that folder, so nothing in it is followed or trusted here.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::preset::{self, StateFile};
use crate::dirs::{Dirs, write_private};
use crate::mounts::{Access, Mount};
use crate::secrets::{self, Known};
use crate::text;

const MAX_FILE: u64 = 64 << 20;
/// Claude Code remembers an approved key by this many last characters.
const TAIL: usize = 20;

pub struct State {
    pub on_host: PathBuf,
    pub in_cage: PathBuf,
    /// The folder that the agent uses outside a cage.
    owners: PathBuf,
    project: String,
    cwd: String,
}

impl State {
    pub fn new(
        dirs: &Dirs,
        project: &Path,
        cwd: &Path,
        agent: &str,
        preset: &preset::State,
    ) -> Self {
        let in_cage = dirs.home.join(&preset.folder);
        let moved = preset
            .variable
            .as_ref()
            .and_then(std::env::var_os)
            .map(PathBuf::from);
        Self {
            on_host: dirs.project_state(project).join("agents").join(agent),
            owners: moved
                .filter(|path| path.is_absolute())
                .unwrap_or_else(|| in_cage.clone()),
            in_cage,
            project: project.to_string_lossy().into_owned(),
            cwd: cwd.to_string_lossy().into_owned(),
        }
    }

    /// The owner's entries that exist, each by its name and its real path.
    fn shown<'a>(&self, preset: &'a preset::State) -> impl Iterator<Item = (&'a String, PathBuf)> {
        preset
            .shown
            .iter()
            .filter_map(|name| Some((name, self.owners.join(name).canonicalize().ok()?)))
    }

    pub fn mounts(&self, preset: &preset::State, show: &mut dyn FnMut(&Path)) -> Vec<Mount> {
        let mut mounts = vec![Mount::Bind {
            source: self.on_host.clone(),
            target: self.in_cage.clone(),
            access: Access::ReadWrite,
        }];
        for (name, source) in self.shown(preset) {
            let entries = source.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
                .for_each(|link| show(&link.path()));
            mounts.push(Mount::Bind {
                source,
                target: self.in_cage.join(name),
                access: Access::ReadOnly,
            });
        }
        mounts
    }

    pub fn prepare(&self, preset: &preset::State, env: &[(String, String)]) -> Result<()> {
        for (name, source) in self.shown(preset) {
            let place = self.on_host.join(name);
            let fits = place
                .symlink_metadata()
                .is_ok_and(|found| !found.is_symlink() && found.is_dir() == source.is_dir());
            if !fits {
                clear(&place)?;
                if source.is_dir() {
                    crate::dirs::create_private(&place)?
                } else {
                    write_private(&place, b"")?
                }
            }
        }
        preset
            .files
            .iter()
            .try_for_each(|file| self.write(file, env))
    }

    fn write(&self, file: &StateFile, env: &[(String, String)]) -> Result<()> {
        let path = self.on_host.join(&file.name);
        let present = read_own(&path);
        let mut settings = if file.from_owner {
            self.read_owners(&file.name)?
        } else {
            present.clone().unwrap_or_default()
        };
        settings.retain(|key, _| !file.remove.contains(key));
        merge(&mut settings, &file.merge, &|text| self.fill(text, env));
        // Another run may be using the file.
        if present.as_ref() != Some(&settings) {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                clear(&path)?;
            }
            write_private(&path, &serde_json::to_vec_pretty(&settings)?)?;
        }
        Ok(())
    }

    fn read_owners(&self, name: &str) -> Result<Map<String, Value>> {
        let path = self.owners.join(name);
        let mut settings = match text::read(&path, MAX_FILE) {
            Err(error) if text::is_not_found(&error) => return Ok(Map::new()),
            Ok(text) if text.trim().is_empty() => return Ok(Map::new()),
            text => serde_json::from_str(&text?).with_context(|| path.display().to_string())?,
        };
        remove_credentials(&mut settings);
        Ok(settings)
    }

    /// None for a variable that the agent does not get.
    fn fill(&self, text: &str, env: &[(String, String)]) -> Option<String> {
        match text
            .strip_prefix("{tail:")
            .and_then(|rest| rest.strip_suffix('}'))
        {
            Some(variable) => {
                let (_, value) = env.iter().find(|(name, _)| name == variable)?;
                value
                    .get(value.len().saturating_sub(TAIL)..)
                    .map(str::to_owned)
            }
            None => Some(
                text.replace("{project}", &self.project)
                    .replace("{cwd}", &self.cwd),
            ),
        }
    }
}

fn read_own(path: &Path) -> Option<Map<String, Value>> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn clear(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn merge(
    into: &mut Map<String, Value>,
    template: &Map<String, Value>,
    fill: &dyn Fn(&str) -> Option<String>,
) {
    let filled = |value: &Value| match value {
        Value::String(text) => fill(text).map(Value::String),
        other => Some(other.clone()),
    };
    for (key, wanted) in template {
        let Some(key) = fill(key) else { continue };
        let slot = into.entry(key).or_insert(Value::Null);
        match wanted {
            Value::Object(wanted) => {
                let mut object = slot.as_object_mut().map(std::mem::take).unwrap_or_default();
                merge(&mut object, wanted, fill);
                *slot = object.into();
            }
            Value::Array(wanted) => {
                let mut items = slot.as_array_mut().map(std::mem::take).unwrap_or_default();
                let new: Vec<_> = wanted
                    .iter()
                    .filter_map(filled)
                    .filter(|item| !items.contains(item))
                    .collect();
                items.extend(new);
                *slot = items.into();
            }
            scalar => *slot = filled(scalar).unwrap_or_default(),
        }
    }
}

/// Drops what is named like a credential, and blanks what is shaped like one.
fn remove_credentials(object: &mut Map<String, Value>) {
    fn blank(value: &mut Value) {
        match value {
            Value::String(text) => *text = secrets::redact(text, &Known::default()),
            Value::Array(items) => items.iter_mut().for_each(blank),
            Value::Object(object) => remove_credentials(object),
            _ => {}
        }
    }
    object.retain(|key, value| !(value.is_string() && secrets::is_credential_name(key)));
    object.values_mut().for_each(blank);
}
