//! Finding a profile and those that it extends.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::built_in;
use super::layer::Layer;
use super::load::SYSTEM_CONFIG;
use crate::base::dirs::Dirs;

pub const DEFAULT: &str = "escritor";
/// The built-in profiles, strictest first.
pub const BUILT_IN: [&str; 3] = ["lector", "escritor", "publicador"];
const MAX_DEPTH: usize = 8;

/// The profile's own name, for one of its other names.
pub fn canonical(name: &str) -> &str {
    match name {
        "leitor" | "reader" => "lector",
        "writer" => "escritor",
        "publisher" => "publicador",
        other => other,
    }
}

/// The profile's layers, with the one that extends no other first.
pub fn chain(dirs: &Dirs, name: &str) -> Result<Vec<Layer>> {
    ensure!(name != "common", unknown(dirs, name));
    let mut layers = vec![find(dirs, name)?];
    while let Some(parent) = layers[0].flags.profile.take() {
        ensure!(
            layers.len() < MAX_DEPTH,
            "the profile {name} extends itself, or more than {MAX_DEPTH} others"
        );
        let parent = find(dirs, &parent).map_err(|e| e.context(layers[0].source("profile")))?;
        layers.insert(0, parent);
    }
    Ok(layers)
}

fn find(dirs: &Dirs, name: &str) -> Result<Layer> {
    let name = canonical(name);
    built_in::profile(name).unwrap_or_else(|| owners(dirs, name))
}

fn owners(dirs: &Dirs, name: &str) -> Result<Layer> {
    ensure!(
        !name.contains('/') && !name.ends_with(".toml"),
        "`{name}` is a file, and a profile goes by name; give the file with --policy"
    );
    for folder in [&dirs.config, Path::new(SYSTEM_CONFIG)] {
        let file = folder.join(format!("profiles/{name}.toml"));
        if let Some(layer) = Layer::read_if_present(&file)? {
            return Ok(layer);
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
