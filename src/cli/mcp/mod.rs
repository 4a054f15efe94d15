//! `blindado mcp`: the gateway for one server, and the pinning of tools.

mod login;
mod pin;
mod server;

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use crate::base::text;
use crate::host::audit::Event;
use crate::host::gate::{Asking, Gate};
use crate::host::mcp;
use crate::host::runs::Run;
use server::ServerArgs;

/// Stand between an MCP client and a server: policy, approvals, pinned tools and a cage
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  blindado mcp --name files --allow-read ~/notes -- mcp-server-filesystem ~/notes
  blindado mcp --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${TOKEN}'
  blindado mcp --name forge          a server from the configuration
  blindado mcp pin                   review and pin the tools of every configured server"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Nobody is there to ask: deny every hold at once
    #[arg(long)]
    negar: bool,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    Pin(Box<pin::Args>),
    Login(Box<login::Args>),
    /// Inside a cage, join stdin and stdout to one of the run's servers
    #[command(
        after_help = "Examples:\n  blindado run -- my-agent --server 'blindado mcp connect forge'"
    )]
    Connect {
        name: String,
    },
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(Command::Connect { name }) = &args.command {
        return crate::cage::mcp_client::connect(name).map(|()| 0);
    }
    let context = Context::here()?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let status = match args.command {
        Some(Command::Pin(args)) => runtime.block_on(pin::run(*args, &context)),
        Some(Command::Login(args)) => runtime.block_on(login::run(*args, &context)),
        _ => runtime.block_on(gateway(args, &context)),
    };
    // A read of stdin cannot be interrupted.
    runtime.shutdown_background();
    status
}

async fn gateway(args: Args, context: &Context) -> Result<u8> {
    let policy = Arc::new(args.server.load_policy(context)?);
    let entry = args.server.entry(context, &policy)?;
    let entry = entry.context("name a server: its command after `--`, --url, or --name")?;
    let (run, _active) = Run::create(&context.dirs, &context.project)?;
    let asking = Asking {
        never: args.negar,
        terminal: false,
    };
    let gate = Gate::open(policy.clone(), &run, asking)?;
    gate.record(Event::Start {
        command: ["blindado", "mcp", "--name", &entry.name]
            .map(Into::into)
            .into(),
        project: context.project.display().to_string(),
        profile: policy.profile.clone(),
        view: "gateway".into(),
        unattended: gate.asking().never,
        waived: Vec::new(),
        policy: policy.to_json(),
    });
    let mut terminate = signal(SignalKind::terminate())?;
    let ended = tokio::select! {
        ended = mcp::serve_stdio(&context.dirs, &entry, gate.clone()) => ended,
        failed = gate.clone().serve_owner() => failed,
        _ = terminate.recv() => Ok(()),
    };
    if let Err(error) = &ended {
        let text = format!("{error:#}");
        gate.record(Event::Note { text });
    }
    let status = if ended.is_ok() { 0 } else { 2 };
    gate.record(Event::End { status });
    for denial in gate.tally().denials {
        let fix = denial.remediation.map(|fix| format!(" ({fix})"));
        let (what, why) = (denial.resource, denial.reason);
        text::say(format!("denied {what}: {why}{}", fix.unwrap_or_default()));
    }
    ended.map(|()| status)
}
