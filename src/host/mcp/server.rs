//! One configured server behind its gateway: its pins, and the start of each session.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use super::upstream::Upstream;
use super::worker::Worker;
use super::{Entry, Locks, Scope};
use crate::base::dirs::Dirs;
use crate::base::text::shell_word;
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::Pins;

pub struct Server {
    name: String,
    upstream: Upstream,
    locks: Locks,
    pins: Option<Pins>,
    pin_command: String,
    worker: OnceCell<Worker>,
}

impl Server {
    /// Starts nothing. Also returns warnings for the owner.
    pub fn new(dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<(Self, Vec<String>)> {
        let upstream = Upstream::new(dirs, policy, entry)?;
        let locks = Locks::new(dirs, &policy.subject.project);
        let (pins, pin_command, warning) =
            load_pins(entry, &locks, policy.sections.mcp.require_pins)?;
        let hidden = upstream.hidden_paths().iter().map(|path| {
            format!(
                "MCP server `{0}` names {1}, which its cage does not show; list it in `allow_read` or `allow_write` under [mcp.servers.{0}]",
                entry.name,
                path.display()
            )
        });
        let warnings = warning.into_iter().chain(hidden).collect();
        Ok((
            Self {
                name: entry.name.clone(),
                upstream,
                locks,
                pins,
                pin_command,
                worker: OnceCell::new(),
            },
            warnings,
        ))
    }

    pub fn reaches_out(&self) -> bool {
        self.upstream.reaches_out()
    }

    /// Starts an instance of the server for the client with this input and output, and waits until it ends.
    pub async fn serve(&self, gate: &Arc<Gate>, client: [OwnedFd; 2]) -> Result<()> {
        let start = async || {
            self.upstream.worker(
                Some(gate),
                Some(self.locks.clone()),
                self.pins.clone(),
                self.pin_command.clone(),
            )
        };
        let ended = self
            .upstream
            .run(
                self.worker.get_or_try_init(start).await?,
                client.into(),
                Some(gate),
            )
            .await;
        ended
            .map(drop)
            .with_context(|| format!("MCP server `{}`", self.name))
    }
}

pub fn not_started(entry: &Entry) -> String {
    format!("MCP server `{}` is not started", entry.name)
}

/// Also returns the command that pins the server, and a warning.
fn load_pins(
    entry: &Entry,
    locks: &Locks,
    require_pins: bool,
) -> Result<(Option<Pins>, String, Option<String>)> {
    let server = &entry.name;
    let pin_command = match entry.scope {
        Scope::CommandLine => format!(
            "blindado mcp pin --name {} [its flags and command]",
            shell_word(server)
        ),
        _ => format!("blindado mcp pin {}", shell_word(server)),
    };
    let found = locks.find(server)?;
    let found = found.filter(|found| found.reviewed || !require_pins);
    let learning = found.is_none() && !require_pins;
    let warning = found.is_none().then(|| {
        let effect = if learning {
            ""
        } else {
            ", so its tools are hidden"
        };
        format!("MCP server `{server}` is not pinned{effect}; review it with `{pin_command}`")
    });
    let pins = (!learning).then(|| found.map(|found| found.pins).unwrap_or_default());
    Ok((pins, pin_command, warning))
}
