//! `blindado pending`: lists what waits for a yes.

use std::io::{self, Write};

use anyhow::Result;

use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::audit;
use crate::host::gate::owner;

/// List the actions that wait for a yes, in every running cage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado pending
  blindado pending --json | jq -r .id")]
pub struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let holds = owner::all_holds(&Dirs::from_env()?)?;
    let mut out = io::stdout().lock();
    for (_, hold) in &holds {
        if args.json {
            writeln!(out, "{}", audit::inert_json(hold)?)?;
            continue;
        }
        let project = text::printable(&hold.project);
        writeln!(out, "{}  in {project}, until {}", hold.id, hold.expires)?;
        for line in &hold.lines {
            writeln!(out, "    {line}")?;
        }
        if !hold.approvers.is_empty() {
            let approvers = text::printable(&hold.approvers.join(", "));
            writeln!(out, "    approvers: {approvers}")?;
        }
    }
    match (holds.is_empty(), args.json) {
        (_, true) => {}
        (true, _) => text::say("nothing is waiting"),
        (false, _) => text::say("answer with `blindado approve ID` or `blindado deny ID`"),
    }
    Ok(0)
}
