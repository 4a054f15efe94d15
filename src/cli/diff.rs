//! `blindado diff`

use std::io::{BufWriter, ErrorKind, Write};

use anyhow::Result;

use super::past::Which;
use crate::host::workspace::settle::{Form, Past};

/// Show what a run changed, and what is held
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado diff                                    this project's last run, as a unified diff
  blindado diff --held                             only what waits for a yes
  blindado diff --names 20260131-093000123-ab12    one line for each path of an earlier run")]
pub struct Args {
    /// Only the changes that wait for an answer
    #[arg(long)]
    held: bool,
    /// List every path, with no content
    #[arg(long)]
    names: bool,
    /// List every path as a line of JSON
    #[arg(long, conflicts_with = "names")]
    json: bool,
    #[command(flatten)]
    which: Which,
}

pub fn run(args: Args) -> Result<u8> {
    let Some(past) = Past::open(args.which.find()?)? else {
        return Ok(0);
    };
    let form = match (args.names, args.json) {
        (true, _) => Form::Names,
        (_, true) => Form::Json,
        _ => Form::Unified,
    };
    let mut out = BufWriter::new(std::io::stdout().lock());
    match past
        .show(form, args.held, &mut out)
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}
