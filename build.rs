//! Turns the built-in profiles from TOML into JSON, which loads several times faster.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const FILES: [&str; 6] = [
    "base",
    "common",
    "escritor",
    "lector",
    "publicador",
    "toolchains",
];

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo fuzz` drives the unit tests that are named `fuzz_*`, so it needs their modules.
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        println!("cargo::rustc-cfg=test");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    for name in FILES {
        let source = format!("profiles/{name}.toml");
        println!("cargo::rerun-if-changed={source}");
        let text = fs::read_to_string(&source)?;
        let mut json: serde_json::Value =
            toml::from_str(&text).map_err(|error| format!("{source}: {error}"))?;
        // A decision names its rule's line.
        let heads = (1..).zip(text.lines());
        let lines = heads.filter_map(|(number, line)| (line == "[[rule]]").then_some(number));
        let rules = json.get_mut("rule").and_then(|rules| rules.as_array_mut());
        for (rule, line) in rules.into_iter().flatten().zip(lines) {
            *rule = serde_json::json!([line, rule]);
        }
        fs::write(out.join(format!("{name}.json")), json.to_string())?;
    }
    Ok(())
}
