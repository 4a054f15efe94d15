//! `blindado mcp`: the gateway for one server, and the pinning of tools.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use crate::audit::Event;
use crate::gate::{Asking, Gate};
use crate::mcp::{self, Entry, Locks, Review};
use crate::policy::sections::mcp::{ProjectAccess, Server};
use crate::policy::{Flags, Policy};
use crate::runs::Run;
use crate::text;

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
    Pin(Box<Pin>),
    /// Inside a cage, join stdin and stdout to one of the run's servers
    #[command(
        after_help = "Example:\n  blindado run -- my-agent --server 'blindado mcp connect forge'"
    )]
    Connect {
        name: String,
    },
}

/// Review what servers tell the model, and record it in blindado-mcp.lock
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado mcp pin                   every configured server
  blindado mcp pin forge
  blindado mcp pin --check           in CI: exit 1 if anything differs from the pins
  blindado mcp pin --name files -- mcp-server-filesystem .")]
struct Pin {
    /// Configured servers [default: all]
    #[arg(conflicts_with_all = ["name", "url", "program"])]
    names: Vec<String>,
    /// Record without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show what differs, and exit 1 if anything does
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

#[derive(clap::Args)]
struct ServerArgs {
    /// The server's name in rules, pins and [mcp.servers.NAME]; alone, a configured server
    #[arg(long)]
    name: Option<String>,
    /// A Streamable HTTP server
    #[arg(long, conflicts_with = "program")]
    url: Option<String>,
    /// A header for --url; ${NAME} in it is your variable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The profile whose rules decide the calls [default: escritor]
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// Add the rules of a file
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// What the server's cage shows of the project
    #[arg(long, value_name = "ACCESS")]
    project: Option<ProjectAccess>,
    /// Show the server a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Show the server a file or folder, writable
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let the server read from a host
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Let the server read from a host and send to it
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_send: Vec<String>,
    /// Pass an environment variable to the server
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// The server's own command
    #[arg(last = true, value_name = "SERVER")]
    program: Vec<String>,
}

impl ServerArgs {
    fn load_policy(&self, context: &Context) -> Result<Policy> {
        let flags = Flags {
            profile: self.profile.clone(),
            policy: self.policy.clone(),
            ..Flags::default()
        };
        let policy = context.policy(&flags, None)?;
        policy.warnings.iter().for_each(text::say);
        Ok(policy)
    }

    /// The server that these flags name, if any.
    fn entry(self, context: &Context, policy: &Policy) -> Result<Option<Entry>> {
        let mut program = self.program.into_iter();
        let given = Server {
            command: program.next(),
            args: program.collect(),
            url: self.url,
            ..Server::default()
        };
        let mut entry = match self.name {
            name if given.is_defined() => Entry::given(name, given, policy),
            Some(name) => configured(context, policy, &[name])?.remove(0),
            None => return Ok(None),
        };
        let from_here = |path: PathBuf| match path.starts_with("~") {
            true => path,
            false => context.cwd.join(path),
        };
        let settings = &mut entry.settings;
        settings.project = self.project.or(settings.project);
        (settings.allow_read).extend(self.allow_read.into_iter().map(from_here));
        (settings.allow_write).extend(self.allow_write.into_iter().map(from_here));
        settings.allow_host.extend(self.allow_host);
        settings.allow_send.extend(self.allow_send);
        for name in self.env {
            settings.env.insert(name.clone(), format!("${{{name}}}"));
        }
        for header in self.header {
            let (name, value) = (header.split_once(':')).context("--header takes `NAME: VALUE`")?;
            settings.headers.insert(name.into(), value.trim().into());
        }
        Ok(Some(entry))
    }
}

/// The configured servers of these names, or all.
fn configured(context: &Context, policy: &Policy, names: &[String]) -> Result<Vec<Entry>> {
    let mut entries = mcp::configured(&context.dirs, policy);
    ensure!(
        !entries.is_empty(),
        "no MCP server is configured; give its command after `--`, or --url"
    );
    let known: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    for name in names {
        let known_names = || known.join(", ");
        ensure!(
            known.contains(name),
            "there is no MCP server `{name}`, only: {}",
            known_names()
        );
    }
    entries.retain(|entry| names.is_empty() || names.contains(&entry.name));
    Ok(entries)
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(Command::Connect { name }) = &args.command {
        return mcp::connect(name).map(|()| 0);
    }
    let context = Context::here()?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let status = match args.command {
        Some(Command::Pin(args)) => runtime.block_on(pin(*args, &context)),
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

async fn pin(args: Pin, context: &Context) -> Result<u8> {
    let policy = args.server.load_policy(context)?;
    let entries = match args.server.entry(context, &policy)? {
        Some(entry) => vec![entry],
        None => configured(context, &policy, &args.names)?,
    };
    let global = args.global || context.dirs.home.starts_with(&context.project);
    let locks = Locks::new(&context.dirs, (!global).then_some(&context.project));
    let mut status = 0;
    for entry in entries.iter().filter(|entry| !entry.settings.direct) {
        let name = text::printable(&entry.name);
        let review = match Review::of(&context.dirs, &policy, entry, &locks, args.seen).await {
            Ok(review) => review,
            Err(error) => {
                let lines = format!("MCP server `{name}` cannot be pinned: {error:#}");
                lines.lines().for_each(text::say);
                status = 2;
                continue;
            }
        };
        let mut out = std::io::stdout();
        if review.is_unchanged() && (review.reviewed || args.check) {
            writeln!(out, "{name}: {} tools, as pinned", review.new.tools.len())?;
            continue;
        }
        writeln!(
            out,
            "== {name} ==\n{}",
            review.show(!review.reviewed && !args.check)
        )?;
        if !args.check && (args.yes || confirm(&name)?) {
            let file = text::printable_path(locks.save(&entry.name, &review.new)?);
            writeln!(
                out,
                "{name}: {} tools pinned in {file}",
                review.new.tools.len()
            )?;
        } else {
            status = status.max(1);
        }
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
    eprint!("Pin {name} as shown? [y/N] ");
    let answer = std::io::stdin().lines().next().transpose()?;
    let answer = answer.unwrap_or_default().trim().to_lowercase();
    Ok(["y", "yes"].contains(&&*answer))
}
