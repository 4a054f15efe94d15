//! Serves gateways: one on this process's stdio, or all of a run's on a socket in its cage.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;
use serde_json::{Map, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::JoinSet;

use super::inventory::join;
use super::others::Dialect;
use super::server::{Server, not_started};
use super::{Entry, claude};
use crate::base::dirs::Dirs;
use crate::base::{stream, text};
use crate::cage::mounts::Mount;
use crate::host::agents::Edit;
use crate::host::agents::hook::{CAGED_EXECUTABLE, GATEWAYS, Protocol, spelling};
use crate::host::audit::{Event, Via};
use crate::host::gate::Gate;
use crate::policy::Policy;

/// The most bytes in a server's name.
const MAX_NAME: usize = 128;
const MAX_SESSIONS: usize = 64;
/// Each session starts a cage, which leaves a log. After this many, a run may start one a second.
const FREE_SESSIONS: u64 = 256;

/// Serves the client that started this process.
pub async fn serve_stdio(dirs: &Dirs, entry: &Entry, gate: Arc<Gate>) -> Result<()> {
    let made = Server::new(dirs, gate.policy(), entry);
    let (server, warnings) = made.with_context(|| not_started(entry))?;
    warnings.iter().for_each(text::say);
    // The worker waits only on pipes and sockets, and must not get a terminal. Threads copy any other stream.
    let input = match pollable(stdin())? {
        Some(stream) => stream,
        None => {
            let (reader, writer) = std::io::pipe()?;
            std::thread::spawn(move || stream::copy(stdin(), writer));
            reader.into()
        }
    };
    if let Some(output) = pollable(stdout())? {
        return server.serve(&gate, [input, output]).await;
    }
    let (reader, writer) = std::io::pipe()?;
    let copying = tokio::task::spawn_blocking(move || stream::copy(reader, stdout()));
    let ended = server.serve(&gate, [input, writer.into()]).await;
    ended.and(copying.await?.map_err(Into::into))
}

fn pollable(stream: impl AsFd) -> Result<Option<OwnedFd>> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&stream)?.st_mode);
    let is_pollable = matches!(kind, FileType::Fifo | FileType::Socket);
    Ok(is_pollable
        .then(|| stream.as_fd().try_clone_to_owned())
        .transpose()?)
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

    pub fn has(&self, name: &str) -> bool {
        self.servers.iter().any(|(own, _)| own == name)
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
        mut stream: tokio::net::UnixStream,
        gate: Arc<Gate>,
        in_time: bool,
    ) -> Result<()> {
        // A client first names its server in a line. Nothing after that may be read here.
        let mut name = String::new();
        BufReader::with_capacity(1, (&mut stream).take(MAX_NAME as u64 + 1))
            .read_line(&mut name)
            .await?;
        let (name, output) = (name.trim_end_matches('\n').to_owned(), &mut stream);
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
        let stream = OwnedFd::from(stream.into_std()?);
        // The client sees the end only once it is logged.
        let ended = server
            .serve(&gate, [stream.try_clone()?, stream.try_clone()?])
            .await;
        ended.inspect_err(|error| {
            let text = format!("{error:#}");
            gate.record(Event::Note { text });
            gate.record(Event::Refusal {
                via: Via::Mcp,
                resource: name.clone(),
                reason: "the server or its gateway failed; its cage may lack a file or a host"
                    .into(),
                remediation: Some("`blindado log` shows its last words".into()),
                count: 1,
            });
        })
    }
}
