//! `blindado pending`: lists what waits for a yes.

use std::io::{self, Write};

use anyhow::Result;

use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::audit;
use crate::host::gate::owner;
use crate::host::runs::Run;
use crate::host::workspace::settle;

/// List what waits for a yes: actions in running cages, and the changes of runs that have ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado pending
  blindado pending --json | jq -r .id")]
pub struct Args {
    /// Print one JSON object a line, for each action; `runs --json` has the changes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let dirs = Dirs::from_env()?;
    let holds = owner::all_holds(&dirs)?;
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
    if args.json {
        return Ok(0);
    }
    if !holds.is_empty() {
        text::say("answer with `blindado approve ID` or `blindado deny ID`");
    }
    let mut has_changes = false;
    for run in Run::all(&dirs)? {
        let held = settle::waiting_in(&run).unwrap_or_default();
        if !held.is_empty() {
            has_changes = true;
            writeln!(
                out,
                "{}  in {}",
                run.id,
                text::printable(&audit::Summary::of(&run).project)
            )?;
            settle::held_lines(&held, 0)
                .try_for_each(|line| writeln!(out, "  {}", text::printable(&line)))?;
        }
    }
    if has_changes {
        text::say(
            "see `blindado diff --held RUN`, then `blindado apply --held RUN` or `blindado discard RUN`",
        );
    } else if holds.is_empty() {
        text::say("nothing is waiting");
    }
    Ok(0)
}
