//! Which files are build output: those that the policy names, unless they stand among sources.
//!
//! Projects keep sources in folders called `build` or `target`, too. git's index can only take a
//! file out of build output, so forging it gains the agent nothing.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::files::{Files, names};
use crate::host::git::{Repo, index};
use crate::policy::Policy;

pub struct Output<'a> {
    policy: &'a Policy,
    /// The folders in build output in which git tracks a file, other than one like `.gitkeep`.
    with_sources: HashSet<PathBuf>,
}

impl<'a> Output<'a> {
    /// Prepares to answer for `paths`. `read` gives an index file as it was before the run.
    pub fn among<'p>(
        paths: impl Iterator<Item = &'p Path>,
        policy: &'a Policy,
        files: &Files,
        read: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Self {
        let mut with_sources = HashSet::new();
        for (work_tree, (git_dir, tops)) in by_repository(paths, policy) {
            let listed = files
                .folder(&git_dir)
                .and_then(|git| names(std::os::fd::AsFd::as_fd(&git)));
            let shared = listed.into_iter().flatten();
            let shared = shared.filter(|name| name.as_bytes().starts_with(b"sharedindex."));
            let indexes = shared.chain(["index".into()]);
            let tracked = indexes
                .filter_map(|name| {
                    index::parse(&read(&git_dir.join(name))?, &work_tree, Some(&tops))
                })
                .flat_map(BTreeMap::into_keys);
            for mut file in tracked {
                if file
                    .file_name()
                    .is_some_and(|name| !name.as_bytes().starts_with(b"."))
                {
                    file.pop();
                    with_sources.insert(file);
                }
            }
        }
        Self {
            policy,
            with_sources,
        }
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        holds_output(self.policy, path) && !self.with_sources.contains(path)
    }

    pub fn has_file(&self, path: &Path) -> bool {
        self.policy.is_build_output(path)
            && path
                .parent()
                .is_some_and(|folder| match holds_output(self.policy, folder) {
                    true => !self.with_sources.contains(folder),
                    // `build` may be a script, and `target` a link.
                    false => !holds_output(self.policy, path),
                })
    }
}

fn holds_output(policy: &Policy, folder: &Path) -> bool {
    policy.is_build_output(&folder.join("-"))
}

/// For each work tree, its git folder and the outermost build folders that hold these paths.
fn by_repository<'p>(
    paths: impl Iterator<Item = &'p Path>,
    policy: &Policy,
) -> BTreeMap<PathBuf, (PathBuf, Vec<&'p Path>)> {
    let in_project = |path: &&Path| path.starts_with(&policy.subject.project);
    let (mut found, mut last) = (BTreeMap::<_, (_, Vec<_>)>::new(), None);
    for path in paths {
        if last.is_some_and(|top| path.starts_with(top)) || !policy.is_build_output(path) {
            continue;
        }
        let folders = path.ancestors().take_while(in_project);
        let Some(top) = folders.filter(|folder| holds_output(policy, folder)).last() else {
            continue;
        };
        last = Some(top);
        let mut above = top.ancestors().skip(1).take_while(in_project);
        if let Some(repo) = above.find_map(|folder| Repo::at(folder).ok()?) {
            let (_, tops) = found
                .entry(repo.work_tree)
                .or_insert((repo.git_dir, Vec::new()));
            tops.push(top);
        }
    }
    found
}
