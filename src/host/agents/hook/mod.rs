//! The approval hook: it explains and asks, and is never the boundary.

mod actions;
mod answer;
mod call;
mod failure;
#[cfg(test)]
mod fuzz;
mod local;
mod protocol;
mod reading;
mod results;
mod server;
mod watchdog;
mod wire;
mod wishes;

pub use answer::{Options, answer};
pub use call::Event;
pub use protocol::Protocol;
pub use server::serve;

use super::rules::Wording;

/// blindado's own executable, inside the cage.
pub const CAGED_EXECUTABLE: &str = "/run/blindado/bin/blindado";
/// Where the hook reaches the supervisor, inside the cage.
pub const SOCKET: &str = "/run/blindado/hook.sock";
/// Inside the cage, holds a file for each MCP server that the gateway serves.
pub const GATEWAYS: &str = "/run/blindado/mcp";

/// The flags of `run` that concern the hook and the owner rules.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "hook-flags")]
pub struct Flags {
    #[command(flatten)]
    pub wording: Wording,
    /// Let Claude Code or Codex run every hook, the project's too; they can rewrite a checked command
    #[arg(long)]
    pub allow_hooks: bool,
}

/// An MCP server's name as it stands in the names of its tools.
pub fn spelling(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
