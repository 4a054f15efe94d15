//! A run's live decisions: the policy, what was read so far, and approvals. Each one is logged.

mod approvals;
mod approver;
mod closing;
mod errands;
pub mod exposure;
mod grants;
mod hold;
mod journal;
mod masked;
mod monitor;
mod oversight;
pub mod owner;
mod tally;
mod watch;
mod webhook;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

pub use approvals::{Asking, Choice, Hold, Lasting, Question};
pub use errands::Ticket;
pub use monitor::Monitoring;
pub use oversight::UNHOOKED;
pub use tally::{Denial, Tally};

pub use crate::workers::monitor::{Fetched, Particulars};

use self::journal::Tallied;
use crate::host::audit::{Event, Via};
use crate::host::runs::Run;
use crate::policy::{Action, Decision, Endpoint, Host, Intent, Policy, Verdict};

pub struct Gate {
    policy: Arc<Policy>,
    /// `policy`, and what the owner has granted since.
    extended: Mutex<Arc<Policy>>,
    run: Run,
    journal: journal::Journal,
    approvals: approvals::Approvals,
    condition: tokio::sync::watch::Sender<closing::Condition>,
    watch: Mutex<Option<watch::Watch>>,
    sentries: Mutex<Vec<closing::Sentry>>,
    grants: grants::Grants,
    exposure: exposure::Exposure,
    masked: Mutex<masked::Masked>,
    errands: errands::Errands,
    oversight: oversight::Oversight,
    /// The commits that the proxy saw a remote offer, each with the name of its ref.
    fetched: Mutex<Arc<HashSet<Fetched>>>,
}

