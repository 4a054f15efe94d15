//! Who can be asked about a hold, and the holds that wait for them.

use std::future::pending;
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::approver;
use super::webhook::Webhook;
use super::{Gate, lock};
use crate::host::audit::Via;
use crate::policy::{Decision, Policy, Verdict};

/// The version of a [`Hold`], and of the messages on the owner's socket.
pub(super) const VERSION: u32 = 1;
pub(super) const WAITING_LIMIT: usize = 16;

/// Who can be asked about a hold.
#[derive(Clone, Copy, Debug)]
pub struct Asking {
    /// `--negar` was given, so nobody is asked, whatever is configured.
    pub never: bool,
    /// The owner is at a terminal.
    pub terminal: bool,
}

/// A hold, for the supervisor to put to the owner. It is withdrawn when `answer` closes.
pub struct Question {
    pub id: String,
    pub lines: Vec<String>,
    /// Whether [`Choice::Later`] is on offer.
    pub can_wait: bool,
    pub lasting: Lasting,
    pub answer: oneshot::Sender<Choice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Yes,
    No,
    /// Ask again when the run ends.
    Later,
    /// Yes, also in this project's later runs.
    Project,
    /// Yes, also in every project's.
    Always,
    /// No, also in this project's later runs.
    Never,
}

/// How long an answer can hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lasting {
    #[default]
    Once,
    /// For this call, or for every call of its tool in the project.
    Tool,
    Run,
    Project,
    Always,
}

/// A hold as `pending`, the approver command and the webhook get it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub version: u32,
    pub id: String,
    pub digest: String,
    pub run: String,
    pub project: String,
    pub via: Via,
    pub action: String,
    pub resource: String,
    pub rule: Option<String>,
    pub reason: String,
    /// What to show a person. Each is one line, without control characters.
    pub lines: Vec<String>,
    pub approvers: Vec<String>,
    pub expires: String,
    #[serde(skip)]
    pub lasting: Lasting,
}

pub(super) struct Approvals {
    asking: Asking,
    /// Whether the owner can answer, at the terminal or with `blindado approve`.
    owner_attends: bool,
    pub(super) command: Option<String>,
    pub(super) webhook: Option<Webhook>,
    terminal: Mutex<Option<mpsc::Sender<Question>>>,
    pub(super) waiting: Mutex<Vec<(Hold, oneshot::Sender<bool>)>>,
}

impl Approvals {
    pub(super) fn new(policy: &Policy, asking: Asking) -> Result<Self> {
        let settings = &policy.sections.approvals;
        if let Some(command) = settings.command.as_ref().filter(|_| !asking.never) {
            approver::check_command(command, policy)?;
        }
        Ok(Self {
            asking,
            owner_attends: asking.terminal || settings.wait,
            command: settings.command.clone(),
            webhook: match asking.never {
                true => None,
                false => Webhook::configured(policy)?,
            },
            terminal: Mutex::default(),
            waiting: Mutex::default(),
        })
    }

    pub(super) fn unless_nobody_to_ask(&self, decision: Decision) -> Decision {
        if decision.verdict != Verdict::Hold {
            return decision;
        }
        let (why, remedy) = if self.asking.never {
            ("--negar denies what needs a yes", "run without --negar")
        } else if self.has_approver() || self.asks_owner(&decision.approvers) {
            return decision;
        } else if self.owner_attends {
            (
                "none of the rule's approvers can be reached",
                "set a command or a webhook under [approvals]",
            )
        } else {
            (
                "nobody is there to ask",
                "run at a terminal, or set wait, a command or a webhook under [approvals]",
            )
        };
        denial(decision, why, Some(remedy))
    }

    fn has_approver(&self) -> bool {
        self.command.is_some() || self.webhook.is_some()
    }

    pub(super) fn asks_owner(&self, approvers: &[String]) -> bool {
        self.owner_attends && approver::include_owner(approvers)
    }

    pub(super) fn holds(&self) -> Vec<Hold> {
        let waiting = lock(&self.waiting);
        waiting.iter().map(|(hold, _)| hold.clone()).collect()
    }

    /// The owner's answer from another terminal. Anyone who may use the socket may say no.
    pub(super) fn answer(&self, id: &str, approve: bool) -> Result<Hold> {
        let mut waiting = lock(&self.waiting);
        let Some(at) = waiting.iter().position(|(hold, _)| hold.id == id) else {
            bail!("{id} is no longer waiting");
        };
        let approvers = &waiting[at].0.approvers;
        ensure!(
            !approve || approver::include_owner(approvers),
            "only {} may approve {id}",
            approvers.join(" or ")
        );
        let (hold, answer) = waiting.remove(at);
        ensure!(answer.send(approve).is_ok(), "{id} is no longer waiting");
        Ok(hold)
    }

    pub(super) async fn ask_terminal(&self, hold: &Hold) -> Choice {
        let terminal = lock(&self.terminal).clone();
        if let Some(terminal) = terminal.filter(|_| self.asks_owner(&hold.approvers)) {
            let (answer, answered) = oneshot::channel();
            let question = Question {
                id: hold.id.clone(),
                lines: hold.lines.clone(),
                can_wait: hold.via == Via::Workspace && hold.action == "fs.write",
                lasting: hold.lasting,
                answer,
            };
            // A prompt that ends without an answer leaves the hold to the others.
            let _ = terminal.send(question).await;
            if let Ok(approve) = answered.await {
                return approve;
            }
        }
        pending().await
    }
}

impl Gate {
    /// The holds to draw on the terminal. Called once.
    pub fn questions(&self) -> mpsc::Receiver<Question> {
        let (sender, receiver) = mpsc::channel(WAITING_LIMIT);
        *lock(&self.approvals.terminal) = self.approvals.asking.terminal.then_some(sender);
        receiver
    }

    pub fn asking(&self) -> Asking {
        self.approvals.asking
    }
}

pub(super) fn denial(held: Decision, why: &str, remedy: Option<&str>) -> Decision {
    Decision {
        verdict: Verdict::Deny,
        reason: format!("{} ({why})", held.reason.trim_end_matches('.')),
        remediation: remedy.map(str::to_owned),
        ..held
    }
}
