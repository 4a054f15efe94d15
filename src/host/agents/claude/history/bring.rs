//! From the host into the cage.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;

use super::{History, MAX_CONVERSATION, MAX_MEMORY, is_conversation, is_memory};
use crate::base::{text, token};
use crate::policy::secrets::{Known, redact};

/// The most bytes of conversations that one start copies. The newest come first, and later starts
/// bring the others.
const BUDGET: u64 = 32 << 20;

impl History {
    /// Copies what is new on the host. `learn` gives the project's secret values. Returns a note, if
    /// something had to stay behind.
    pub fn bring(
        mut self,
        project: &Path,
        learn: impl FnOnce() -> Known,
    ) -> Result<Option<String>> {
        let mut files = self.hosts_files();
        let present = Vec::from_iter(files.iter().map(|(path, ..)| path.clone()));
        let is_gone = |path: &&PathBuf| is_memory(path) && !present.contains(path);
        let gone = Vec::from_iter(self.record.files.keys().filter(is_gone).cloned());
        files.retain(|(path, modified, _)| {
            (self.record.files.get(path)).is_none_or(|copy| copy.modified != *modified)
        });
        if files.is_empty() && gone.is_empty() {
            return Ok(None);
        }
        for path in gone {
            if !self.is_changed_in_cage(&path) {
                self.cages.remove(&path)?;
            }
            self.record.files.remove(&path);
        }
        files.sort_by_key(|&(_, modified, _)| std::cmp::Reverse(modified));
        let (known, mut spent, mut behind) = (LazyCell::new(learn), 0, false);
        for (path, modified, length) in files {
            if is_memory(&path) {
                self.bring_memory(&path, modified, &known)?;
            } else if spent < BUDGET && length <= MAX_CONVERSATION {
                spent += length;
                self.bring_conversation(&path, modified, project, &known)?;
            } else {
                behind = true;
            }
        }
        self.save()?;
        Ok(behind.then(|| {
            "only your newest conversations are in the cage yet; each start brings 32 MiB more"
                .into()
        }))
    }

    /// Each with its time and its length.
    fn hosts_files(&self) -> Vec<(PathBuf, SystemTime, u64)> {
        let folders = self
            .places
            .iter()
            .flat_map(|place| [place.clone(), place.join("memory")]);
        let in_folder = |folder: PathBuf| {
            let entries = self
                .owners
                .join(&folder)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            entries.filter_map(move |entry| {
                let (path, found) = (folder.join(entry.file_name()), entry.metadata().ok()?);
                let is_wanted = found.is_file() && (is_memory(&path) || is_conversation(&path));
                is_wanted.then_some((path, found.modified().ok()?, found.len()))
            })
        };
        folders.flat_map(in_folder).collect()
    }

    fn is_changed_in_cage(&self, path: &Path) -> bool {
        let copied = self.record.files.get(path).map(|copy| &copy.sha256);
        match self.cages.read(path, MAX_CONVERSATION) {
            Ok(bytes) => bytes.is_some_and(|bytes| Some(&token::sha256(&bytes)) != copied),
            Err(_) => true,
        }
    }

    /// A file that both sides have changed gets the host's new lines at its end.
    fn bring_memory(&mut self, path: &Path, modified: SystemTime, known: &Known) -> Result<()> {
        let Ok(hosts) = text::read(&self.owners.join(path), MAX_MEMORY) else {
            return Ok(());
        };
        let hosts = redact(&hosts, known);
        let mut merged = hosts.clone();
        if self.is_changed_in_cage(path) {
            let cages = self
                .cages
                .read(path, MAX_MEMORY)
                .ok()
                .flatten()
                .unwrap_or_default();
            let cages = String::from_utf8_lossy(&cages);
            let own = std::collections::HashSet::<_>::from_iter(cages.lines());
            let lines = cages
                .lines()
                .chain(hosts.lines().filter(|line| !own.contains(line)));
            merged = lines.flat_map(|line| [line, "\n"]).collect();
        }
        self.cages.write(path, merged.as_bytes(), modified)?;
        self.note_copy(path, modified, hosts.as_bytes());
        Ok(())
    }

    /// A conversation that went on in a cage stays as it is there.
    fn bring_conversation(
        &mut self,
        path: &Path,
        modified: SystemTime,
        project: &Path,
        known: &Known,
    ) -> Result<()> {
        if self.is_changed_in_cage(path) {
            return Ok(());
        }
        let Ok(hosts) = text::read_bytes(&self.owners.join(path), MAX_CONVERSATION) else {
            return Ok(());
        };
        let (mut copy, mut began_in) = (Vec::new(), None);
        for line in hosts.split(|&byte| byte == b'\n') {
            if let Ok(mut entry) = serde_json::from_slice::<Value>(line) {
                began_in = began_in.or_else(|| entry["cwd"].as_str().map(PathBuf::from));
                blank(&mut entry, known);
                serde_json::to_writer(&mut copy, &entry)?;
                copy.push(b'\n');
            }
        }
        // Two folders whose names differ only in punctuation share one place.
        if began_in.is_none_or(|folder| folder.starts_with(project)) {
            self.cages.write(path, &copy, modified)?;
        }
        self.note_copy(path, modified, &copy);
        Ok(())
    }
}

/// Blanks the secrets in an entry. The provider signs the model's thinking, so a block of that which
/// would change is dropped instead.
fn blank(value: &mut Value, known: &Known) {
    match value {
        Value::String(text) => *text = redact(text, known),
        Value::Array(items) => {
            let is_spoilt = |text: &str| redact(text, known) != text;
            items.retain(|item| !item["thinking"].as_str().is_some_and(is_spoilt));
            items.iter_mut().for_each(|item| blank(item, known));
        }
        Value::Object(fields) => {
            let kind = fields.get("type").and_then(Value::as_str);
            if !matches!(kind, Some("thinking" | "redacted_thinking" | "base64")) {
                fields.values_mut().for_each(|field| blank(field, known));
            }
        }
        _ => {}
    }
}
