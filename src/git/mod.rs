//! git's layout and wire format, read without running git.

use std::path::{Path, PathBuf};

use anyhow::Result;

/// The root of the project that holds the canonical folder `cwd`: its work tree's top, else itself.
pub fn project_root(cwd: &Path, home: &Path) -> Result<PathBuf> {
    let mut above = cwd.ancestors().take_while(|dir| !home.starts_with(dir));
    Ok(above
        .find(|dir| dir.join(".git").exists())
        .unwrap_or(cwd)
        .to_owned())
}

/// The addresses of the project's remotes, as its config spells them.
pub fn remote_urls(_project: &Path) -> Result<Vec<String>> {
    todo!()
}
