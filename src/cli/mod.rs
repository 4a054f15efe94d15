//! The command line: one file a subcommand, which parses, calls the library and prints.

mod allow;
mod answer;
mod apply;
mod attack;
mod check;
mod context;
mod debug_log;
mod diff;
mod discard;
mod doctor;
mod envelope;
mod hook;
mod init;
mod install;
mod log;
mod map;
mod mcp;
mod past;
mod pending;
mod plan;
mod report;
mod run;
mod runs;
mod setup;
mod state;
mod trust;
mod undo;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::base::text;
use crate::cage;
use crate::tools::attack::tool_loop;

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Examples:
  blindado doctor              see whether this machine can make a cage
  blindado run -- claude       start an agent in one
  blindado allow --last        allow a host that it was refused
  blindado diff                see what it changed; `blindado undo` takes that back"
)]
struct Cli {
    /// Print each step and its time on stderr; -vv adds each mount
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 900)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Doctor(doctor::Args),
    Setup(setup::Args),
    Check(Box<check::Args>),
    Init(init::Args),
    /// Check a Claude Code tool call against the policy
    Hook(hook::Args),
    Install(install::Args),
    Uninstall(install::Removal),
    Trust(trust::Args),
    Diff(diff::Args),
    Apply(apply::Args),
    Discard(discard::Args),
    Undo(undo::Args),
    Allow(allow::Args),
    Map(Box<map::Args>),
    Log(log::Args),
    Mcp(Box<mcp::Args>),
    /// Mark outside text as data, and report what is hidden in it
    Envelope(envelope::Args),
    #[command(name = crate::workers::envelope::worker::SUBCOMMAND, hide = true)]
    ParseDocument {
        format: crate::workers::envelope::Format,
    },
    /// Have a model with no tools plan a task, and carry the plan out without it
    Plan(Box<plan::Args>),
    /// Attack a scratch machine, and score what each barrier stops
    Attack(Box<attack::Args>),
    #[command(name = tool_loop::SUBCOMMAND, hide = true)]
    AttackAgent(tool_loop::Args),
    Runs(runs::Args),
    Report(report::Args),
    State(state::Args),
    Pending(pending::Args),
    /// Say yes, once, to an action that is held
    Approve(answer::Args),
    /// Say no to an action that is held
    Deny(answer::Args),
}

/// The commands whose start-up time matters. Parsed alone, they spare clap building all the others.
#[derive(Parser)]
#[command(defer = true)]
enum Frequent {
    Run(Box<run::Args>),
    Hook(hook::Args),
}

/// Help, errors and `-v` always come from the full parser.
fn parse() -> Result<Cli, clap::Error> {
    let command = match Frequent::try_parse() {
        Ok(Frequent::Run(args)) => Command::Run(args),
        Ok(Frequent::Hook(args)) => Command::Hook(args),
        Err(_) => return Cli::try_parse(),
    };
    Ok(Cli {
        verbose: 0,
        command,
    })
}

impl Command {
    fn run(self) -> anyhow::Result<u8> {
        match self {
            Self::Run(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::Setup(args) => setup::run(args),
            Self::Check(args) => check::run(*args),
            Self::Hook(args) => hook::run(args),
            Self::Install(args) => install::run(args),
            Self::Uninstall(args) => install::remove(&args),
            Self::Init(args) => init::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Apply(args) => apply::run(args),
            Self::Discard(args) => discard::run(args),
            Self::Undo(args) => undo::run(args),
            Self::Allow(args) => allow::run(args),
            Self::Map(args) => map::run(*args),
            Self::Log(args) => log::run(args),
            Self::Mcp(args) => mcp::run(*args),
            Self::Envelope(args) => envelope::run(args),
            Self::ParseDocument { format } => {
                crate::workers::envelope::worker::serve(format).map(|()| 0)
            }
            Self::Plan(args) => plan::run(*args),
            Self::Attack(args) => attack::run(*args),
            Self::AttackAgent(args) => args.run(),
            Self::Report(args) => report::run(args),
            Self::Runs(args) => runs::run(args),
            Self::State(args) => state::run(args),
            Self::Pending(args) => pending::run(args),
            Self::Approve(args) => answer::run(args, true),
            Self::Deny(args) => answer::run(args, false),
        }
    }
}

/// Runs the `blindado` command with this process's arguments.
pub fn main() -> ExitCode {
    let status = status();
    crate::host::workers::dismiss_helpers();
    status.into()
}

fn status() -> u8 {
    if cage::init::is_this_process() {
        return cage::init::main();
    }
    if let Some(role) = cage::worker::Role::of_this_process() {
        return crate::workers::main(role);
    }
    if cage::clipboard::is_this_process() {
        return cage::clipboard::main();
    }
    if cage::signer::is_this_process() {
        return cage::signer::main();
    }
    if crate::tools::attack::range::is_this_process() {
        return crate::tools::attack::range::main();
    }
    // `run` and `doctor` keep the low statuses for the caged command; all others fail with 2.
    let launches = std::env::args_os()
        .skip(1)
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))
        .is_some_and(|word| word == "run" || word == "doctor");
    let failure = if launches { 125 } else { 2 };
    match parse().inspect(|cli| debug_log::start(cli.verbose)) {
        Ok(cli) => cli.command.run().unwrap_or_else(|error| {
            // As in `blindado log | head`: the reader has what it wanted.
            let cause = error.downcast_ref::<std::io::Error>().map(|e| e.kind());
            if launches || cause != Some(std::io::ErrorKind::BrokenPipe) {
                eprintln!("blindado: {}", text::printable_block(&format!("{error:#}")));
            }
            failure
        }),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { failure } else { 0 }
        }
    }
}
