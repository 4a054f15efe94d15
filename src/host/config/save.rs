//! Adding to the owner's config file, leaving the rest of it as it is.

use std::path::PathBuf;

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, value};

use crate::base::dirs::{self, Dirs};
use crate::base::{links, text};
use crate::policy::config_file::{ConfigFile, MAX_BYTES};
use crate::policy::url_pattern::UrlPattern;

/// Adds a host to `allow_host` in the owner's config, and returns that file's path.
pub fn save_host(dirs: &Dirs, host: &str) -> Result<PathBuf> {
    UrlPattern::of_host(host)?;
    dirs::create_private(&dirs.config)?;
    let lock = std::fs::File::open(&dirs.config)?;
    lock.lock()?;
    // The file is often a link into a repository of dotfiles.
    let path = links::resolve(&dirs.config.join("config.toml"));
    let before = match text::read(&path, MAX_BYTES) {
        Err(error) if text::is_not_found(&error) => String::new(),
        text => text?,
    };
    let config = ConfigFile::parse(&before, &text::printable_path(&path))?;
    if config.flags.allow_host.iter().any(|known| known == host) {
        return Ok(path);
    }
    let mut document: DocumentMut = before.parse()?;
    let hosts = document.entry("allow_host").or_insert(value(Array::new()));
    let hosts = hosts.as_array_mut().context("allow_host is not a list")?;
    hosts.push(host);
    let mut after = document.to_string();
    if before.contains("\r\n") {
        after = after.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    dirs::save_private(&path, after.as_bytes())?;
    Ok(path)
}
