//! Serves gateways: one on this process's stdio, or all of a run's on a socket in its cage.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::task::JoinSet;

use super::inventory::join;
use super::server::{Server, not_started};
use super::{Entry, claude};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::host::agents::hook::{CAGED_EXECUTABLE, GATEWAYS};
use crate::host::audit::{Event, Via};
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::{MAX_NAME, read_server_name};

const MAX_SESSIONS: usize = 64;
/// Each session starts a cage, which leaves a log. After this many, a run may start one a second.
const FREE_SESSIONS: u64 = 256;

/// Serves the client that started this process.
pub async fn serve_stdio(dirs: &Dirs, entry: &Entry, gate: Arc<Gate>) -> Result<()> {
    let made = Server::new(dirs, gate.policy(), entry);
    let (server, warning) = made.with_context(|| not_started(entry))?;
    warning.inspect(|warning| text::say(warning));
    let input: Box<dyn AsyncRead + Unpin> = match pollable(std::io::stdin())? {
        Some(stream) => Box::new(pipe::Receiver::from_owned_fd_unchecked(stream)?),
        None => Box::new(tokio::io::stdin()),
    };
    let output: Box<dyn AsyncWrite + Unpin> = match pollable(std::io::stdout())? {
        Some(stream) => Box::new(pipe::Sender::from_owned_fd_unchecked(stream)?),
        None => Box::new(tokio::io::stdout()),
    };
    server.serve(&gate, input, output).await
}

/// The stream in non-blocking mode, if it is a pipe or a socket. That avoids tokio's own stdio,
/// which hands each message to a thread.
fn pollable(stream: impl AsFd) -> Result<Option<OwnedFd>> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&stream)?.st_mode);
    if !matches!(kind, FileType::Fifo | FileType::Socket) {
        return Ok(None);
    }
    rustix::io::ioctl_fionbio(&stream, true)?;
    Ok(Some(stream.as_fd().try_clone_to_owned()?))
}

/// The servers of one run.
#[derive(Default)]
pub struct Gateways {
    servers: BTreeMap<String, Server>,
    pub mounts: Vec<Mount>,
    pub warnings: Vec<String>,
}

impl Gateways {
    /// Starts nothing. Takes Claude Code's flags that name servers out of `command`.
    pub fn prepare(dirs: &Dirs, policy: &Policy, command: &mut Vec<OsString>) -> Result<Self> {
        let is_claude = policy.subject.agent.as_deref() == Some("claude");
        let mut rest = command.clone();
        let flags = is_claude.then(|| claude::Flags::take_from(&mut rest));
        let entries = match &flags {
            None => join(Vec::new(), policy),
            Some(flags) => flags.entries(dirs, policy),
        };
        let (mut gateways, mut listing) = (Self::default(), Map::new());
        for entry in &entries {
            match gateways.add(dirs, policy, entry) {
                Ok(definition) => drop(listing.insert(entry.name.clone(), definition)),
                Err(error) => {
                    (gateways.warnings).push(format!("{}: {error:#}", not_started(entry)))
                }
            }
        }
        if flags.is_some_and(|flags| !flags.strict) {
            let warnings = claude::plugin_warnings(dirs, policy, !entries.is_empty());
            gateways.warnings.extend(warnings);
        }
        if is_claude && !entries.is_empty() {
            *command = rest;
            let markers = gateways.servers.keys().map(|name| Mount::File {
                target: Path::new(GATEWAYS).join(claude::spelling(name)),
                contents: Vec::new(),
            });
            gateways.mounts.extend(markers);
            gateways.mounts.push(Mount::File {
                target: claude::MANAGED.into(),
                contents: serde_json::to_vec(&json!({"mcpServers": listing}))?,
            });
        }
        Ok(gateways)
    }

    /// How the agent is to start this server.
    fn add(&mut self, dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<Value> {
        let name = &entry.name;
        if let Some(own) =
            (entry.original.clone()).filter(|_| entry.settings.direct && entry.trusted)
        {
            self.warnings.push(format!(
                "MCP server `{name}` is direct: it runs in the agent's cage, without the gateway"
            ));
            return Ok(own);
        }
        let (server, warning) = Server::new(dirs, policy, entry)?;
        ensure!(
            (1..=MAX_NAME).contains(&name.len()) && !name.contains('\n'),
            "a name is one line of 1 to {MAX_NAME} bytes"
        );
        self.servers.insert(name.clone(), server);
        self.warnings.extend(warning);
        Ok(json!({"command": CAGED_EXECUTABLE, "args": ["mcp", "connect", "--", name]}))
    }

    pub fn needs_socket(&self) -> bool {
        !self.servers.is_empty()
    }

    /// Serves the cage until it is dropped, which ends the servers.
    pub async fn serve(self, listener: UnixListener, gate: Arc<Gate>) -> Result<()> {
        gate.note_project();
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let (this, mut sessions) = (Arc::new(self), JoinSet::new());
        let (begun, mut started) = (Instant::now(), 0);
        loop {
            tokio::select! {
                accepted = listener.accept(), if sessions.len() < MAX_SESSIONS => {
                    let in_time = started < FREE_SESSIONS + begun.elapsed().as_secs();
                    started += u64::from(in_time);
                    sessions.spawn(this.clone().session(accepted?.0, gate.clone(), in_time));
                }
                Some(_) = sessions.join_next() => {}
            }
        }
    }

    async fn session(
        self: Arc<Self>,
        stream: tokio::net::UnixStream,
        gate: Arc<Gate>,
        in_time: bool,
    ) -> Result<()> {
        let (input, mut output) = stream.into_split();
        let mut input = BufReader::new(input);
        let name = read_server_name(&mut input).await?;
        if !in_time {
            let refusal = b"servers were started too often in this run; wait a second\n";
            return Ok(output.write_all(refusal).await?);
        }
        let Some(server) = self.servers.get(&name) else {
            let names: Vec<_> = self.servers.keys().collect();
            let refusal = format!("this run's MCP servers are {names:?}\n");
            return Ok(output.write_all(refusal.as_bytes()).await?);
        };
        output.write_all(b"\n").await?;
        let ended = server.serve(&gate, input, &mut output).await;
        ended.inspect_err(|error| {
            let text = format!("{error:#}");
            gate.record(Event::Note { text });
            gate.record(Event::Refusal {
                via: Via::Mcp,
                resource: name.clone(),
                reason: "the server failed; its cage may lack a file or a host".into(),
                remediation: Some("`blindado log` shows its last words".into()),
                count: 1,
            });
        })
    }
}
