//! A hold's life: it is put to everyone who may answer, and the first answer ends it.
//!
//! A yes is never stored. It goes to the one caller that waits with the action in hand, so it
//! cannot be used twice, nor for anything else.

use std::future::pending;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::approver::{self, Reply};
use super::webhook::Webhook;
use super::{Gate, classify, lock, resource};
use crate::audit::{Answer, Event, Via};
use crate::policy::{Action, Decision, Policy, Verdict};
use crate::{text, token};

/// The version of a [`Hold`], and of the messages on the owner's socket.
pub(super) const VERSION: u32 = 1;
const WAITING_LIMIT: usize = 16;
const LINE_LIMIT: usize = 200;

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
}

pub(super) struct Approvals {
    asking: Asking,
    /// Whether the owner can answer, at the terminal or with `blindado approve`.
    owner_attends: bool,
    command: Option<String>,
    webhook: Option<Webhook>,
    terminal: Mutex<Option<mpsc::Sender<Question>>>,
    waiting: Mutex<Vec<(Hold, oneshot::Sender<bool>)>>,
}

impl Approvals {
    pub(super) fn new(policy: &Policy, asking: Asking) -> Result<Self> {
        let settings = &policy.sections.approvals;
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

    fn asks_owner(&self, approvers: &[String]) -> bool {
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

    async fn ask_terminal(&self, hold: &Hold) -> bool {
        let terminal = lock(&self.terminal).clone();
        if let Some(terminal) = terminal.filter(|_| self.asks_owner(&hold.approvers)) {
            let (answer, answered) = oneshot::channel();
            let question = Question {
                id: hold.id.clone(),
                lines: hold.lines.clone(),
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

/// Takes a hold off the list and logs its end, also when its caller is dropped.
struct Waiting<'a> {
    gate: &'a Gate,
    id: &'a str,
    end: (Answer, Option<String>),
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.gate.approvals.waiting).retain(|(hold, _)| hold.id != self.id);
        self.gate.record(Event::Answered {
            id: self.id.to_owned(),
            answer: self.end.0,
            by: self.end.1.take(),
        });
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

    /// Decides and logs, and waits out a hold: the verdict is a permit or a denial.
    pub async fn authorize(
        &self,
        via: Via,
        action: &Action,
        particulars: &Particulars,
    ) -> Decision {
        let mut decision = self.decide(via, action);
        if decision.verdict == Verdict::Hold {
            let hold = self.describe(via, action, particulars, &decision);
            decision = self.resolve(&hold, action, decision).await;
        }
        if let (Verdict::Permit, Action::Tool { server, tool, .. }) = (decision.verdict, action) {
            self.note_tool(server, tool);
        }
        decision
    }

    async fn resolve(&self, hold: &Hold, action: &Action, held: Decision) -> Decision {
        let decision = match self.ask(hold).await {
            Err(why) => denial(held, &why, None),
            // A secret may have been read while the hold waited.
            Ok(by) => match self.preview(action) {
                now if now.verdict == Verdict::Deny => now,
                _ => Decision {
                    verdict: Verdict::Permit,
                    reason: format!("approved by {by}"),
                    remediation: None,
                    ..held
                },
            },
        };
        self.log_decision(hold.via, action, decision)
    }

    fn describe(&self, via: Via, action: &Action, about: &Particulars, held: &Decision) -> Hold {
        let fit = |text: &str| text::printable(&self.journal.fit(text));
        let (kind, resource) = (classify(action).0, resource(action, held));
        let mut lines = vec![fit(&format!("{kind} {resource}"))];
        lines.extend(about.lines.iter().take(LINE_LIMIT).map(|line| fit(line)));
        if let Some(more @ 1..) = about.lines.len().checked_sub(LINE_LIMIT) {
            lines.push(format!("({more} more lines are not shown)"));
        }
        lines.push(fit(&held.reason));
        let exact = format!("{action:?}\n{}", about.payload_digest);
        let expires = SystemTime::now() + self.policy.sections.approvals.timeout;
        Hold {
            version: VERSION,
            id: token::random(6),
            digest: token::sha256(exact.as_bytes()),
            run: self.run.id.to_string(),
            project: self.policy.subject.project.display().to_string(),
            via,
            action: kind.to_owned(),
            resource: fit(&resource),
            rule: held.rule.clone(),
            reason: fit(&held.reason),
            lines,
            approvers: held.approvers.clone(),
            expires: humantime::format_rfc3339_seconds(expires).to_string(),
        }
    }

    /// Who approved, or else why the hold is denied.
    async fn ask(&self, hold: &Hold) -> Result<String, String> {
        let (answer, answered) = oneshot::channel();
        {
            let mut waiting = lock(&self.approvals.waiting);
            if waiting.len() >= WAITING_LIMIT {
                return Err(format!("{WAITING_LIMIT} others are already waiting"));
            }
            waiting.push((hold.clone(), answer));
        }
        let mut waiting = Waiting {
            gate: self,
            id: &hold.id,
            end: (Answer::Withdrawn, None),
        };
        self.announce(hold);
        let timeout = self.policy.sections.approvals.timeout;
        let by = |approve, by: &str| Reply::new(approve, by);
        let reply = tokio::select! {
            biased;
            () = tokio::time::sleep(timeout) => {
                waiting.end.0 = Answer::Expired;
                return Err(format!("nobody answered in {}", humantime::format_duration(timeout)));
            }
            Ok(approve) = answered => by(approve, "the owner (command line)"),
            approve = self.approvals.ask_terminal(hold) => by(approve, "the owner (terminal)"),
            reply = self.ask_approvers(hold) => match reply {
                Some(reply) => reply,
                None => {
                    waiting.end.0 = Answer::Failed;
                    return Err("the approver gave no valid answer; `blindado log` says why".into());
                }
            },
        };
        let (answer, outcome) = match reply.approve {
            true => (Answer::Approved, Ok(reply.by.clone())),
            false => (Answer::Denied, Err(format!("denied by {}", reply.by))),
        };
        waiting.end = (answer, Some(reply.by));
        outcome
    }

    fn announce(&self, hold: &Hold) {
        self.record(Event::Asked {
            via: hold.via,
            id: hold.id.clone(),
            digest: hold.digest.clone(),
            lines: hold.lines.clone(),
        });
        if !self.approvals.asking.terminal && self.approvals.asks_owner(&hold.approvers) {
            text::say(format!(
                "{} waits for a yes: see `blindado pending`",
                hold.id
            ));
        }
    }

    /// The first valid answer of the command and the webhook; none if nobody is left to answer.
    async fn ask_approvers(&self, hold: &Hold) -> Option<Reply> {
        let checked = |reply: Result<Reply>, channel: &str| {
            let note = |error| Event::Note {
                text: format!("{}: the approver {channel} failed: {error:#}", hold.id),
            };
            reply.map_err(|error| self.record(note(error))).ok()
        };
        let command = async {
            let command = self.approvals.command.as_ref()?;
            let path = self.policy().host_path();
            checked(approver::ask_command(command, &path, hold).await, "command")
        };
        let webhook =
            async { checked(self.approvals.webhook.as_ref()?.ask(hold).await, "webhook") };
        tokio::select! {
            Some(reply) = command => Some(reply),
            Some(reply) = webhook => Some(reply),
            else => match self.approvals.asks_owner(&hold.approvers) {
                true => pending().await,
                false => None,
            },
        }
    }
}

fn denial(held: Decision, why: &str, remedy: Option<&str>) -> Decision {
    Decision {
        verdict: Verdict::Deny,
        reason: format!("{} ({why})", held.reason.trim_end_matches('.')),
        remediation: remedy.map(str::to_owned),
        ..held
    }
}
