//! `blindado mcp pin`

use std::io::{IsTerminal, Write};

use anyhow::Result;

use super::server::{ServerArgs, configured};
use crate::base::text;
use crate::cli::context::Context;
use crate::host::mcp::{Locks, Review};

/// Review what servers tell the model, and record it in blindado-mcp.lock
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado mcp pin                   every configured server
  blindado mcp pin forge
  blindado mcp pin --check           in CI: exit 1 if anything is new or changed
  blindado mcp pin --name files -- mcp-server-filesystem .")]
pub struct Args {
    /// Configured servers [default: all]
    #[arg(conflicts_with_all = ["name", "url", "program"])]
    names: Vec<String>,
    /// Record without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show what differs, and exit 1 if anything is new or changed
    #[arg(long, conflicts_with = "yes")]
    check: bool,
    /// Add the tools that earlier runs hid, which a server may offer only in mid-run
    #[arg(long)]
    seen: bool,
    /// Record for all projects, beside your config.toml
    #[arg(long)]
    global: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let policy = args.server.load_policy(context)?;
    let entries = match args.server.entry(context, &policy)? {
        Some(entry) => vec![entry],
        None => configured(context, &policy, &args.names)?,
    };
    let mut locks = Locks::new(&context.dirs, &context.project);
    if args.global || context.dirs.home.starts_with(&context.project) {
        locks.leave_project();
    }
    let mut status = 0;
    for entry in entries.iter().filter(|entry| !entry.settings.direct) {
        let name = text::printable(&entry.name);
        let pinned = async {
            let review = Review::of(&context.dirs, &policy, entry, &locks, args.seen).await?;
            let mut out = std::io::stdout();
            let count = review.new.tools.len();
            if review.is_unchanged() && (review.reviewed || args.check) {
                writeln!(out, "{name}: {count} tools, as pinned")?;
                return Ok(true);
            }
            writeln!(
                out,
                "== {name} ==\n{}",
                review.show(!review.reviewed && !args.check)
            )?;
            if args.check || !(args.yes || confirm(&name)?) {
                return Ok(args.check && review.hides_nothing());
            }
            let file = text::printable_path(locks.save(&entry.name, &review.new)?);
            if args.seen {
                locks.forget_seen(&entry.name)?;
            }
            writeln!(out, "{name}: {count} tools pinned in {file}")?;
            anyhow::Ok(true)
        };
        status = status.max(pinned.await.map_or_else(
            |error| {
                let lines = format!("MCP server `{name}` cannot be pinned: {error:#}");
                lines.lines().for_each(text::say);
                2
            },
            |pinned| u8::from(!pinned),
        ));
    }
    Ok(status)
}

fn confirm(name: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        text::say(format!(
            "`{name}` is left as it was; with no terminal, give --yes"
        ));
        return Ok(false);
    }
    text::confirm(&format!("Pin {name} as shown?"))
}
