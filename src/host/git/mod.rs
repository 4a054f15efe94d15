//! What blindado knows of git: a repository's layout, settings, refs and index, and the part that each
//! file of a git folder plays. git itself runs only in a cage, through `shell`.

#[cfg(test)]
mod fuzz;
pub mod index;
mod layout;
pub mod objects;
pub mod refs;
pub mod roles;
pub mod settings;
pub mod shell;
pub mod stage;
pub mod working;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use layout::{Repo, project_root};

/// The top of the work tree that a git folder belongs to. If that is not in the project, the project's.
pub fn top_of(folder: &Path, project: &Path) -> PathBuf {
    let own = folder
        .parent()
        .filter(|top| folder.ends_with(".git") && top.starts_with(project));
    let named = || {
        let config = crate::base::git_config::Config::read(&folder.join("config")).ok()?;
        let path = crate::base::git_config::value(&config.entries, "core", "worktree")?;
        Some(crate::base::links::collapse(folder, path.as_ref()))
            .filter(|top| top.starts_with(project))
    };
    own.map(Path::to_owned)
        .or_else(named)
        .unwrap_or_else(|| project.to_owned())
}

/// The addresses of the project's remotes, as its config spells them.
pub fn remote_urls(project: &Path) -> Result<Vec<String>> {
    let Ok(Some(repo)) = Repo::at(project) else {
        return Ok(Vec::new());
    };
    let home = std::env::home_dir().unwrap_or_default();
    let mut urls = Vec::new();
    for entry in settings::Settings::of_repo(&repo, &home)?.entries {
        if entry.section == "remote" && matches!(entry.key.as_str(), "url" | "pushurl") {
            urls.extend(entry.value.filter(|url| !urls.contains(url)));
        }
    }
    Ok(urls)
}
