//! The hook's own deadline. Claude Code runs the tool when a hook overstays, so it never does.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;

use crate::text;

/// For reading the call and deciding it.
const DEADLINE: Duration = Duration::from_secs(5);
/// For an approver's answer.
pub const PATIENCE: Duration = Duration::from_mins(50);

/// Ends the process with the blocking status, unless it is dropped in time.
pub struct Watchdog(Sender<Duration>);

impl Watchdog {
    pub fn start() -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let mut allowed = DEADLINE;
            loop {
                match receiver.recv_timeout(allowed) {
                    Ok(longer) => allowed = longer,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => break,
                }
            }
            let seconds = allowed.as_secs();
            text::say(format!("denied: no decision within {seconds} seconds"));
            std::process::exit(2);
        })?;
        Ok(Self(sender))
    }

    pub fn await_approver(&self) {
        let _ = self.0.send(PATIENCE);
    }
}
