//! What a quick start needs from the build.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FILES: [&str; 6] = [
    "base",
    "common",
    "escritor",
    "lector",
    "publicador",
    "toolchains",
];

const ORDER: &str = "packaging/start.ld";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    convert_profiles(&out)?;
    if env::var("PROFILE")? == "release" {
        order_functions(&out)?;
        pack_relocations(&out)?;
    }
    Ok(())
}

/// Passes the linker script, if the linker can link an empty program with it. gold and mold cannot.
fn order_functions(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ORDER}");
    let script = format!("-T{}", std::path::absolute(ORDER)?.display());
    match link_empty_program(out, &script)? {
        Some(_) => println!("cargo::rustc-link-arg-bins={script}"),
        None => {
            println!("cargo::warning=the linker refuses {ORDER}: starts will be a little slower")
        }
    }
    Ok(())
}

/// Every start reads the relocations. Packed, they are a fiftieth of the size, but need glibc 2.36.
fn pack_relocations(out: &Path) -> Result<(), Box<dyn Error>> {
    const FLAG: &str = "-Wl,-z,pack-relative-relocs";
    let runs = |program| {
        Command::new(program)
            .output()
            .is_ok_and(|ran| ran.status.success())
    };
    if env::var("TARGET")? == env::var("HOST")? && link_empty_program(out, FLAG)?.is_some_and(runs)
    {
        println!("cargo::rustc-link-arg-bins={FLAG}");
    }
    Ok(())
}

/// None if the linker refuses `flag`.
fn link_empty_program(out: &Path, flag: &str) -> Result<Option<PathBuf>, Box<dyn Error>> {
    let source = out.join("empty.rs");
    fs::write(&source, "fn main() {}")?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let linked = Command::new(env::var("RUSTC")?)
        .args([&source, Path::new("--out-dir"), out])
        .args(["--target", &env::var("TARGET")?])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(flags.split_terminator('\x1f'))
        .arg(format!("-Clink-arg={flag}"))
        .output()?;
    Ok(linked.status.success().then(|| out.join("empty")))
}

/// Turns the data that every start reads from TOML into JSON, which loads several times faster.
fn convert_profiles(out: &Path) -> Result<(), Box<dyn Error>> {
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
