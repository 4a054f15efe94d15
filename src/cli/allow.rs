//! `blindado allow`: lets the agent read from a host, now or from now on.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::context::Context;
use crate::base::text::{self, shell_word};
use crate::host::audit::{Event, Reader};
use crate::host::config::{self, Flags};
use crate::host::gate::owner::{self, Request};
use crate::host::runs::{Run, RunId};
use crate::policy::{Action, Endpoint, State, Verdict};

const OFFER_LIMIT: usize = 50;

/// Let the agent read from a host, without restarting it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado allow registry.example.com          in this project's running cages
  blindado allow '*.example.com' --save        and in all later runs
  blindado allow --last                        choose among the hosts that the last run was refused")]
pub struct Args {
    /// A host or *.domain, with or without a port
    #[arg(
        value_name = "HOST[:PORT]",
        required_unless_present = "last",
        conflicts_with = "last"
    )]
    hosts: Vec<String>,
    /// Also add it to your config.toml, for every project
    #[arg(long)]
    save: bool,
    /// Offer the hosts that the last run was refused; once it has ended, a yes saves the host
    #[arg(long)]
    last: bool,
    /// This run, in place of this project's
    #[arg(long)]
    run: Option<RunId>,
}

pub fn run(args: Args) -> Result<u8> {
    let context = Context::here()?;
    let named = || Run::find(&context.dirs, &context.project, args.run.as_ref());
    if args.last {
        return offer(&context, &named()?, args.save).map(|()| 0);
    }
    let runs = match args.run {
        Some(_) => vec![named()?],
        None => Run::of_project(&context.dirs, &context.project)?,
    };
    for host in &args.hosts {
        allow(&context, &runs, host, args.save)?;
    }
    Ok(0)
}

fn allow(context: &Context, runs: &[Run], host: &str, save: bool) -> Result<()> {
    if save {
        let file = config::save_host(&context.dirs, host)?;
        text::say(format!("{host} is saved in {}", file.display()));
    }
    let mut applied = save;
    for run in runs.iter().filter(|run| run.is_active()) {
        let host = host.to_owned();
        if owner::call(run, Request::Allow { host: host.clone() })?.is_some() {
            text::say(format!("run {} can now read from {host}", run.id));
            applied = true;
        }
    }
    ensure!(
        applied,
        "no cage is running here; `blindado allow --save {}` allows it in later runs",
        shell_word(host)
    );
    Ok(())
}

/// The agent chose these names, so none is allowed without a yes of its own.
fn offer(context: &Context, run: &Run, save: bool) -> Result<()> {
    let hosts = still_refused(context, run)?;
    if hosts.is_empty() {
        text::say(format!(
            "run {} was refused no host that is left to allow",
            run.id
        ));
        return Ok(());
    }
    text::say(format!(
        "run {} was refused these hosts; allow only those that you know",
        run.id
    ));
    let save = save || !run.is_active();
    let (flag, span) = match save {
        true => (" --save", "in every project from now on"),
        false => ("", "in this run"),
    };
    for host in hosts {
        let shown = text::printable(&shell_word(&host));
        if !io::stdin().is_terminal() {
            writeln!(io::stdout(), "blindado allow{flag} {shown}")?;
            continue;
        }
        if text::confirm(&format!("Allow reading from {shown} {span}?"))? {
            allow(context, std::slice::from_ref(run), &host, save)?;
        }
    }
    Ok(())
}

fn still_refused(context: &Context, run: &Run) -> Result<Vec<String>> {
    let policy = context.policy(&Flags::default(), None)?;
    let unlisted = |host: &str| {
        // A name that starts with a dash would read as a flag in the command that is offered.
        let endpoint = Endpoint::parse(host, 443)
            .ok()
            .filter(|_| !host.starts_with('-'));
        endpoint.is_some_and(|endpoint| {
            let now = policy.decide(&Action::Connect(endpoint), &State::default());
            let would_help = |remedy: &String| remedy.starts_with("--allow-host");
            now.verdict == Verdict::Deny
                && now.rule.is_none()
                && now.remediation.iter().any(would_help)
        })
    };
    let mut hosts = Vec::new();
    for record in Reader::open(run)? {
        match record?.event {
            Event::Decision {
                unlisted_host: Some(host),
                ..
            } if hosts.len() < OFFER_LIMIT && !hosts.contains(&host) && unlisted(&host) => {
                hosts.push(host)
            }
            Event::Allowed { host } if run.is_active() => hosts.retain(|other| *other != host),
            _ => {}
        }
    }
    Ok(hosts)
}
