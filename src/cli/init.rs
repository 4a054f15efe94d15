//! `blindado init`: writes a short blindado.toml to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context as _, Result, bail};

use super::context::Context;
use crate::base::text;
use crate::host::config::trust::PROJECT_FILE;

/// Write a short, commented blindado.toml in this project
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado init
  blindado init --print   show it, as a start for your own config.toml")]
pub struct Args {
    /// Print it, and write no file
    #[arg(long)]
    print: bool,
}

const TEMPLATE: &str = include_str!("../../profiles/init.toml");

pub fn run(args: Args) -> Result<u8> {
    if args.print {
        std::io::stdout().write_all(TEMPLATE.as_bytes())?;
        return Ok(0);
    }
    let path = Context::here()?.project.join(PROJECT_FILE);
    match File::create_new(&path).and_then(|mut file| file.write_all(TEMPLATE.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists already, and was left as it is", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display()))?,
    }
    text::say(format!(
        "wrote {}; edit it, then run `blindado trust`",
        path.display()
    ));
    Ok(0)
}
