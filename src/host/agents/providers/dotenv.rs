//! The `.env` files from which agents take their keys.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Setting;
use crate::base::text::printable_path;
use crate::host::agents::settings;
use crate::host::config::trust;
use crate::host::git::{Repo, index};
use crate::policy::secrets::dotenv;

impl Setting<'_> {
    /// The settings of a file, the last one first. A file in the project could hold a stranger's key or
    /// address. So an address there needs trust, and a key needs that or a file that git does not track.
    pub(super) fn dotenv(&self, path: &Path) -> Result<Vec<(String, String)>> {
        if !path.is_file() {
            return Ok(Vec::new());
        }
        if path.starts_with(self.project) {
            match trust::model_addresses(path) {
                Some(lines) => ensure!(
                    trust::is_trusted(self.dirs, self.project, path, &lines)?,
                    "{} gives its model's address, which chooses where your code and your key go; read it, then run `blindado trust`",
                    printable_path(path)
                ),
                None if self.is_owners(path) => {}
                None => return Ok(Vec::new()),
            }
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
        let in_submodule =
            path.parent() != Some(self.project) && path.with_file_name(".git").exists();
        tracked.is_some_and(|files| files.is_empty())
            && !in_submodule
            && path.canonicalize().is_ok_and(|real| real == path)
    }
}
