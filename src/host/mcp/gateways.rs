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
use serde_json::{Map, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::task::JoinSet;

use super::inventory::join;
use super::others::Dialect;
use super::server::{Server, not_started};
use super::{Entry, claude};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::host::agents::Edit;
use crate::host::agents::hook::{CAGED_EXECUTABLE, GATEWAYS, Protocol, spelling};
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
    let (server, warnings) = made.with_context(|| not_started(entry))?;
    warnings.iter().for_each(text::say);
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
    /// What the settings of an agent other than Claude Code need, to reach the servers.
    pub edits: Vec<Edit>,
    pub warnings: Vec<String>,
}

impl Gateways {
    /// The names of the servers whose cages reach no host.
    pub fn contained(&self) -> Vec<String> {
        self.servers
            .iter()
            .filter(|(_, server)| !server.reaches_out())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Starts nothing. Takes Claude Code's flags that name servers out of `command`.
    pub fn prepare(
        dirs: &Dirs,
        policy: &Policy,
        agent: Option<Protocol>,
        command: &mut Vec<OsString>,
    ) -> Result<Self> {
        let (is_claude, dialect) = (agent == Some(Protocol::Claude), agent.and_then(Dialect::of));
        let mut rest = command.clone();
        let entries = match is_claude {
            true => claude::Flags::take_from(&mut rest).entries(dirs, policy),
            false => join(
                dialect.map(|it| it.servers(dirs)).unwrap_or_default(),
                policy,
            ),
        };
        let (mut gateways, mut listing) = (Self::default(), Map::new());
        for entry in &entries {
            let (name, original) = (&entry.name, entry.original.as_ref());
            if let Some(own) = original.filter(|_| entry.settings.direct && entry.trusted) {
                gateways.warnings.push(format!(
                    "MCP server `{name}` is direct: it runs in the agent's cage, without the gateway"
                ));
                listing.insert(name.clone(), own.clone());
                continue;
            }
            let added = gateways.add(dirs, policy, entry);
            let connect = added
                .is_ok()
                .then_some([CAGED_EXECUTABLE, "mcp", "connect", "--", name]);
            if let Err(error) = added {
                (gateways.warnings).push(format!("{}: {error:#}", not_started(entry)));
            }
            listing.extend(connect.map(|words| {
                (
                    name.clone(),
                    json!({"command": words[0], "args": words[1..]}),
                )
            }));
            (gateways.edits).extend(
                dialect
                    .iter()
                    .flat_map(|it| it.edits(name, original, connect)),
            );
        }
        let markers = gateways.servers.keys().filter(|_| agent.is_some());
        gateways.mounts.extend(markers.map(|name| Mount::File {
            target: Path::new(GATEWAYS).join(spelling(name)),
            contents: Vec::new(),
        }));
        if is_claude && !entries.is_empty() {
            *command = rest;
            gateways.mounts.push(Mount::File {
                target: claude::MANAGED.into(),
                contents: serde_json::to_vec(&json!({"mcpServers": listing}))?,
            });
        }
        Ok(gateways)
    }

    fn add(&mut self, dirs: &Dirs, policy: &Policy, entry: &Entry) -> Result<()> {
        let name = &entry.name;
        let (server, warnings) = Server::new(dirs, policy, entry)?;
        ensure!(
            (1..=MAX_NAME).contains(&name.len()) && !name.contains('\n'),
            "a name is one line of 1 to {MAX_NAME} bytes"
        );
        self.servers.insert(name.clone(), server);
        self.warnings.extend(warnings);
        Ok(())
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
