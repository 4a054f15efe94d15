//! `blindado diff`

use std::io::{BufWriter, ErrorKind, Write};

use anyhow::Result;

use super::past::Part;
use crate::host::workspace::settle::Form;

/// Show what a run changed, and what is held
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado diff                                    this project's last run, as a unified diff
  blindado diff --held                             only what waits for a yes
  blindado diff --stat -- src                      how much changed in one folder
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
    /// Count the lines that change in each file
    #[arg(long, conflicts_with_all = ["names", "json"])]
    stat: bool,
    #[command(flatten)]
    part: Part,
}

pub fn run(args: Args) -> Result<u8> {
    let Some(past) = args.part.open()? else {
        return Ok(0);
    };
    let form = match (args.names, args.json) {
        (true, _) => Form::Names,
        (_, true) => Form::Json,
        _ if args.stat => Form::Stat,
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
