//! From the cage back to the host, at the owner's command.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{History, MAX_CONVERSATION, MAX_MEMORY, is_conversation, is_memory};
use crate::base::dirs::{create_private, save_private};
use crate::base::{text, token};

/// The most files that are looked at in one folder.
const MAX_FILES: usize = 10_000;

/// A conversation or a file of memory that the cage has, and the host lacks or has otherwise.
pub struct Change {
    path: PathBuf,
    /// A conversation's id, or the name of a file of memory.
    pub name: String,
    /// For memory: the host's text, and the cage's.
    pub texts: Option<[String; 2]>,
    /// For a conversation: how it begins.
    pub opening: String,
}

impl History {
    pub fn changes(&self) -> Result<Vec<Change>> {
        // The cage chooses the names, and other projects read their own places on the host.
        let worktrees = format!("{}--claude-worktrees-", self.places[0].display());
        let mut places = self.cages.list("projects".as_ref());
        places.retain(|place| {
            self.places.contains(place) || place.to_string_lossy().starts_with(&worktrees)
        });
        let folders = places
            .iter()
            .flat_map(|place| [place.clone(), place.join("memory")]);
        let paths = folders.flat_map(|folder| self.cages.list(&folder).into_iter().take(MAX_FILES));
        let paths = paths.filter(|path| {
            is_conversation(path) || is_memory(path) && path.starts_with(&self.places[0])
        });
        paths
            .filter_map(|path| self.change(path).transpose())
            .collect()
    }

    fn change(&self, path: PathBuf) -> Result<Option<Change>> {
        let Some(cages) = self.read(&path)? else {
            return Ok(None);
        };
        let copied = self.record.files.get(&path);
        if copied.is_some_and(|copy| copy.sha256 == token::sha256(&cages)) {
            return Ok(None);
        }
        let name = if is_memory(&path) {
            path.file_name()
        } else {
            path.file_stem()
        };
        let texts = is_memory(&path).then(|| {
            let hosts = text::read(&self.owners.join(&path), MAX_MEMORY).unwrap_or_default();
            [hosts, String::from_utf8_lossy(&cages).into_owned()]
        });
        Ok(Some(Change {
            name: name.unwrap_or_default().to_string_lossy().into_owned(),
            opening: opening(&cages).unwrap_or_default(),
            texts,
            path,
        }))
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.cages.read(
            path,
            if is_memory(path) {
                MAX_MEMORY
            } else {
                MAX_CONVERSATION
            },
        )
    }

    /// Memory is written as it was shown. Of a conversation that came from the host, only the new
    /// entries are added there, since the cage's copy of the old ones lacks their secrets.
    pub fn export(&mut self, change: &Change) -> Result<()> {
        let target = self.owners.join(&change.path);
        let cages = match &change.texts {
            Some([_, shown]) => shown.clone().into_bytes(),
            None => self.read(&change.path)?.context("it is gone")?,
        };
        if let (Some(_), Ok(found)) = (&change.texts, target.metadata()) {
            let copied = self
                .record
                .files
                .get(&change.path)
                .map(|copy| copy.modified);
            ensure!(
                copied == found.modified().ok(),
                "the host has changed {} since; the next run merges that into the cage's copy, so export it after that",
                change.name
            );
            // The cage's copy lacks the secrets that were redacted.
            std::fs::copy(&target, target.with_added_extension("bak"))?;
        }
        let mut whole = cages.clone();
        if change.texts.is_none() && target.exists() {
            let copied = self.record.files.get(&change.path).and_then(|copy| {
                let (old, new) = cages.split_at_checked(copy.length.try_into().ok()?)?;
                (token::sha256(old) == copy.sha256).then_some(new)
            });
            let new = copied
                .with_context(|| format!("the host has another conversation {}", change.name))?;
            whole = [&text::read_bytes(&target, MAX_CONVERSATION)?, new].concat();
        }
        create_private(target.parent().context("no folder")?)?;
        save_private(&target, &whole)?;
        self.note_copy(&change.path, target.metadata()?.modified()?, &cages);
        self.save()
    }
}

/// The start of the owner's first message.
fn opening(conversation: &[u8]) -> Option<String> {
    let lines = conversation.split(|&byte| byte == b'\n').take(50);
    let entries = lines
        .filter(|line| line.len() < 1 << 20)
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let mut prompts = entries.filter(|entry| entry["type"] == "user");
    prompts.find_map(|entry| {
        Some(
            entry["message"]["content"]
                .as_str()?
                .chars()
                .take(60)
                .collect(),
        )
    })
}
