//! A repository's layout, settings and index, read from the disk without running git.

#[cfg(test)]
mod fuzz;
pub mod index;
mod layout;
pub mod settings;

use std::path::Path;

use anyhow::Result;

pub use layout::{Repo, project_root};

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
