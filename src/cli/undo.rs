//! `blindado undo`

use std::num::NonZeroUsize;

use anyhow::Result;

use super::past::Part;
use crate::host::workspace::settle::Past;

/// Take back what a run changed; a second undo brings the changes back
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  blindado undo                            this project's last run
  blindado undo 20260131-093000123-ab12    an earlier one
  blindado undo -- src/main.rs docs        only these paths
  blindado undo --last 3                   the last three runs that changed anything

Your own changes stay. Where you and the agent changed one file, the agent's part is taken out. If
that cannot be done, yours stays, with the other version beside it, and the exit status is 1.")]
pub struct Args {
    /// Go back over this many runs with changes, newest first
    #[arg(long, value_name = "N", conflicts_with_all = ["run", "and_later"])]
    last: Option<NonZeroUsize>,
    /// Also take back every run after RUN, newest first
    #[arg(long, requires = "run")]
    and_later: bool,
    #[command(flatten)]
    part: Part,
}

pub fn run(args: Args) -> Result<u8> {
    if args.last.is_none() && !args.and_later {
        return Ok(u8::from(!args.part.open()?.map_or(Ok(true), Past::undo)?));
    }
    let (named, paths) = args.part.find()?;
    let mut runs = named.siblings()?;
    runs.retain(|run| Past::has_changes(run) && (!args.and_later || run.id >= named.id));
    let mut complete = true;
    for run in runs
        .into_iter()
        .rev()
        .take(args.last.map_or(usize::MAX, NonZeroUsize::get))
    {
        if let Some(past) = Past::open(run)? {
            complete &= past.only(&paths).take_back()?;
        }
    }
    Ok(u8::from(!complete))
}
