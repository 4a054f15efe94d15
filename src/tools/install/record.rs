//! What `install` added to the settings, so that exactly that can be taken out again.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Installation;
use super::file::ProjectFile;
use crate::base::text::printable_path;

const VERSION: u32 = 1;
/// More entries than any profile adds.
const ENTRY_LIMIT: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The number of the settings' backup; none if there were no settings.
    pub backup: Option<u32>,
    pub had_folder: bool,
    pub had_memory: bool,
    /// The objects and lists that were made to hold the entries, as JSON pointers.
    created: Vec<String>,
    added: Vec<Entry>,
}

/// One item of the list `settings[section][list]`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    section: String,
    list: String,
    value: Value,
}

impl Record {
    pub fn new(found: &Installation) -> Self {
        Self {
            version: VERSION,
            backup: None,
            had_folder: found
                .record_file
                .path
                .parent()
                .is_some_and(|folder| folder.exists()),
            had_memory: found.memory_file.bytes.is_some(),
            created: Vec::new(),
            added: Vec::new(),
        }
    }

    pub fn read(file: &ProjectFile) -> Result<Option<Self>> {
        if file.bytes.is_none() {
            return Ok(None);
        }
        let (name, value) = (printable_path(&file.path), file.json()?);
        ensure!(
            value["version"] == VERSION,
            "{name} is not of version {VERSION}: another blindado wrote it"
        );
        let record: Self =
            serde_json::from_value(value).with_context(|| format!("{name} is damaged"))?;
        ensure!(
            record.added.len() + record.created.len() <= ENTRY_LIMIT,
            "{name} has more than {ENTRY_LIMIT} entries"
        );
        Ok(Some(record))
    }

    /// Leaves the settings with the `wanted` entries and none of the earlier ones. An entry that the
    /// user has already stays theirs.
    pub fn apply(&mut self, settings: &mut Value, wanted: &Value) -> Result<()> {
        let wanted = entries(wanted);
        for old in self.added.extract_if(.., |old| !wanted.contains(old)) {
            let list = settings
                .get_mut(&old.section)
                .and_then(|section| section.get_mut(&old.list));
            if let Some(Value::Array(list)) = list
                && let Some(at) = list.iter().rposition(|value| *value == old.value)
            {
                list.remove(at);
            }
        }
        for entry in wanted {
            let list = self.list(settings, &entry)?;
            if !list.contains(&entry.value) {
                list.push(entry.value.clone());
                if !self.added.contains(&entry) {
                    self.added.push(entry);
                }
            }
        }
        // Lists sort after the object that holds them, and go first.
        self.created.sort_by(|a, b| b.cmp(a));
        self.created.dedup();
        self.created
            .retain(|pointer| !remove_if_empty(settings, pointer));
        Ok(())
    }

    fn list<'a>(&mut self, settings: &'a mut Value, entry: &Entry) -> Result<&'a mut Vec<Value>> {
        let Entry { section, list, .. } = entry;
        let mut make = |pointer: String, empty: Value| {
            self.created.push(pointer);
            empty
        };
        let settings = settings
            .as_object_mut()
            .context("the settings are not an object")?;
        let holder = settings
            .entry(section)
            .or_insert_with(|| make(format!("/{section}"), json!({})));
        let holder = holder
            .as_object_mut()
            .with_context(|| format!("`{section}` is not an object; nothing was changed"))?;
        let items = holder
            .entry(list)
            .or_insert_with(|| make(format!("/{section}/{list}"), json!([])));
        items
            .as_array_mut()
            .with_context(|| format!("`{section}.{list}` is not a list; nothing was changed"))
    }
}

fn entries(settings: &Value) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (section, lists) in settings.as_object().into_iter().flatten() {
        for (list, values) in lists.as_object().into_iter().flatten() {
            entries.extend(values.as_array().into_iter().flatten().map(|value| Entry {
                section: section.clone(),
                list: list.clone(),
                value: value.clone(),
            }));
        }
    }
    entries
}

fn remove_if_empty(settings: &mut Value, pointer: &str) -> bool {
    let is_empty = settings
        .pointer(pointer)
        .is_some_and(|value| *value == json!([]) || *value == json!({}));
    if is_empty
        && let Some((above, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(holder)) = settings.pointer_mut(above)
    {
        holder.shift_remove(key);
    }
    is_empty
}
