//! The config files that are compiled in. `build.rs` makes their JSON from `profiles/`.

use anyhow::Result;
use serde::Deserialize;

use super::config_file::{ConfigFile, NameLists};
use super::spec::Spec;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Compiled {
    #[serde(rename = "version")]
    _version: u32,
    extends: Option<String>,
    disable: Vec<String>,
    configured_hosts: Option<bool>,
    names: NameLists,
    /// Each after its line.
    rule: Vec<(usize, Box<Spec>)>,
}

macro_rules! compiled {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json"))
    };
}

/// What holds under every profile.
pub fn base() -> Result<ConfigFile> {
    config("base", compiled!("base"))
}

pub fn profile(name: &str) -> Option<Result<ConfigFile>> {
    let json = match name {
        "common" => compiled!("common"),
        "lector" => compiled!("lector"),
        "escritor" => compiled!("escritor"),
        "publicador" => compiled!("publicador"),
        _ => return None,
    };
    Some(config(name, json))
}

fn config(name: &str, json: &str) -> Result<ConfigFile> {
    let compiled: Compiled = serde_json::from_str(json)?;
    let mut config = ConfigFile::named(&format!("built-in {name}.toml"));
    config.flags.profile = compiled.extends;
    config.disable = compiled.disable;
    config.configured_hosts = compiled.configured_hosts;
    config.names = compiled.names;
    let rules = compiled.rule.into_iter();
    config.rules = rules
        .map(|(line, spec)| (spec, format!("{}:{line}", config.origin)))
        .collect();
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_profile_is_what_its_file_says() {
        let contents = |config: ConfigFile| {
            let settings = (config.flags, config.disable, config.configured_hosts);
            let rest = (config.names, config.rules, config.tests, config.sections);
            format!("{:#?}", (settings, rest))
        };
        for (name, text) in [
            ("base", include_str!("../../profiles/base.toml")),
            ("common", include_str!("../../profiles/common.toml")),
            ("lector", include_str!("../../profiles/lector.toml")),
            ("escritor", include_str!("../../profiles/escritor.toml")),
            ("publicador", include_str!("../../profiles/publicador.toml")),
        ] {
            let written = ConfigFile::parse(text, &format!("built-in {name}.toml")).unwrap();
            let compiled = profile(name).unwrap_or_else(base).unwrap();
            assert_eq!(contents(compiled), contents(written));
        }
    }
}
