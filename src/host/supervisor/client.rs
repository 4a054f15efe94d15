//! A program that drives Claude Code over pipes, as the Agent SDK and editors do. blindado's holds
//! reach it as permission requests of the agent's own protocol.
//!
//! Each request has a random id that the cage never sees, and its answer is taken out of the cage's
//! input. So the agent can neither answer a hold nor learn how to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::base::token;
use crate::host::gate::{Choice, Question};

/// A longer line from the cage ends its output. Only whole lines are passed on, so that none can be
/// joined with a request.
const MAX_LINE: u64 = 256 << 20;
const ID_START: &str = "blindado-";

#[derive(Clone, Default)]
pub struct Client(Arc<Mutex<HashMap<String, oneshot::Sender<Choice>>>>);

impl Client {
    /// Starts relaying. Returns the cage's stdin and stdout, and the thread that ends with its output.
    pub(super) fn relay(&self) -> io::Result<([OwnedFd; 2], JoinHandle<io::Result<()>>)> {
        let ((cages_input, to_cage), (from_cage, cages_output)) = (io::pipe()?, io::pipe()?);
        let this = self.clone();
        Builder::new().spawn(move || this.carry_input(to_cage))?;
        let output = Builder::new().spawn(move || {
            let mut from_cage = BufReader::new(from_cage);
            loop {
                let mut line = Vec::new();
                (&mut from_cage)
                    .take(MAX_LINE)
                    .read_until(b'\n', &mut line)?;
                let is_last = !line.ends_with(b"\n");
                let mut stdout = io::stdout().lock();
                stdout.write_all(&line)?;
                stdout.flush()?;
                if is_last {
                    return Ok(());
                }
            }
        })?;
        Ok(([cages_input.into(), cages_output.into()], output))
    }

    fn carry_input(&self, mut to_cage: io::PipeWriter) -> io::Result<()> {
        let (mut input, mut line) = (io::stdin().lock(), Vec::new());
        while input.read_until(b'\n', &mut line)? > 0 {
            if !self.take_answer(&line) {
                to_cage.write_all(&line)?;
            }
            line.clear();
        }
        Ok(())
    }

    /// Whether the line answers one of blindado's requests, also one that has expired.
    fn take_answer(&self, line: &[u8]) -> bool {
        let is_candidate = memchr::memmem::find(line, ID_START.as_bytes()).is_some();
        let message: Option<Value> = is_candidate
            .then(|| serde_json::from_slice(line).ok())
            .flatten();
        let message = message.unwrap_or_default();
        let response = &message["response"];
        let Some(id) = response["request_id"]
            .as_str()
            .filter(|id| id.starts_with(ID_START))
        else {
            return false;
        };
        let is_yes =
            response["subtype"] == "success" && response["response"]["behavior"] == "allow";
        if let Some(answer) = self.waiting().remove(id) {
            let _ = answer.send(if is_yes { Choice::Yes } else { Choice::No });
        }
        true
    }

    /// Puts each question to the client, until it is dropped.
    pub(super) async fn ask(self, mut questions: mpsc::Receiver<Question>) -> Result<()> {
        while let Some(Question { lines, answer, .. }) = questions.recv().await {
            let id = format!("{ID_START}{}", token::random(16));
            let request = json!({"type": "control_request", "request_id": id, "request": {
                "subtype": "can_use_tool", "tool_name": "blindado", "tool_use_id": format!("hold-{}", token::random(8)),
                "title": lines.first(), "decision_reason": lines.last(), "input": {"description": lines.join("\n")}}});
            self.waiting().retain(|_, earlier| !earlier.is_closed());
            self.waiting().insert(id, answer);
            let write = move || {
                io::stdout()
                    .lock()
                    .write_all(format!("{request}\n").as_bytes())
            };
            tokio::task::spawn_blocking(write).await??;
        }
        std::future::pending().await
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, oneshot::Sender<Choice>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
