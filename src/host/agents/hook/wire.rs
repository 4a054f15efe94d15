//! The cage's socket. It can ask and report: no message approves or allows anything.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::SOCKET;
use crate::policy::Decision;
pub use crate::workers::hook::{Ask, Message, Report};

/// The longest line that the supervisor reads.
pub const MESSAGE_LIMIT: u64 = 16 << 20;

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
