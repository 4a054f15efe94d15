//! The `.env` files from which agents take their keys.

use std::path::Path;

use anyhow::Result;

use super::Setting;
use crate::host::agents::settings;
use crate::host::git::{Repo, index};
use crate::policy::secrets::dotenv;

impl Setting<'_> {
    /// The settings of a file, the last one first. A file in the project counts only if git knows it
    /// to be untracked: one that came with the project could hold a stranger's key or address.
    pub(super) fn dotenv(&self, path: &Path) -> Result<Vec<(String, String)>> {
        if !path.is_file() || path.starts_with(self.project) && !self.is_owners(path) {
            return Ok(Vec::new());
        }
        let text = settings::read_optional(path)?.unwrap_or_default();
        let pairs = dotenv::settings(&text).map(|(name, value)| (name.into(), value.into()));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.reverse();
        Ok(pairs)
    }

    fn is_owners(&self, path: &Path) -> bool {
        let tracked = |repo| index::read(&repo, &[path]).ok();
        let tracked = Repo::at(self.project).ok().flatten().and_then(tracked);
        tracked.is_some_and(|files| files.is_empty())
            && path.canonicalize().is_ok_and(|real| real == path)
    }
}
