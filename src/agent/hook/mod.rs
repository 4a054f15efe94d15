//! The approval hook: it explains and asks, and is never the boundary.

use std::os::unix::net::UnixListener;
use std::sync::Arc;

use anyhow::Result;

use crate::gate::Gate;
use crate::mounts::Mount;
use crate::policy::Policy;

/// blindado's own executable, inside the cage.
pub const CAGED_EXECUTABLE: &str = "/run/blindado/bin/blindado";
/// Where the hook reaches the supervisor, inside the cage.
pub const SOCKET: &str = "/run/blindado/hook.sock";

/// The flags of `run` that concern the hook and the owner rules.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// The language of the owner rules: en, es or pt [default: the locale's]
    #[arg(long)]
    pub lang: Option<String>,
}

/// Claude Code's managed settings and owner rules, merged with the host's, for /etc/claude-code.
pub fn claude_mounts(_policy: &Policy, _flags: &Flags) -> Result<Vec<Mount>> {
    todo!()
}

/// Answers the cage's hook calls until it is dropped.
pub async fn serve(_listener: UnixListener, _gate: Arc<Gate>) -> Result<()> {
    todo!()
}
