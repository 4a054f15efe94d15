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

/// The names of build folders that are also words for a folder of sources.
const WORDS: [&str; 4] = ["build", "coverage", "dist", "target"];
const TOOLS: &str = "package.json Cargo.toml pyproject.toml setup.py Makefile CMakeLists.txt meson.build pom.xml build.gradle \
    build.gradle.kts build.sbt go.mod Gemfile composer.json pubspec.yaml deno.json project.json conf.py";

pub struct Output<'a> {
    policy: &'a Policy,
    /// The folders in build output in which git tracks a file, other than one like `.gitkeep`.
    with_sources: HashSet<PathBuf>,
    /// The folders with a name such as `coverage` that no build tool's file stands beside.
    among_sources: Vec<PathBuf>,
}

impl<'a> Output<'a> {
    /// Prepares to answer for `paths`. `read` gives an index file as it was before the run.
    pub fn among<'p>(
        paths: impl Iterator<Item = &'p Path>,
        policy: &'a Policy,
        files: &Files,
        read: impl Fn(&Path) -> Option<Vec<u8>>,
    ) -> Self {
        let (mut with_sources, tops) = (HashSet::new(), tops(paths, policy));
        let is_among_sources = |top: &&&Path| {
            let is_a_word = WORDS.iter().any(|word| top.ends_with(word));
            let has_tool = || {
                TOOLS
                    .split_ascii_whitespace()
                    .any(|name| read(&top.with_file_name(name)).is_some())
            };
            is_a_word
                && top.parent() != Some(&policy.subject.project)
                && !has_tool()
                && read(&top.join("CACHEDIR.TAG")).is_none()
        };
        let mut among_sources: Vec<_> = tops
            .iter()
            .filter(is_among_sources)
            .map(|top| top.to_path_buf())
            .collect();
        for (work_tree, (git_dir, tops)) in by_repository(tops, policy) {
            let listed = files
                .folder(&git_dir)
                .and_then(|git| names(std::os::fd::AsFd::as_fd(&git)));
            let shared = listed.into_iter().flatten();
            let shared = shared.filter(|name| name.as_bytes().starts_with(b"sharedindex."));
            let indexes = shared.chain(["index".into()]);
            let parsed = indexes.filter_map(|name| {
                Some(index::parse(
                    &read(&git_dir.join(name))?,
                    &work_tree,
                    Some(&tops),
                ))
            });
            let Some(parsed) = parsed.collect::<Option<Vec<_>>>() else {
                // With an index that cannot be read, any of them may hold sources.
                among_sources.extend(tops.iter().map(|top| top.to_path_buf()));
                continue;
            };
            for mut file in parsed.into_iter().flat_map(BTreeMap::into_keys) {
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
            among_sources,
        }
    }

    fn is_among_sources(&self, path: &Path) -> bool {
        self.among_sources.iter().any(|top| path.starts_with(top))
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        holds_output(self.policy, path)
            && !self.with_sources.contains(path)
            && !self.is_among_sources(path)
    }

    pub fn has_file(&self, path: &Path) -> bool {
        self.policy.is_build_output(path)
            && !self.is_among_sources(path)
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

/// The outermost build folders that hold these sorted paths.
fn tops<'p>(paths: impl Iterator<Item = &'p Path>, policy: &Policy) -> Vec<&'p Path> {
    let mut tops: Vec<&Path> = Vec::new();
    for path in paths {
        if !tops.last().is_some_and(|top| path.starts_with(top)) && policy.is_build_output(path) {
            let folders = path
                .ancestors()
                .take_while(|path| path.starts_with(&policy.subject.project));
            tops.extend(folders.filter(|folder| holds_output(policy, folder)).last());
        }
    }
    tops
}

/// For each work tree, its git folder and those of the folders that are in it.
fn by_repository<'p>(
    tops: Vec<&'p Path>,
    policy: &Policy,
) -> BTreeMap<PathBuf, (PathBuf, Vec<&'p Path>)> {
    let mut found = BTreeMap::<_, (_, Vec<_>)>::new();
    for top in tops {
        let mut above = top
            .ancestors()
            .skip(1)
            .take_while(|path| path.starts_with(&policy.subject.project));
        if let Some(repo) = above.find_map(|folder| Repo::at(folder).ok()?) {
            found
                .entry(repo.work_tree)
                .or_insert((repo.git_dir, Vec::new()))
                .1
                .push(top);
        }
    }
    found
}
