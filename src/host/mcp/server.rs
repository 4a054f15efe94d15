//! One configured server behind its gateway: its pins, and the start of each session.

use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};

use super::inventory::Scope;
use super::upstream::Upstream;
use super::{Entry, Locks};
use crate::base::dirs::Dirs;
use crate::base::text::shell_word;
use crate::host::audit::Via;
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::{Catalog, Pin, PinStore, Pins, Service};

pub struct Server {
    service: Arc<Service>,
    upstream: Upstream,
}

impl Server {
    /// Starts nothing. Also returns warnings for the owner.
    pub fn new(dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<(Self, Vec<String>)> {
        let upstream = Upstream::new(dirs, policy, entry)?;
        let locks = Locks::new(dirs, &policy.subject.project);
        let (catalog, warning) = load_catalog(entry, locks, policy.sections.mcp.require_pins)?;
        let service = Arc::new(Service {
            name: entry.name.clone(),
            reaches_out: upstream.reaches_out(),
            is_marked: true,
            catalog: catalog.into(),
        });
        let hidden = upstream.hidden_paths().iter().map(|path| {
            format!(
                "MCP server `{0}` names {1}, which its cage does not show; list it in `allow_read` or `allow_write` under [mcp.servers.{0}]",
                entry.name,
                path.display()
            )
        });
        let warnings = warning.into_iter().chain(hidden).collect();
        Ok((Self { service, upstream }, warnings))
    }

    pub fn reaches_out(&self) -> bool {
        self.service.reaches_out
    }

    /// Starts an instance of the server for one client, and relays until it ends.
    pub async fn serve(
        &self,
        gate: &Arc<Gate>,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let (service, monitor) = (self.service.clone(), gate.monitor(Via::Mcp));
        let start = |channels| self.upstream.run(channels, Some(gate));
        service.serve(monitor, input, output, start).await
    }
}

pub fn not_started(entry: &Entry) -> String {
    format!("MCP server `{}` is not started", entry.name)
}

fn load_catalog(
    entry: &Entry,
    locks: Locks,
    require_pins: bool,
) -> Result<(Catalog, Option<String>)> {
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
    let store = Box::new(ServerLocks {
        locks,
        server: server.clone(),
    });
    Ok((Catalog::new(server, pins, store, pin_command), warning))
}

struct ServerLocks {
    locks: Locks,
    server: String,
}

impl PinStore for ServerLocks {
    fn reviewed(&self) -> Option<Pins> {
        let found = self.locks.find(&self.server).ok()??;
        found.reviewed.then_some(found.pins)
    }

    fn note_seen(&self, tool: &str, pin: Pin) -> Result<()> {
        self.locks.note_seen(&self.server, tool, pin)
    }
}
