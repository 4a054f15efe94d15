//! Finding a profile and those that it extends.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{SYSTEM_CONFIG, read_if_present};
use crate::base::dirs::Dirs;
use crate::policy::built_in;
use crate::policy::config_file::ConfigFile;
use crate::policy::profile::canonical;

const MAX_DEPTH: usize = 8;

/// The profile's files, with the one that extends no other first.
pub fn chain(dirs: &Dirs, name: &str) -> Result<Vec<ConfigFile>> {
    ensure!(name != "common", unknown(dirs, name));
    let mut files = vec![find(dirs, name)?];
    while let Some(parent) = files[0].flags.profile.take() {
        ensure!(
            files.len() < MAX_DEPTH,
            "the profile {name} extends itself, or more than {MAX_DEPTH} others"
        );
        let parent = find(dirs, &parent).map_err(|e| e.context(files[0].source("profile")))?;
        files.insert(0, parent);
    }
    Ok(files)
}

fn find(dirs: &Dirs, name: &str) -> Result<ConfigFile> {
    let name = canonical(name);
    built_in::profile(name).unwrap_or_else(|| owners(dirs, name))
}

fn owners(dirs: &Dirs, name: &str) -> Result<ConfigFile> {
    ensure!(
        !name.contains('/') && !name.ends_with(".toml"),
        "`{name}` is a file, and a profile goes by name; give the file with --policy"
    );
    for folder in [&dirs.config, Path::new(SYSTEM_CONFIG)] {
        let file = folder.join(format!("profiles/{name}.toml"));
        if let Some(config) = read_if_present(&file)? {
            return Ok(config);
        }
    }
    bail!(unknown(dirs, name))
}

fn unknown(dirs: &Dirs, name: &str) -> String {
    format!(
        "there is no profile `{name}`; use lector, escritor or publicador, or a file of your own in {}",
        dirs.config.join("profiles").display()
    )
}
