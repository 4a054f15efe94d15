//! A file that `install` edits. The project may be a stranger's, so no link may lead out of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::base::atomic::{self, Durability, Mode};
use crate::base::links;
use crate::base::text::{self, printable_path};
use crate::host::agents::settings::{self, FILE_LIMIT};

pub struct ProjectFile {
    pub path: PathBuf,
    /// What it held when it was opened; none if it did not exist.
    pub bytes: Option<Vec<u8>>,
}

impl ProjectFile {
    pub fn open(project: &Path, name: &str) -> Result<Self> {
        let path = links::resolve(&project.join(name));
        let inside = path.strip_prefix(project);
        ensure!(
            inside.is_ok_and(|inside| !inside.starts_with(".git")),
            "{name} is a link to {}, which is no file of the project; nothing was changed",
            printable_path(&path)
        );
        let bytes = match text::read_bytes(&path, FILE_LIMIT) {
            Err(error) if text::is_not_found(&error) => None,
            other => Some(other?),
        };
        Ok(Self { path, bytes })
    }

    pub fn text(&self) -> Result<String> {
        text::decode(self.bytes.as_deref().unwrap_or_default())
            .with_context(|| printable_path(&self.path))
    }

    pub fn json(&self) -> Result<Value> {
        Ok(settings::parse(&self.text()?, &self.path)?.into())
    }

    /// Replaces it in one step, keeping its mode. Returns its path if that changed anything.
    pub fn write(&self, contents: &[u8]) -> Result<Option<PathBuf>> {
        if self.bytes.as_deref() == Some(contents) {
            return Ok(None);
        }
        let write = || -> Result<()> {
            let folder = self.path.parent().context("it has no folder")?;
            fs::create_dir_all(folder)?;
            // A backup may hold the keys that its original does.
            let is_backup = self.path.to_string_lossy().contains("/settings.json.bak");
            let mode = match self.path.metadata() {
                Ok(old) => Mode::Exactly(old.permissions().mode()),
                Err(_) => Mode::Masked(if is_backup { 0o600 } else { 0o666 }),
            };
            atomic::replace(&self.path, contents, mode, Durability::Synced)
        };
        write().with_context(|| format!("cannot write {}", printable_path(&self.path)))?;
        Ok(Some(self.path.clone()))
    }

    pub fn remove(&self) -> Result<Option<PathBuf>> {
        if self.bytes.is_none() {
            return Ok(None);
        }
        fs::remove_file(&self.path)
            .with_context(|| format!("cannot remove {}", printable_path(&self.path)))?;
        Ok(Some(self.path.clone()))
    }
}
