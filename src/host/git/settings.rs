//! The settings that apply to a repository: config files with their includes followed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Repo;
use crate::base::git_config::{self as config, Config, Entry};
use crate::base::text;
use crate::policy::glob::{self, Syntax};

const INCLUDE_DEPTH: usize = 10;
const FILE_LIMIT: usize = 200;

#[derive(Debug, Default)]
pub struct Settings {
    /// In the order in which git reads them, without the include directives.
    pub entries: Vec<Entry>,
    /// Every file that was read, or would be if it existed or its condition held.
    pub files: Vec<PathBuf>,
    /// What `core.hooksPath` is set to in any of those files.
    pub hook_paths: Vec<PathBuf>,
}

impl Settings {
    pub fn of_repo(repo: &Repo, home: &Path) -> Result<Self> {
        let files = [
            repo.common_dir.join("config"),
            repo.git_dir.join("config.worktree"),
        ];
        Self::read(
            &files,
            &Scope {
                home,
                git_dir: &repo.git_dir,
                remotes: &[],
            },
        )
    }

    /// The owner's global settings, as they apply to the repository in `git_dir`.
    pub fn global(home: &Path, git_dir: &Path, local: &[Entry]) -> Result<Self> {
        let files = match std::env::var_os("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file.into()],
            None => vec![user_folder(home).join("config"), home.join(".gitconfig")],
        };
        let urls = local
            .iter()
            .filter(|entry| entry.section == "remote" && entry.key == "url");
        let remotes: Vec<_> = urls.filter_map(|entry| entry.value.as_deref()).collect();
        Self::read(
            &files,
            &Scope {
                home,
                git_dir,
                remotes: &remotes,
            },
        )
    }

    pub fn value(&self, section: &str, key: &str) -> Option<&str> {
        config::value(&self.entries, section, key)
    }

    fn read(files: &[PathBuf], scope: &Scope) -> Result<Self> {
        let mut settings = Self::default();
        for file in files {
            settings.include(file, scope, true, 0)?;
        }
        Ok(settings)
    }

    fn include(&mut self, file: &Path, scope: &Scope, applies: bool, depth: usize) -> Result<()> {
        // A file that includes itself is an error for git only while its condition holds.
        if !applies && self.files.iter().any(|known| known == file) {
            return Ok(());
        }
        ensure!(
            depth <= INCLUDE_DEPTH && self.files.len() < FILE_LIMIT,
            "{}: git config includes more than {FILE_LIMIT} files, or nests deeper than {INCLUDE_DEPTH}",
            text::printable_path(file)
        );
        self.files.push(file.to_owned());
        let folder = file.parent().unwrap_or(file);
        for entry in Config::read(file)?.entries {
            let path = || expand(entry.value.as_deref().unwrap_or(""), scope.home);
            if entry.key == "path" && matches!(entry.section.as_str(), "include" | "includeif") {
                let holds = entry
                    .subsection
                    .as_ref()
                    .is_none_or(|test| scope.meets(test, folder));
                self.include(&folder.join(path()), scope, applies && holds, depth + 1)?;
                continue;
            }
            self.hook_paths
                .extend(entry.is("core", "hookspath").then(path));
            self.entries.extend(applies.then_some(entry));
        }
        Ok(())
    }
}

/// `$XDG_CONFIG_HOME/git`
pub fn user_folder(home: &Path) -> PathBuf {
    let base = std::env::var_os("XDG_CONFIG_HOME").filter(|base| !base.is_empty());
    base.map_or_else(|| home.join(".config"), PathBuf::from)
        .join("git")
}

/// A path from a config value, where `~/` is the home.
pub fn expand(value: &str, home: &Path) -> PathBuf {
    value
        .strip_prefix("~/")
        .map_or_else(|| value.into(), |rest| home.join(rest))
}

/// What the conditions of `includeIf` ask about.
struct Scope<'a> {
    home: &'a Path,
    git_dir: &'a Path,
    remotes: &'a [&'a str],
}

impl Scope<'_> {
    fn meets(&self, condition: &str, folder: &Path) -> bool {
        if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
            return self.remotes.iter().any(|url| glob_matches(pattern, url));
        }
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
            return false;
        };
        let full = match pattern.strip_prefix("./") {
            Some(rest) => folder.join(rest),
            None => Path::new("**").join(expand(pattern, self.home)),
        };
        let rest = if pattern.ends_with('/') { "**" } else { "" };
        let pattern = format!("{}{rest}", full.to_string_lossy());
        let git_dir = self.git_dir.to_string_lossy();
        match kind {
            "gitdir" => glob_matches(&pattern, &git_dir),
            _ => glob_matches(&pattern.to_lowercase(), &git_dir.to_lowercase()),
        }
    }
}

fn glob_matches(pattern: &str, text: &str) -> bool {
    glob::matches_as(Syntax::Git, pattern, text)
}
