//! What the repositories in a view need: their control files protected, their config without
//! tokens, and to know which secrets they track.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::survey::{Cause, Survey};
use crate::base::dirs::Dirs;
use crate::base::git_config as config;
use crate::base::links::resolve;
use crate::base::text;
use crate::host::git::Repo;
use crate::host::git::index::{self, Tracked};
use crate::host::git::settings::Settings;
use crate::policy::secrets::git_config;

/// The hooks that git runs on a client, for a `core.hooksPath` that is the project itself.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite sendemail-validate post-index-change";

#[derive(Default)]
pub struct Repos {
    /// The project's own settings.
    pub local: Settings,
    /// The owner's global settings, as they apply to the project.
    pub global: Settings,
    /// The config files that hold a token, and what is shown in their place.
    pub scrubbed: BTreeMap<PathBuf, String>,
    /// The masked files that git tracks.
    pub tracked: BTreeMap<PathBuf, Tracked>,
}

impl Repos {
    /// Adds to the survey what git's config says must be protected.
    pub fn examine(dirs: &Dirs, survey: &mut Survey) -> Self {
        let mut repos = Self::default();
        let project = survey.roots[0].path.clone();
        let mut git_dir = project.join(".git");
        for repo in survey.repos.clone() {
            let settings = repos.protect(&repo, &dirs.home, survey);
            if repo.work_tree == project {
                (repos.local, git_dir) = (settings, repo.git_dir);
            }
        }
        match Settings::global(&dirs.home, &git_dir, &repos.local.entries) {
            Ok(global) => repos.global = global,
            Err(error) => survey
                .warnings
                .push(format!("your git settings are left out: {error:#}")),
        }
        let (files, hooks) = (repos.global.files.clone(), repos.global.hook_paths.clone());
        repos.protect_files(&files, survey);
        protect_hooks(&hooks, &project, survey);
        repos
    }

    /// Finds the masked files, and the `others`, that git tracks.
    pub fn find_tracked(&mut self, survey: &mut Survey, others: &[PathBuf]) {
        for repo in &survey.repos {
            let hidden = survey
                .masked
                .keys()
                .chain(others)
                .chain(self.scrubbed.keys())
                .map(PathBuf::as_path);
            let own: Vec<_> = hidden
                .filter(|path| survey.repo_of(path) == Some(repo))
                .collect();
            if own.is_empty() {
                continue;
            }
            match index::read(repo, &own) {
                Ok(tracked) => self.tracked.extend(tracked),
                Err(error) => survey.warnings.push(format!(
                    "cannot tell which secrets are committed: {error:#}"
                )),
            }
        }
    }

    pub fn is_tracked(&self, path: &Path) -> bool {
        self.tracked_in(path).next().is_some()
    }

    /// The tracked files that are, or lie in, `path`.
    pub fn tracked_in<'a>(
        &'a self,
        path: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Tracked)> {
        self.tracked
            .range(path.to_owned()..)
            .take_while(move |(file, _)| file.starts_with(path))
    }

    fn protect(&mut self, repo: &Repo, home: &Path, survey: &mut Survey) -> Settings {
        repo.control_files()
            .iter()
            .for_each(|file| survey.imply(file));
        for other in other_worktrees(repo, &survey.roots[0].path) {
            survey.imply(&other);
            survey.read_only.extend(survey.implied.get(&other).cloned());
        }
        let settings = Settings::of_repo(repo, home).unwrap_or_else(|error| {
            survey.warnings.push(format!("{error:#}"));
            Settings {
                files: vec![repo.common_dir.join("config")],
                ..Settings::default()
            }
        });
        self.protect_files(&settings.files, survey);
        self.scrub_logs(repo);
        protect_hooks(&settings.hook_paths, &repo.work_tree, survey);
        // A submodule that is not checked out has a config too, and so has a linked worktree's parent.
        let modules = repo.common_dir.join("modules");
        let configs = survey
            .protected
            .range(modules.clone()..)
            .take_while(|path| path.starts_with(&modules));
        let configs: Vec<_> = configs
            .filter(|path| path.ends_with("config"))
            .cloned()
            .collect();
        self.protect_files(&configs, survey);
        if !repo.common_dir.iter().any(|name| name == ".git") {
            survey.imply(&modules);
        }
        settings
    }

    /// `git pull URL` writes the address into the reflogs, with any token in it.
    fn scrub_logs(&mut self, repo: &Repo) {
        let head = repo.git_dir.join("logs/HEAD");
        if scrubbed_log(&head).is_none() {
            return;
        }
        let (mut folders, mut logs) = (vec![repo.common_dir.join("logs/refs")], vec![head]);
        while let Some(folder) = folders.pop().filter(|_| logs.len() < 10_000) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    &mut folders
                } else {
                    &mut logs
                }
                .push(entry.path());
            }
        }
        for (log, shown) in logs
            .into_iter()
            .filter_map(|log| scrubbed_log(&log).map(|shown| (log, shown)))
        {
            self.scrubbed.insert(log, shown);
        }
    }

    fn protect_files(&mut self, files: &[PathBuf], survey: &mut Survey) {
        for file in files {
            survey.imply(file);
            let file = resolve(file);
            if survey.root_of(&file).is_none() || !file.is_file() {
                continue;
            }
            match scrubbed(&file) {
                Ok(Some(shown)) => drop(self.scrubbed.insert(file, shown)),
                Ok(None) => {}
                Err(_) => drop(survey.masked.insert(file, Cause::Unknown)),
            }
        }
    }
}

pub fn scrubbed(file: &Path) -> Result<Option<String>> {
    if file.iter().any(|name| name == "logs") && !file.ends_with("config") {
        return Ok(scrubbed_log(file));
    }
    git_config::scrub(&text::read_bytes(file, config::SIZE_LIMIT)?)
}

fn scrubbed_log(file: &Path) -> Option<String> {
    let bytes = text::read_bytes(file, 64 << 20)
        .ok()
        .filter(|bytes| !file.is_symlink() && memchr::memmem::find(bytes, b"://").is_some())?;
    let text = String::from_utf8_lossy(&bytes);
    let scrub = |line: &str| {
        if line.contains("://") {
            crate::policy::secrets::redact(line, &Default::default())
        } else {
            line.to_owned()
        }
    };
    Some(text.split_inclusive('\n').map(scrub).collect()).filter(|shown: &String| *shown != text)
}

fn protect_hooks(folders: &[PathBuf], work_tree: &Path, survey: &mut Survey) {
    hook_places(folders, work_tree)
        .iter()
        .for_each(|place| survey.imply(place));
}

pub fn hook_places(folders: &[PathBuf], work_tree: &Path) -> Vec<PathBuf> {
    let named = folders
        .iter()
        .filter(|folder| !folder.as_os_str().is_empty());
    let places = |folder: PathBuf| match resolve(&folder) == work_tree {
        true => HOOKS.split(' ').map(|hook| work_tree.join(hook)).collect(),
        false => vec![folder],
    };
    named
        .map(|folder| work_tree.join(folder))
        .flat_map(places)
        .collect()
}

/// The git folders of the worktrees outside the project. To git in the cage they look abandoned.
fn other_worktrees(repo: &Repo, project: &Path) -> Vec<PathBuf> {
    let is_outside = |folder: &PathBuf| {
        let pointer = text::read(&folder.join("gitdir"), 8192).unwrap_or_default();
        folder
            .join(pointer.trim_end())
            .canonicalize()
            .is_ok_and(|git| git != *folder && !git.starts_with(project))
    };
    let entries = fs::read_dir(repo.common_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.path())
        .filter(is_outside)
        .collect()
}
