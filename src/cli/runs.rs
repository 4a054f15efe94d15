//! `blindado runs`: lists runs.

use std::io::{self, Write};

use anyhow::Result;

use super::context::Context;
use crate::base::text;
use crate::host::audit::{self, Summary};
use crate::host::runs::Run;
use crate::host::workspace::settle;

const COMMAND_WIDTH: usize = 60;

/// List this project's runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado runs
  blindado runs --all --json | jq -r 'select(.running) | .id'")]
pub struct Args {
    /// List the runs of every project
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let context = Context::here()?;
    let runs = match args.all {
        true => Run::all(&context.dirs)?,
        false => Run::of_project(&context.dirs, &context.project)?,
    };
    if runs.is_empty() {
        text::say("no runs yet");
    }
    let mut out = io::stdout().lock();
    for run in &runs {
        let summary = Summary::of(run);
        let waiting = settle::waiting_in(run).map_or(0, |held| held.len());
        let listed = Listed { summary, waiting };
        match args.json {
            true => writeln!(out, "{}", audit::inert_json(&listed)?)?,
            false => writeln!(out, "{}", text::printable(&row(&listed, args.all)))?,
        }
    }
    Ok(0)
}

#[derive(serde::Serialize)]
struct Listed {
    #[serde(flatten)]
    summary: Summary,
    /// How many of its changes wait for an answer.
    waiting: usize,
}

fn row(Listed { summary, waiting }: &Listed, with_project: bool) -> String {
    let state = match (summary.status, summary.running) {
        (Some(status), _) => format!("exit {status}"),
        (None, true) => "running".to_owned(),
        (None, false) => "no end".to_owned(),
    };
    let words: Vec<_> = summary
        .command
        .iter()
        .map(|w| text::shell_word(w))
        .collect();
    let mut command = words.join(" ");
    if let Some((at, _)) = command.char_indices().nth(COMMAND_WIDTH) {
        command.replace_range(at.., "…");
    }
    if *waiting > 0 {
        command = format!("{command}  [{waiting} waiting]");
    }
    if with_project {
        command = format!("{}  {command}", summary.project);
    }
    let Summary {
        id, profile, view, ..
    } = summary;
    format!("{id}  {state:<8}  {profile:<10}  {view:<9}  {command}")
}
