//! When bytes may leave: not after a secret was read, nor without a log.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;
use tokio::net::unix::pipe::Receiver;

use super::watch::Watch;
use super::{Gate, lock};
use crate::host::audit::Event;
use crate::host::config::read_secrets_under;
use crate::policy::sections::mcp::Label;
use crate::policy::{Action, Endpoint, State, Verdict};

/// The state that open connections watch for changes.
#[derive(Clone, Debug, Default)]
pub(super) struct Condition {
    pub(super) state: State,
    pub(super) log_failure: Option<String>,
    /// A secret was in the agent's view for a moment. Unlike a read, the owner can forgive that.
    pub(super) exposed: bool,
    watching: bool,
    has_project: bool,
}

/// Deals with what has happened to the host's secrets up to now.
pub(super) type Sentry = std::sync::Arc<dyn Fn() -> Result<()> + Send + Sync>;

impl Gate {
    /// The state, with every opening of a secret up to this moment taken into account.
    pub fn state(&self) -> State {
        self.heed_marks();
        let sentries = lock(&self.sentries).clone();
        if let Err(error) = sentries.iter().try_for_each(|sentry| sentry()) {
            self.touch_secret(format!("{error:#}"));
        }
        // The lock is held until the flag is set. Otherwise a second caller could find both the
        // queue empty and the flag clear.
        let mut watch = lock(&self.watch);
        if !self.condition.borrow().state.touched_secret
            && let Some(cause) = watch.as_mut().and_then(Watch::alarm)
        {
            self.touch_secret(cause);
        }
        let now = self.condition.borrow();
        State {
            touched_secret: now.state.touched_secret || now.exposed,
            ..now.state
        }
    }

    pub fn add_sentry(&self, sentry: impl Fn() -> Result<()> + Send + Sync + 'static) {
        lock(&self.sentries).push(std::sync::Arc::new(sentry));
    }

    /// Says that the agent reads the project with tools of its own, which no gateway sees.
    pub fn note_project(&self) {
        self.condition.send_modify(|now| now.has_project = true);
    }

    /// The state in which an action is judged. For an outward tool, the project counts as untrusted
    /// content and as private data.
    pub(super) fn state_for(&self, action: &Action) -> State {
        let mut state = self.state();
        if let Action::Tool {
            server,
            tool,
            arguments,
        } = action
            && self.condition.borrow().has_project
            && self.policy.acts_outward(server, tool, arguments)
        {
            (state.untrusted_content, state.private_data) = (true, true);
        }
        state
    }

    /// Updates the state from the labels of a tool whose call was permitted.
    pub(super) fn note_tool(&self, server: &str, tool: &str) {
        let has = |label| self.policy.sections.mcp.has_label(server, tool, label);
        self.condition.send_modify(|now| {
            now.state.untrusted_content |= has(Label::UntrustedContent);
            now.state.private_data |= has(Label::PrivateData);
        });
    }

    /// Closes egress for the rest of the run.
    pub fn touch_secret(&self, cause: String) {
        let set = |now: &mut Condition| !std::mem::replace(&mut now.state.touched_secret, true);
        if self.condition.send_if_modified(set) {
            self.leave_mark(&cause);
            self.record(Event::TouchedSecret { cause });
        }
    }

    /// Completes when connections to `endpoint` must be cut.
    pub async fn closed(&self, endpoint: &Endpoint) {
        let mut changes = self.condition.subscribe();
        while self.is_open(endpoint) && changes.changed().await.is_ok() {}
    }

    /// Whether bytes already read from the cage may be written to `endpoint`.
    pub fn is_open(&self, endpoint: &Endpoint) -> bool {
        let untroubled =
            self.state() == State::default() && self.condition.borrow().log_failure.is_none();
        untroubled || self.preview(&Action::Connect(endpoint.clone())).verdict != Verdict::Deny
    }

    async fn wait_for(&self, ready: impl FnMut(&Condition) -> bool) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.condition.subscribe().wait_for(ready).await;
    }

    /// Watches for opens of the allowed secrets, given by paths that reach the cage's own files.
    /// Called once, before the command starts.
    pub fn watch_secrets(&self, files: &[PathBuf]) -> Result<()> {
        if !files.is_empty() {
            *lock(&self.watch) = Some(Watch::new(files)?);
            self.condition.send_modify(|now| now.watching = true);
        }
        Ok(())
    }

    /// Called when the cage's last process has ended: later opens are not the agent's.
    pub fn stop_watching(&self) {
        self.state();
        *lock(&self.watch) = None;
    }

    /// Sets the flag as soon as a secret is opened, so that idle connections are cut too.
    pub(super) async fn keep_watch(&self) -> Result<()> {
        self.wait_for(|now| now.watching).await;
        let queue = lock(&self.watch).as_ref().map(|w| w.queue.try_clone());
        if let Some(queue) = queue {
            let queue = Receiver::from_owned_fd_unchecked(queue?)?;
            while !(self.state().touched_secret && self.condition.borrow().state.touched_secret) {
                queue.readable().await?;
                // Clears the readiness; `state` does the reading.
                let _ = queue.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
            }
        }
        Ok(())
    }

    /// Names the project's secret files, whose values must not show up in tool output or the log.
    pub fn learn_secrets(&self, files: &[PathBuf]) {
        self.journal.learn(read_secrets_under(&self.policy, files));
    }

    /// Closes egress if `text` holds a known secret's value.
    pub fn scan_output(&self, text: &str) {
        if self.journal.holds_secret(text) {
            self.touch_secret("the value of a secret showed up in a tool's output".to_owned());
        }
    }
}
