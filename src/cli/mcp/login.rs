//! `blindado mcp login`

use anyhow::{Context as _, Result};

use super::server::configured;
use crate::base::text;
use crate::cli::context::Context;
use crate::host::config::Flags;
use crate::host::mcp::{self, Entry, oauth};
use crate::policy::sections::mcp::Server;

/// Log in to a remote server with OAuth; the tokens stay outside every cage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado mcp login tracker
  blindado mcp login https://mcp.example.com/mcp
  blindado mcp login tracker --forget")]
pub struct Args {
    /// A configured server's name, or an address
    server: String,
    /// Delete the saved login
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    options: oauth::Options,
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let policy = context.policy(&Flags::default(), None)?;
    let entry = match args.server.contains("://") {
        true => Entry::given(
            None,
            Server {
                url: Some(args.server),
                ..Server::default()
            },
            &policy,
        ),
        false => configured(context, &policy, &[args.server])?.remove(0),
    };
    let about = || format!("MCP server `{}`", entry.name);
    let login = mcp::login(&context.dirs, &policy, &entry).with_context(about)?;
    let outcome = match args.forget {
        true if login.forget()? => "logged out",
        true => "there was no login",
        false => login
            .log_in(args.options)
            .await
            .map(|()| "logged in")
            .with_context(about)?,
    };
    text::say(format!("{}: {outcome}", about()));
    Ok(0)
}
