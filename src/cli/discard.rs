//! `blindado discard`

use anyhow::Result;

use super::past::{self, Which};
use crate::host::workspace::settle::{self, Past};

/// Say no to a run's held changes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado discard                            this project's last run
  blindado discard 20260131-093000123-ab12    an earlier one

What has landed stays; `blindado undo` takes that back.")]
pub struct Args {
    #[command(flatten)]
    which: Which,
}

pub fn run(args: Args) -> Result<u8> {
    let run = args.which.find()?;
    if settle::abandon(&run)? {
        return Ok(0);
    }
    past::settle(run, Past::discard)
}
