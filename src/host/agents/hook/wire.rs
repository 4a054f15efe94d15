//! The cage's socket. It can ask and report: no message approves or allows anything.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::SOCKET;
use crate::policy::{Action, Decision};

/// The longest line that the supervisor reads.
pub const MESSAGE_LIMIT: u64 = 16 << 20;

/// One line of JSON a connection. Both ends are the same executable.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Ask(Ask),
    Report(Report),
}

/// A tool call that is about to run.
#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub actions: Vec<Action>,
    pub never_ask: bool,
    /// Whether the agent can put a hold to the owner itself.
    #[serde(default)]
    pub has_prompt: bool,
    /// The call's id in the model's conversation.
    #[serde(default)]
    pub id: Option<String>,
    /// The tool reads a path that the cage does not have.
    #[serde(default)]
    pub misses_file: bool,
    /// The tool has the model's provider search the web.
    #[serde(default)]
    pub searches_web: bool,
}

/// What a tool gave back.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub output: String,
    /// The part that tells of a failure.
    pub trouble: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Nothing,
    /// An approver is being asked; another reply follows.
    Waiting,
    Decision(Decision),
    Advice(String),
    Error(String),
}

pub fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Sends a message to the supervisor, and returns its final reply.
pub fn exchange(message: &Message, waiting: impl Fn()) -> Result<Reply> {
    let mut stream = UnixStream::connect(SOCKET).context("cannot reach the supervisor")?;
    let sent = stream.write_all(&line(message)?);
    for line in BufReader::new(&stream).lines() {
        match serde_json::from_str(&line?)? {
            Reply::Waiting => waiting(),
            Reply::Error(error) => bail!(error),
            reply => return Ok(reply),
        }
    }
    sent?;
    bail!("the supervisor did not answer")
}
