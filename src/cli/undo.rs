//! `blindado undo`

use anyhow::Result;

use super::past::{self, Which};
use crate::host::workspace::settle::Past;

/// Restore what a run changed; a second undo brings the changes back
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado undo                            this project's last run
  blindado undo 20260131-093000123-ab12    an earlier one

Exits with 1 if you have changed one of the files since. Yours then stays, with the other version
beside it.")]
pub struct Args {
    #[command(flatten)]
    which: Which,
}

pub fn run(args: Args) -> Result<u8> {
    past::settle(args.which.find()?, Past::undo)
}
