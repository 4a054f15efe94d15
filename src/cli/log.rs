//! `blindado log`: shows and verifies a run's audit log.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use super::context::Context;
use crate::base::text;
use crate::host::audit::{self, Reader, Record};
use crate::host::runs::{Run, RunId};
use crate::host::workspace::settle;

/// Show or verify the audit log of a run
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  blindado log                 what this project's last run did
  blindado log --follow        watch a run from another terminal
  blindado log --json | jq 'select(.verdict == \"deny\")'
  blindado log --html > run.html
  blindado log verify          check that the log was not changed"
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The run [default: this project's last one]
    run: Option<RunId>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Print the records as JSON Lines
    #[arg(long)]
    json: bool,
    /// Print one page with the decisions, the hosts and the diff
    #[arg(long, conflicts_with_all = ["json", "follow"])]
    html: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check the log for edits, reordering and a cut tail; exits 1 if it was changed
    #[command(after_help = "Examples:
  blindado log verify
  blindado log verify 20260131-093000123-ab12 --head \"$(cat kept-elsewhere)\"")]
    Verify {
        /// The run [default: this project's last one]
        run: Option<RunId>,
        /// Also require this hash of the last line, from an earlier check
        #[arg(long, value_name = "SHA256")]
        head: Option<String>,
    },
}

pub fn run(args: Args) -> Result<u8> {
    let context = Context::here()?;
    let find = |id: Option<RunId>| Run::find(&context.dirs, &context.project, id.as_ref());
    match args.action {
        Some(Action::Verify { run, head }) => verify(&find(run)?, head.as_deref()),
        None if args.html => {
            let run = find(args.run)?;
            let page = crate::tools::log_page::report(&run, settle::unified_diff(&run))?;
            io::stdout().write_all(page.as_bytes())?;
            Ok(0)
        }
        None => show(&find(args.run)?, args.follow, args.json),
    }
}

fn show(run: &Run, follow: bool, json: bool) -> Result<u8> {
    let mut reader = Reader::open(run)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    loop {
        let more_may_come = follow && run.is_active();
        for record in &mut reader {
            match json {
                true => writeln!(out, "{}", audit::inert_json(&record?)?)?,
                false => writeln!(out, "{}", text::printable(&sentence(&record?)))?,
            }
        }
        out.flush()?;
        if !more_may_come {
            return Ok(0);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn sentence(record: &Record) -> String {
    let event = &record.event;
    let via = event.via().map(|via| via.to_string()).unwrap_or_default();
    let doubt = match record.reported_by_agent {
        true => "(reported by the agent) ",
        false => "",
    };
    let (time, label) = (&record.time, event.label());
    format!("{time} {label:<9} {via:<9} {doubt}{}", event.detail())
}

fn verify(run: &Run, expected: Option<&str>) -> Result<u8> {
    let verified = audit::verify(run).and_then(|log| {
        let same = expected.is_none_or(|hash| hash.eq_ignore_ascii_case(&log.hash));
        anyhow::ensure!(same, "its last line has another hash: {}", log.hash);
        Ok(log)
    });
    match verified {
        Ok(log) => {
            let remark = match (log.ended, run.is_active()) {
                (true, _) => "",
                (false, true) => " so far; the run is going on",
                (false, false) => "; it records no end, so blindado was killed or could not write",
            };
            let summary = format!("run {}: intact, {} records{remark}", run.id, log.records);
            writeln!(io::stdout(), "{summary}\nhead {}", log.hash)?;
            Ok(0)
        }
        Err(error) => {
            text::say(format!(
                "the log of run {} is not intact: {error:#}",
                run.id
            ));
            Ok(1)
        }
    }
}
