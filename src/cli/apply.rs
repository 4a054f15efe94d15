//! `blindado apply`

use anyhow::Result;

use super::past::{self, Which};

/// Bring a run's waiting changes into the project
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado apply           the ordinary changes of a run with --review, or of one that was killed
  blindado diff --held     see what needs a yes, and then
  blindado apply --held    say yes to it

Exits with 1 if a file of yours was in the way. It is never overwritten.")]
pub struct Args {
    /// Also apply what needs a yes: deletions, hooks, agent settings
    #[arg(long)]
    held: bool,
    #[command(flatten)]
    which: Which,
}

pub fn run(args: Args) -> Result<u8> {
    past::settle(args.which.find()?, |past| past.apply(args.held))
}
