//! Noticing that git could not update a file because the live view had made it read-only.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::host::git::Repo;
use crate::host::git::index::{self, Tracked};
use crate::host::workspace::view::View;
use crate::host::workspace::view::plan::Cover;

/// The tracked files that a live view makes read-only, as git's index had them at the start.
pub struct Frozen {
    repo: Repo,
    paths: Vec<PathBuf>,
    tracked: BTreeMap<PathBuf, Tracked>,
}

impl Frozen {
    pub fn of(view: &View) -> Option<Self> {
        let repo = view.survey.repo_of(&view.trees.first()?.root)?.clone();
        let read_only = view.covers.iter().filter(|(path, cover)| {
            **cover == Cover::ReadOnly && !path.starts_with(&repo.common_dir)
        });
        let paths: Vec<_> = read_only.map(|(path, _)| path.clone()).collect();
        let mut frozen = Self {
            repo,
            paths,
            tracked: BTreeMap::new(),
        };
        frozen.tracked = frozen.read()?;
        Some(frozen)
    }

    fn read(&self) -> Option<BTreeMap<PathBuf, Tracked>> {
        let paths: Vec<_> = self.paths.iter().map(PathBuf::as_path).collect();
        (!paths.is_empty()).then(|| index::read(&self.repo, &paths).ok())?
    }

    /// A file whose entry changed, as in a switch of branches, without git having written it.
    pub fn left_behind(self) -> Option<PathBuf> {
        let now = self.read()?;
        let is_stale = |(path, entry): &(&PathBuf, &Tracked)| {
            let changed = self
                .tracked
                .get(*path)
                .is_none_or(|old| old.object_id != entry.object_id);
            changed
                && !path
                    .metadata()
                    .is_ok_and(|file| file.len() == u64::from(entry.size))
        };
        let (path, _) = now.iter().find(is_stale)?;
        Some(path.strip_prefix(&self.repo.work_tree).ok()?.to_owned())
    }
}
