//! The policy's dealings with the machine: flags, config files, trust, and what is on the disk.

mod disk;
mod flags;
pub mod grants;
mod load;
mod profiles;
mod save;
mod secrets;
#[cfg(test)]
mod tests;
pub mod trust;

use std::path::Path;

use anyhow::Result;

pub use disk::OnDisk;
pub use flags::{CageFlags, Flags};
pub use load::{load, load_for_server};
pub use save::save_host;
pub use secrets::{read_plain, read_secrets, read_secrets_under, stand_in};

use crate::base::text;
use crate::policy::config_file::{ConfigFile, MAX_BYTES};

const SYSTEM_CONFIG: &str = "/etc/blindado";

fn read(path: &Path) -> Result<ConfigFile> {
    let mut config = ConfigFile::parse(&text::read(path, MAX_BYTES)?, &text::printable_path(path))?;
    config.path = Some(path.to_owned());
    Ok(config)
}

/// A dangling link is an error, since the owner's rules would otherwise vanish in silence.
fn read_if_present(path: &Path) -> Result<Option<ConfigFile>> {
    match read(path) {
        Err(error) if text::is_not_found(&error) && !path.is_symlink() => Ok(None),
        config => config.map(Some),
    }
}
