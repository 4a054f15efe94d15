//! The remote branches that a cage made, and to which nobody else has pushed since.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::{dirs, text};
use crate::workers::git::wire::Update;

const LIMIT: usize = 2000;

pub struct OwnBranches(pub PathBuf);

#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    /// The last commit that a cage pushed, by the repository and the ref.
    tips: BTreeMap<String, String>,
}

impl OwnBranches {
    /// A record that cannot be read vouches for no branch.
    fn read(&self) -> Record {
        let text = text::read(&self.0, 4 << 20).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn has(&self, repository: &str, update: &Update) -> bool {
        update.old.is_some()
            && self
                .read()
                .tips
                .get(&format!("{repository} {}", update.name))
                == update.old.as_ref()
    }

    /// Notes a push that was permitted.
    pub fn note(&self, repository: &str, updates: &[Update]) -> Result<()> {
        let mut record = Record {
            version: 1,
            ..self.read()
        };
        for Update { name, old, new } in updates
            .iter()
            .filter(|update| update.name.starts_with("refs/heads/"))
        {
            let key = format!("{repository} {name}");
            let is_own = record.tips.remove(&key) == *old || old.is_none();
            if let Some(new) = new.clone().filter(|_| is_own && record.tips.len() < LIMIT) {
                record.tips.insert(key, new);
            }
        }
        dirs::write_private(&self.0, &serde_json::to_vec(&record)?)
    }
}
