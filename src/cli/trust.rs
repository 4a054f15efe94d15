//! `blindado trust`: accepts the project's own configuration as it stands.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::context::Context;
use crate::base::text;
use crate::host::config::trust;

/// Let this project's blindado.toml, .mcp.json and Claude Code hooks widen a run, until they change
///
/// They can allow hosts and folders and name commands that run outside the cage, so read them first.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado trust            show the files, and ask if there is a terminal
  blindado trust --status   exit 1 if a file is not trusted
  blindado trust --revoke")]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Say which files are trusted, and change nothing
    #[arg(long, conflicts_with_all = ["yes", "revoke"])]
    status: bool,
    /// Trust none of this project's files
    #[arg(long)]
    revoke: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let Context { dirs, project, .. } = Context::here()?;
    if args.revoke {
        trust::record(&dirs, &project, &[])?;
        text::say(format!("nothing in {} is trusted now", project.display()));
        return Ok(0);
    }
    let files = trust::project_files(&project)?;
    ensure!(
        !files.is_empty(),
        "{} has no blindado.toml, .mcp.json or hooks; `blindado init` writes the first",
        project.display()
    );
    let mut out = io::stdout().lock();
    if args.status {
        let mut all = true;
        for (path, bytes) in &files {
            let trusted = trust::is_trusted(&dirs, &project, path, bytes)?;
            let word = if trusted { "trusted" } else { "untrusted" };
            writeln!(out, "{word:<9} {}", text::printable_path(path))?;
            // These matter only to one agent, so they do not decide the status.
            let mut agents = trust::AGENT_FILES.iter().chain(&trust::ENV_FILES);
            all &= trusted || agents.any(|name| path.ends_with(name));
        }
        return Ok(u8::from(!all));
    }
    for (path, bytes) in &files {
        writeln!(out, "{}", text::printable_path(path))?;
        // Each line has a margin, so that a file cannot pose as the end of itself.
        for line in text::printable_block(&text::decode(bytes)?).lines() {
            writeln!(out, "  | {line}")?;
        }
    }
    if !args.yes && io::stdin().is_terminal() && !text::confirm("Trust this?")? {
        text::say("nothing was changed");
        return Ok(1);
    }
    trust::record(&dirs, &project, &files)?;
    text::say("trusted as shown; after any change, run `blindado trust` again");
    Ok(0)
}
