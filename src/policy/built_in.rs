//! The layers that are compiled in. `build.rs` makes their JSON from `profiles/`.

use anyhow::Result;
use serde::Deserialize;

use super::layer::{Layer, NameLists};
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
pub fn base() -> Result<Layer> {
    layer("base", compiled!("base"))
}

pub fn profile(name: &str) -> Option<Result<Layer>> {
    let json = match name {
        "common" => compiled!("common"),
        "lector" => compiled!("lector"),
        "escritor" => compiled!("escritor"),
        "publicador" => compiled!("publicador"),
        _ => return None,
    };
    Some(layer(name, json))
}

fn layer(name: &str, json: &str) -> Result<Layer> {
    let compiled: Compiled = serde_json::from_str(json)?;
    let mut layer = Layer::named(&format!("built-in {name}.toml"));
    layer.flags.profile = compiled.extends;
    layer.disable = compiled.disable;
    layer.configured_hosts = compiled.configured_hosts;
    layer.names = compiled.names;
    let rules = compiled.rule.into_iter();
    layer.rules = rules
        .map(|(line, spec)| (spec, format!("{}:{line}", layer.origin)))
        .collect();
    Ok(layer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layer_is_what_its_file_says() {
        let contents = |layer: Layer| {
            let settings = (layer.flags, layer.disable, layer.configured_hosts);
            let rest = (layer.names, layer.rules, layer.tests, layer.sections);
            format!("{:#?}", (settings, rest))
        };
        for (name, text) in [
            ("base", include_str!("../../profiles/base.toml")),
            ("common", include_str!("../../profiles/common.toml")),
            ("lector", include_str!("../../profiles/lector.toml")),
            ("escritor", include_str!("../../profiles/escritor.toml")),
            ("publicador", include_str!("../../profiles/publicador.toml")),
        ] {
            let written = Layer::parse(text, &format!("built-in {name}.toml")).unwrap();
            let compiled = profile(name).unwrap_or_else(base).unwrap();
            assert_eq!(contents(compiled), contents(written));
        }
    }
}
