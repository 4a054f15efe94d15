//! `blindado hook`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use crate::host::agents::hook::{self, Options, Protocol};
use crate::host::config;

const EXAMPLES: &str = r#"`run` and `install` set this up; it is not meant to be typed. It prints "ask" or "deny" in
the agent's format, or nothing. On any failure it exits with 2, which blocks the tool.

Examples:
  echo '{"tool_name":"Bash","tool_input":{"command":"git push -f"}}' | blindado hook
  blindado hook --profile lector --negar < call.json"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The profile outside a cage; inside one, the run's policy decides [default: escritor]
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// More rules, outside a cage
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Deny instead of asking, as AGENTE_BLINDADO_MODO=negar does
    #[arg(long, visible_alias = "no-ask")]
    negar: bool,
    /// Whose protocol the call and the reply are in
    #[arg(long, value_enum, default_value_t)]
    agent: Protocol,
}

pub fn run(args: Args) -> Result<u8> {
    let options = Options {
        policy: config::Flags {
            profile: args.profile,
            policy: args.policy,
            ..Default::default()
        },
        never_ask: args.negar,
        protocol: args.agent,
    };
    // A panic's status would let the tool run.
    let reply = std::panic::catch_unwind(|| hook::answer(&options))
        .unwrap_or_else(|_| Err(anyhow!("internal error")))
        .context("denied, because the hook could not decide")?;
    if let Some(reply) = reply {
        writeln!(std::io::stdout(), "{reply}")?;
    }
    Ok(0)
}
