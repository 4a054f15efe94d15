//! `blindado state`: what the agent remembers of this project in its cages.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use crate::base::text::{self, printable, printable_block};
use crate::host::agents::claude::history::Change;

/// List Claude Code's caged conversations and memory, or copy them to the host
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado state                   list what only the cage has
  blindado state export 3f2a       copy the conversation whose id starts so
  blindado state export --memory   show how the memory changed, and ask")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The state of the runs that only read, which is kept apart
    #[arg(long, global = true)]
    lector: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Delete every agent's caged state in this project, which opens the network again after a secret was read
    #[command(after_help = "Examples:\n  blindado state clear --keep")]
    Clear {
        /// Keep the conversations, and trust them with what they may hold
        #[arg(long)]
        keep: bool,
    },
    /// Copy conversations or memory to the host, where an agent without a cage will obey them
    #[command(after_help = "Examples:\n  blindado state export 3f2a MEMORY.md")]
    Export {
        /// The start of a conversation's id, or the name of a file of memory
        #[arg(required_unless_present = "memory")]
        names: Vec<String>,
        /// Every file of memory that changed
        #[arg(long)]
        memory: bool,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(args: Args) -> Result<u8> {
    let here = Context::here()?;
    if let Some(Command::Clear { keep }) = args.command {
        return clear(&here, keep).map(|()| 0);
    }
    let mut agent = here.agent("claude")?;
    agent
        .iter_mut()
        .filter(|_| args.lector)
        .for_each(|agent| agent.keep_apart());
    let history = agent.and_then(|agent| agent.history(&here.project));
    let mut history = history.context("the preset `claude` keeps no state")??;
    let changes = history.changes()?;
    let Some(Command::Export { names, memory, yes }) = args.command else {
        if changes.is_empty() {
            text::say("the cage has no conversation or memory that the host lacks");
        }
        changes.iter().try_for_each(list)?;
        return Ok(0);
    };
    for name in &names {
        let count = changes
            .iter()
            .filter(|change| change.name.starts_with(name))
            .count();
        ensure!(
            count == 1,
            "{count} entries of `blindado state` start with `{name}`"
        );
    }
    let is_chosen = |change: &&Change| {
        memory && change.texts.is_some() || names.iter().any(|name| change.name.starts_with(name))
    };
    let chosen = Vec::from_iter(changes.iter().filter(is_chosen));
    for change in &chosen {
        list(change)?;
        if let Some([old, new]) = &change.texts {
            let diff = similar::TextDiff::from_lines(old, new)
                .unified_diff()
                .to_string();
            writeln!(io::stdout(), "{}", printable_block(&diff))?;
        }
    }
    let asks = !yes && !chosen.is_empty() && io::stdin().is_terminal();
    if asks && !text::confirm("An agent on the host may obey this. Copy it?")? {
        text::say("nothing was copied");
        return Ok(1);
    }
    chosen
        .iter()
        .try_for_each(|change| history.export(change))?;
    text::say(format!("copied {} to the host", chosen.len()));
    Ok(0)
}

fn clear(here: &Context, keep: bool) -> Result<()> {
    let state = here.dirs.project_state(&here.project);
    let runs = crate::host::runs::Run::of_project(&here.dirs, &here.project)?;
    ensure!(
        !runs.iter().any(|run| run.is_active()),
        "a cage is running in this project; end it first"
    );
    if !keep {
        ["agents", "mcp-data"]
            .iter()
            .try_for_each(|name| crate::base::erase::erase(&state.join(name)))?;
    }
    crate::host::gate::exposure::forgive(&state)?;
    text::say(format!(
        "the agents' state is {}, and closes no later run",
        if keep { "kept" } else { "deleted" }
    ));
    Ok(())
}

fn list(change: &Change) -> io::Result<()> {
    let kind = if change.texts.is_some() {
        "memory"
    } else {
        "conversation"
    };
    let line = format!("{kind:<12}  {}  {}", change.name, change.opening);
    writeln!(io::stdout(), "{}", printable(line.trim_end()))
}
