//! `blindado map`: the threat map of this project's configuration.

use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::Result;

use super::context::Context;
use crate::base::text;
use crate::host::audit;
use crate::host::config::Flags;
use crate::host::mcp;
use crate::host::workspace::view;
use crate::policy::PROFILES;
use crate::tools::threat_map::{Facts, Lang, Map};

/// Write the threat map of this project, from the policy in force
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado map > THREATS.md
  blindado map --lang es --html > amenazas.html
  blindado map --allow-send staging.example.com   see what a flag would change
  blindado map --check                            for CI")]
pub struct Args {
    /// Exit 1 on an uncut trifecta or an expired acceptance; print the map only if a format is named
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print one HTML page that loads nothing, with a picture of each flow
    #[arg(long, group = "format")]
    html: bool,
    /// Print Markdown, which is the default
    #[arg(long, group = "format")]
    markdown: bool,
    /// The language of the map
    #[arg(long, value_enum, default_value = "en")]
    lang: Lang,
    /// Draw it for this agent, with its model and login hosts
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten, next_help_heading = "Policy")]
    flags: Flags,
}

pub fn run(args: Args) -> Result<u8> {
    let map = draw(&args)?;
    let page = if args.json {
        audit::inert_json(&map.to_json())? + "\n"
    } else if args.html {
        map.to_html()
    } else if args.markdown || !args.check {
        map.to_markdown()
    } else {
        String::new()
    };
    io::stdout().write_all(page.as_bytes())?;
    if !args.check {
        return Ok(0);
    }
    let failures = map.failures();
    failures.iter().for_each(text::say);
    text::say(map.summary());
    Ok(u8::from(!failures.is_empty()))
}

fn draw(args: &Args) -> Result<Map> {
    let context = Context::here()?;
    let load = |flags: &Flags| context.policy(flags, args.agent.as_deref());
    let policy = load(&args.flags)?;
    policy.warnings.iter().for_each(text::say);
    let others = PROFILES
        .iter()
        .filter(|name| **name != policy.profile)
        .map(|&name| {
            load(&Flags {
                profile: Some(name.to_owned()),
                ..args.flags.clone()
            })
        });
    Ok(Map::draw(&Facts {
        others: &others.collect::<Result<Vec<_>>>()?,
        secrets: &view::secrets_found(&context.dirs, &policy)?,
        servers: &mcp::inventory(&context.dirs, &policy)?,
        policy: &policy,
        home: &context.dirs.home,
        today: &humantime::format_rfc3339(SystemTime::now()).to_string()[..10],
        lang: args.lang,
    }))
}
