//! Answers a worker's requests to the gate.

use std::sync::Arc;

use super::Gate;
use crate::host::audit::{Event, Via};
use crate::policy::{Action, Decision, Endpoint, Host, Route, Verdict};
use crate::workers::monitor::{BoxFuture, Destination, Monitor, Particulars, Report};

struct GateMonitor {
    gate: Arc<Gate>,
    via: Via,
}

const FETCHED_LIMIT: usize = 100_000;

impl Gate {
    /// The monitor for one worker, whose decisions and refusals are logged as coming from `via`.
    pub fn monitor(self: &Arc<Self>, via: Via) -> Arc<dyn Monitor> {
        let gate = self.clone();
        Arc::new(GateMonitor { gate, via })
    }
}

impl Monitor for GateMonitor {
    fn preview(&self, action: &Action) -> Verdict {
        self.gate.preview(action).verdict
    }

    fn would_decide(&self, action: &Action) -> Verdict {
        self.gate.would_decide(action).verdict
    }

    fn decide(&self, action: &Action) -> Decision {
        self.gate.decide(self.via, action)
    }

    fn authorize<'a>(
        &'a self,
        action: &'a Action,
        particulars: &'a Particulars,
    ) -> BoxFuture<'a, Decision> {
        Box::pin(self.gate.authorize(self.via, action, particulars))
    }

    fn offer<'a>(&'a self, action: &'a Action) -> BoxFuture<'a, ()> {
        Box::pin(self.gate.offer(action))
    }

    fn may_offer(&self, endpoint: &Endpoint) -> bool {
        self.gate.may_ask_about(endpoint)
    }

    fn is_before_first_tool(&self) -> bool {
        self.gate.is_before_first_tool()
    }

    fn may_follow(&self, endpoint: &Endpoint) -> bool {
        let decision = self.gate.preview(&Action::Connect(endpoint.clone()));
        decision.verdict == Verdict::Permit || decision.rule.is_none()
    }

    fn look_up(&self, host: &Host) -> bool {
        self.gate.look_up(host)
    }

    fn route(&self, endpoint: &Endpoint) -> Route {
        self.gate.extended().route(endpoint)
    }

    fn may_send<'a>(&'a self, to: Destination<'a>) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            match to {
                Destination::Endpoint(endpoint) => self.gate.is_open(endpoint),
                Destination::McpServer { reaches_out } => {
                    !(reaches_out && self.gate.state().touched_secret)
                }
            }
        })
    }

    fn closed<'a>(&'a self, endpoint: &'a Endpoint) -> BoxFuture<'a, ()> {
        Box::pin(self.gate.closed(endpoint))
    }

    fn scan_output(&self, text: &str) {
        self.gate.scan_output(text);
    }

    fn report(&self, report: Report) {
        self.gate.record(match report {
            Report::Fetched(tip) => {
                let mut known = super::lock(&self.gate.fetched);
                if known.len() < FETCHED_LIMIT {
                    Arc::make_mut(&mut known).insert(tip);
                }
                return;
            }
            Report::Turn(calls) => return self.gate.note_turn(&calls),
            Report::Refusal {
                resource,
                reason,
                remediation,
            } => Event::Refusal {
                via: self.via,
                resource,
                reason,
                remediation,
                count: 1,
            },
            Report::InvalidHostName(name) => Event::Refusal {
                via: Via::Dns,
                resource: name,
                reason: "this is not a host name".into(),
                remediation: None,
                count: 1,
            },
            Report::Connection {
                endpoint,
                inspected,
                sent,
                received,
            } => Event::Connection {
                endpoint,
                inspected,
                sent,
                received,
            },
            Report::Note(text) => Event::Note { text },
        });
    }
}