impl Gate {
    /// Opens the run's log. Starts no thread and needs no async runtime.
    pub fn open(policy: Arc<Policy>, run: &Run, asking: Asking) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            approvals: approvals::Approvals::new(&policy, asking)?,
            journal: journal::Journal::create(run, policy.sections.log.journal)?,
            extended: Mutex::new(policy.clone()),
            policy,
            run: run.clone(),
            condition: Default::default(),
            watch: Mutex::default(),
            sentries: Mutex::default(),
            grants: grants::Grants::default(),
            masked: Mutex::default(),
            exposure: exposure::Exposure::default(),
            errands: errands::Errands::default(),
            oversight: oversight::Oversight::default(),
            fetched: Mutex::default(),
        }))
    }

    /// Serves `pending`, `approve`, `deny` and `allow`, and follows the watch on the secrets, until
    /// it is dropped.
    pub async fn serve_owner(self: Arc<Self>) -> Result<()> {
        tokio::try_join!(owner::serve(&self), self.keep_watch(), self.run_errands()).map(drop)
    }

    /// The policy that the run started with. For a verdict, ask the gate.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn fetched(&self) -> Arc<HashSet<Fetched>> {
        lock(&self.fetched).clone()
    }

    pub fn extended(&self) -> Arc<Policy> {
        lock(&self.extended).clone()
    }

    /// The verdict as things stand, unlogged.
    pub fn preview(&self, action: &Action) -> Decision {
        let decision = self.extended().decide(action, &self.state_for(action));
        self.unless_log_failed(decision)
    }

    /// As `preview`, but a hold stays a hold only if somebody can be asked.
    fn would_decide(&self, action: &Action) -> Decision {
        self.approvals.unless_nobody_to_ask(self.preview(action))
    }

    /// Decides and logs. A hold stays a hold if somebody can be asked, and is a denial otherwise.
    pub fn decide(&self, via: Via, action: &Action) -> Decision {
        self.log_decision(via, action, self.would_decide(action))
    }

    /// Whether the DNS stub answers for this name; a no is logged and counted.
    pub fn look_up(&self, host: &Host) -> bool {
        let web = Endpoint {
            host: host.clone(),
            port: 443,
        };
        if self.extended().knows_host(host) || self.may_ask_about(&web) {
            return true;
        }
        let decision = self.preview(&Action::Connect(web));
        self.record(Event::Decision {
            via: Via::Dns,
            action: "network.lookup".to_owned(),
            resource: host.to_string(),
            verdict: Verdict::Deny,
            unlisted_host: decision.rule.is_none().then(|| host.to_string()),
            rule: decision.rule,
            reason: decision.reason,
            remediation: decision.remediation,
        });
        false
    }

    /// Logs an event. If the log cannot be written, every later decision is a denial.
    pub fn record(&self, event: Event) {
        self.record_tallied(event, Tallied::ByResource);
    }

    /// Logs a change to the project that was held back when the run ended.
    pub fn record_held_change(&self, path: String, reason: String) {
        let event = Event::Refusal {
            via: Via::Workspace,
            resource: path,
            reason,
            remediation: Some("blindado apply --held".into()),
            count: 1,
        };
        self.record_tallied(event, Tallied::AsHeldChange);
    }

    pub fn tally(&self) -> Tally {
        Tally {
            touched_secret: self.state().touched_secret,
            ..self.journal.tally()
        }
    }

    fn record_tallied(&self, event: Event, tallied: Tallied) {
        let Err(error) = self.journal.write(event, tallied) else {
            return;
        };
        let failure = format!("the audit log cannot be written: {error:#}");
        let mut before = None;
        self.condition
            .send_modify(|now| before = now.log_failure.replace(failure.clone()));
        if before.is_none() {
            crate::base::text::say(format!("{failure}; everything is denied from here on"));
        }
    }

    /// Logs a decision and returns it. It becomes a denial if it could not be logged.
    fn log_decision(&self, via: Via, action: &Action, decision: Decision) -> Decision {
        let (kind, endpoint) = classify(action);
        let unlisted = decision.verdict == Verdict::Deny
            && decision.rule.is_none()
            && !matches!(action, Action::Request { intent, .. } if *intent != Intent::Read);
        let event = Event::Decision {
            via,
            action: kind.to_owned(),
            resource: resource(action, &decision),
            verdict: decision.verdict,
            rule: decision.rule.clone(),
            reason: decision.reason.clone(),
            remediation: decision.remediation.clone(),
            unlisted_host: endpoint.filter(|_| unlisted).map(Endpoint::flag_value),
        };
        // On the agent's own hosts, it is the route that the owner needs to know.
        let agents = &self.policy.subject.agent_hosts;
        let host =
            endpoint.filter(|&endpoint| agents.iter().all(|agent| agent.endpoint != *endpoint));
        let host = host.map(Endpoint::to_string);
        self.record_tallied(
            event,
            host.as_deref().map_or(Tallied::ByResource, Tallied::ByHost),
        );
        self.unless_log_failed(decision)
    }

    fn unless_log_failed(&self, decision: Decision) -> Decision {
        match self.condition.borrow().log_failure.clone() {
            None => decision,
            Some(reason) => Decision {
                verdict: Verdict::Deny,
                rule: Some("audit-log".to_owned()),
                reason,
                remediation: Some("free some space, and start a new run".to_owned()),
                source: None,
                ..decision
            },
        }
    }
}

/// The action's name in rules, and the host that it concerns.
fn classify(action: &Action) -> (&'static str, Option<&Endpoint>) {
    match action {
        Action::Read(_) => ("fs.read", None),
        Action::Write(_) => ("fs.write", None),
        Action::Delete(_) => ("fs.delete", None),
        Action::Shell(_) => ("shell.exec", None),
        Action::Connect(endpoint) => ("network.connect", Some(endpoint)),
        Action::Request { endpoint, .. } => ("network.request", Some(endpoint)),
        Action::Tool { .. } => ("mcp.call", None),
    }
}

/// The whole of what was asked for; a decision's own resource may name only the part that matched.
fn resource(action: &Action, decision: &Decision) -> String {
    match action {
        Action::Shell(shell) => shell.command.clone(),
        Action::Request {
            endpoint,
            method,
            path,
            ..
        } => format!("{method} {endpoint}{path}"),
        _ => decision.resource.clone(),
    }
}

/// Ignores poisoning, because no update under these locks can be left half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
