//! The workers that do one job at a time. Each is started for its first job, and anew after it has failed.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::cage::channel::Channel;
use crate::cage::worker::{Process, Role};
use crate::workers::job::{FINDINGS, QUESTION};

pub static HOOK: Helper = Helper::new(Role::Hook, Duration::from_secs(10), 24 << 20);
pub static INDEX: Helper = Helper::new(Role::Index, Duration::from_secs(60), 512 << 20);

pub struct Helper {
    role: Role,
    patience: Duration,
    findings_limit: usize,
    running: Mutex<Option<(Process, Channel)>>,
}

/// Ends the helpers, so that none is left for another process to reap.
pub fn dismiss_helpers() {
    for helper in [&HOOK, &INDEX] {
        if let Ok(mut running) = helper.running.try_lock() {
            *running = None;
        }
    }
}

impl Helper {
    const fn new(role: Role, patience: Duration, findings_limit: usize) -> Self {
        Self {
            role,
            patience,
            findings_limit,
            running: Mutex::new(None),
        }
    }

    /// Has the worker read `bytes`, answers its questions, and returns its findings. This blocks.
    pub fn run(
        &self,
        order: &impl Serialize,
        bytes: &[u8],
        answer: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<Vec<u8>> {
        let mut slot = self.slot();
        // A worker that died while it had no job has nothing to do with this one.
        let (process, channel) = match slot.take().filter(|(_, channel)| is_quiet(channel)) {
            Some(running) => running,
            None => {
                Process::spawn(self.role).map(|(process, socket)| (process, Channel(socket)))?
            }
        };
        let deadline = Instant::now() + self.patience;
        let talk = || {
            channel.0.set_write_timeout(Some(self.patience))?;
            channel.send(order, &[])?;
            channel.send_frame(bytes, &[])?;
            loop {
                channel
                    .0
                    .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
                let (mut frame, _) = channel
                    .receive_frame(self.findings_limit)?
                    .context("it has ended")?;
                match frame.split_first() {
                    Some((&QUESTION, question)) => channel.send(&answer(question)?, &[])?,
                    Some((&FINDINGS, _)) => return Ok((frame.remove(0), frame).1),
                    _ => bail!("it broke the rules of its channel"),
                }
            }
        };
        match talk() {
            Ok(findings) => {
                *slot = Some((process, channel));
                Ok(findings)
            }
            Err(_) if Instant::now() >= deadline => {
                Err(process.failure(&anyhow::anyhow!("it took more than {:?}", self.patience)))
            }
            Err(error) => Err(process.failure(&error)),
        }
    }

    fn slot(&self) -> MutexGuard<'_, Option<(Process, Channel)>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_quiet(channel: &Channel) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    poll(
        &mut [PollFd::new(channel, PollFlags::IN)],
        Some(&Default::default()),
    ) == Ok(0)
}
