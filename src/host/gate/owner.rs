//! The owner's socket in the run's folder: one line of JSON in, one out. No cage can see it.

use std::fs::{self, File};
use std::io::{BufRead, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::approvals::VERSION;
use super::{Gate, Hold};
use crate::base::dirs::Dirs;
use crate::host::runs::Run;
use crate::policy::Grant;

const PATIENCE: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: u64 = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Pending,
    Answer { id: String, approve: bool },
    Allow { host: String },
    Grant(Grant),
}

#[derive(Serialize, Deserialize)]
struct Message {
    version: u32,
    request: Request,
}

/// The holds that a request concerns, or why it was refused.
type Response = Result<Vec<Hold>, String>;

/// A socket's path has at most 107 bytes, so the run's folder is named by its descriptor.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/owner.sock", folder.as_raw_fd()).into()
}

/// Sends a request to a run. A run that is not listening, or no longer, gives `None`.
pub fn call(run: &Run, request: Request) -> Result<Option<Vec<Hold>>> {
    let folder = File::open(&run.dir)?;
    let Ok(mut stream) = std::os::unix::net::UnixStream::connect(socket_in(&folder)) else {
        return Ok(None);
    };
    stream.set_read_timeout(Some(PATIENCE))?;
    let message = serde_json::to_string(&Message {
        version: VERSION,
        request,
    })?;
    let mut line = String::new();
    stream
        .write_all(format!("{message}\n").as_bytes())
        .and_then(|()| std::io::BufReader::new(stream).read_line(&mut line))
        .with_context(|| format!("run {} does not answer; is it suspended?", run.id))?;
    if line.is_empty() {
        return Ok(None);
    }
    let response: Response = serde_json::from_str(&line)?;
    response.map(Some).map_err(|refusal| anyhow!(refusal))
}

/// What waits for an answer in any run, with its run.
pub fn all_holds(dirs: &Dirs) -> Result<Vec<(Run, Hold)>> {
    let mut holds = Vec::new();
    for run in Run::all(dirs)?.into_iter().filter(Run::is_active) {
        match call(&run, Request::Pending) {
            Ok(found) => holds.extend(found.into_iter().flatten().map(|h| (run.clone(), h))),
            // One suspended run must not keep the owner from answering another.
            Err(error) => crate::base::text::say(format!("{error:#}")),
        }
    }
    Ok(holds)
}

/// Removes the socket's file when it is dropped.
struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) async fn serve(gate: &Arc<Gate>) -> Result<()> {
    let folder = File::open(&gate.run.dir)?;
    let listener = UnixListener::bind(socket_in(&folder))
        .with_context(|| format!("cannot make a socket in {}", gate.run.dir.display()))?;
    let _removed = Removal(socket_in(&folder));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(
                PATIENCE,
                converse(gate.clone(), stream),
            ))),
            // The agent can use up our descriptors for a while; that must not end the run.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(gate: Arc<Gate>, mut stream: UnixStream) -> Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new((&mut stream).take(REQUEST_LIMIT));
    reader.read_line(&mut line).await?;
    let outcome = match check_peer(&stream) {
        Ok(()) => carry_out(&gate, &line).await,
        Err(error) => Err(error),
    };
    let response: Response = outcome.map_err(|error| format!("{error:#}"));
    let line = format!("{}\n", serde_json::to_string(&response)?);
    Ok(stream.write_all(line.as_bytes()).await?)
}

/// Refuses a peer in another PID namespace, as every cage is. This is defence in depth, in case a
/// cage is ever shown the run's folder.
fn check_peer(stream: &UnixStream) -> Result<()> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    let peer = stream.peer_cred()?.pid();
    let theirs = peer.and_then(|pid| namespace(&pid.to_string()));
    ensure!(
        theirs.is_some() && theirs == namespace("self"),
        "a run takes orders only from where it was started, not from a cage or another container"
    );
    Ok(())
}

async fn carry_out(gate: &Arc<Gate>, line: &str) -> Result<Vec<Hold>> {
    let message = serde_json::from_str::<Message>(line).ok();
    let message = message
        .filter(|message| message.version == VERSION)
        .context("this run was started by another version of blindado")?;
    match message.request {
        Request::Pending => Ok(gate.approvals.holds()),
        Request::Answer { id, approve } => Ok(vec![gate.approvals.answer(&id, approve)?]),
        Request::Allow { host } => gate.grant(Grant::Host(host)).await.map(|()| Vec::new()),
        Request::Grant(grant) => gate.grant(grant).await.map(|()| Vec::new()),
    }
}
