//! A run's live decisions: the policy, what was read so far, and approvals. Each one is logged.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};

use crate::audit::{Event, Via};
use crate::policy::{Action, Decision, Endpoint, Host, Policy, Route, State};
use crate::runs::Run;

/// Who can be asked about a hold.
#[derive(Clone, Copy, Debug)]
pub struct Asking {
    /// `--negar`: nobody, whatever is configured.
    pub never: bool,
    /// The owner is at a terminal.
    pub terminal: bool,
}

/// The exact thing that is held, beyond its [`Action`].
#[derive(Clone, Debug, Default)]
pub struct Particulars {
    /// What the owner is shown: refs and commits, a query, a body's size.
    pub lines: Vec<String>,
    /// A digest of the payload, to which the approval is bound.
    pub payload_digest: String,
}

/// A hold, for the supervisor to put to the owner. It is withdrawn when `answer` closes.
pub struct Question {
    pub id: String,
    pub lines: Vec<String>,
    pub answer: oneshot::Sender<bool>,
}

/// What the owner is told at the end, and `--report` writes.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Tally {
    pub denials: Vec<Denial>,
    pub hosts: Vec<Traffic>,
    pub touched_secret: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Denial {
    pub via: Via,
    pub resource: String,
    pub reason: String,
    pub remediation: Option<String>,
    pub count: u64,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Traffic {
    pub endpoint: Endpoint,
    pub connections: u64,
    pub sent: u64,
    pub received: u64,
}

/// Egress waits while one of these lives.
pub struct Pause {}

pub struct Gate {}

impl Gate {
    /// Opens the run's log. Starts no thread and needs no async runtime.
    pub fn open(_policy: Arc<Policy>, _run: &Run, _asking: Asking) -> Result<Arc<Self>> {
        todo!()
    }

    /// Serves `pending`, `approve`, `deny` and `allow` until it is dropped.
    pub async fn serve_owner(self: Arc<Self>) -> Result<()> {
        todo!()
    }

    /// The holds to draw on the terminal. Called once.
    pub fn questions(&self) -> mpsc::Receiver<Question> {
        todo!()
    }

    pub fn policy(&self) -> &Policy {
        todo!()
    }

    pub fn state(&self) -> State {
        todo!()
    }

    /// The verdict as things stand, unlogged.
    pub fn preview(&self, _action: &Action) -> Decision {
        todo!()
    }

    /// Decides and logs. A hold stays a hold if somebody can be asked, and is a denial otherwise.
    pub fn decide(&self, _via: Via, _action: &Action) -> Decision {
        todo!()
    }

    /// Decides and logs, and waits out a hold: the verdict is a permit or a denial.
    pub async fn authorize(
        &self,
        _via: Via,
        _action: &Action,
        _particulars: &Particulars,
    ) -> Decision {
        todo!()
    }

    /// Whether the DNS stub answers for this name; a no is logged and counted.
    pub fn look_up(&self, _host: &Host) -> bool {
        todo!()
    }

    pub fn route(&self, _endpoint: &Endpoint) -> Route {
        todo!()
    }

    /// Whether bytes already read from the cage may be written to `endpoint`. Waits out a pause.
    pub async fn may_send(&self, _endpoint: &Endpoint) -> bool {
        todo!()
    }

    /// Completes when connections to `endpoint` must be cut.
    pub async fn closed(&self, _endpoint: &Endpoint) {
        todo!()
    }

    pub fn pause(self: &Arc<Self>) -> Pause {
        todo!()
    }

    /// Watches for opens of the allowed secrets, given by paths that reach the cage's own files.
    pub fn watch_secrets(&self, _files: &[PathBuf]) -> Result<()> {
        todo!()
    }

    /// Names the project's secret files, whose values must not show up in tool output or the log.
    pub fn learn_secrets(&self, _files: &[PathBuf]) {
        todo!()
    }

    /// Closes egress if `text` holds a known secret's value.
    pub fn scan_output(&self, _text: &str) {
        todo!()
    }

    pub fn record(&self, _event: Event) {
        todo!()
    }

    pub fn tally(&self) -> Tally {
        todo!()
    }
}
