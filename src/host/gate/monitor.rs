//! Answers a worker's requests to the gate.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use super::{Gate, lock};
use crate::host::audit::{Event, Via};
use crate::host::workers::Reply;
use crate::policy::{Action, Decision, Endpoint, Intent, Verdict};
use crate::workers::monitor::{Ask, Particulars, Report};

const FETCHED_LIMIT: usize = 100_000;
/// Past this many, the endpoints that were permitted are forgotten. Each request is decided anew anyway.
const PERMITTED_LIMIT: usize = 20_000;
/// How many unlisted hosts a remote may send the proxy to, for its large files.
const FOLLOWED_LIMIT: usize = 8;

/// One worker's way to the gate.
pub struct Monitoring {
    gate: Arc<Gate>,
    via: Via,
    /// The MCP server that the worker speaks for. The proxy has none.
    server: Option<String>,
    earned: Mutex<Earned>,
}

/// What the gate's decisions entitle the worker to.
#[derive(Default)]
struct Earned {
    permitted: HashSet<Endpoint>,
    followed: HashSet<Endpoint>,
    has_used_lfs: bool,
    has_pushed: bool,
}

impl Gate {
    pub fn monitor(self: &Arc<Self>, server: Option<&str>) -> Arc<Monitoring> {
        Arc::new(Monitoring {
            gate: self.clone(),
            via: if server.is_some() {
                Via::Mcp
            } else {
                Via::Proxy
            },
            server: server.map(Into::into),
            earned: Mutex::default(),
        })
    }
}

impl Monitoring {
    pub async fn answer(&self, ask: Ask<'static>) -> Result<Reply> {
        let gate = &self.gate;
        match ask {
            Ask::Preview(action) => Reply::of(gate.preview(self.own(&action)?).verdict),
            Ask::WouldDecide(action) => Reply::of(gate.would_decide(self.own(&action)?).verdict),
            Ask::Decide(action) => {
                Reply::of(self.earn(&action, gate.decide(self.via, self.own(&action)?)))
            }
            Ask::DecideUnlessHeld(action) => {
                Reply::of(self.decide_unless_held(self.own(&action)?).await)
            }
            Ask::Authorize(action, particulars) => {
                Reply::of(self.authorize(self.own(&action)?, &particulars).await)
            }
            Ask::Offer(action) => {
                gate.offer(self.own(&action)?).await;
                Reply::of(())
            }
            Ask::Admission(endpoint) => {
                let is_denied =
                    gate.preview(&Action::Connect(endpoint.clone())).verdict == Verdict::Deny;
                Reply::of((
                    gate.extended().route(&endpoint),
                    is_denied && !gate.may_ask_about(&endpoint),
                ))
            }
            Ask::IsBeforeFirstTool => Reply::of(gate.is_before_first_tool()),
            Ask::MayFollow(endpoint) => Reply::of(self.follow(endpoint)),
            Ask::MaySend(Some(endpoint)) => Reply::of(gate.is_open(&endpoint)),
            Ask::MaySend(None) => Reply::of(!gate.state().touched_secret),
            Ask::ScanOutput(text) => {
                gate.scan_output(&text);
                Reply::of(())
            }
            Ask::Report(report) => {
                self.report(report);
                Reply::of(())
            }
        }
    }

    /// Whether the worker may be connected to `endpoint` now.
    pub fn may_dial(&self, endpoint: &Endpoint) -> bool {
        let earned = lock(&self.earned);
        let is_earned = earned.permitted.contains(endpoint) || earned.followed.contains(endpoint);
        drop(earned);
        is_earned && self.gate.is_open(endpoint)
    }

    pub fn has_pushed(&self) -> bool {
        lock(&self.earned).has_pushed
    }

    fn own<'a>(&self, action: &'a Action) -> Result<&'a Action> {
        let is_own = match action {
            Action::Tool { server, .. } => self.server.as_ref() == Some(server),
            Action::Connect(_) | Action::Request { .. } => self.server.is_none(),
            _ => false,
        };
        ensure!(is_own, "this is not the worker's to ask");
        Ok(action)
    }

    async fn decide_unless_held(&self, action: &Action) -> Option<Decision> {
        let mut decision = self.gate.preview(action);
        if decision.verdict != Verdict::Permit && self.server.is_none() {
            self.gate.offer(action).await;
            decision = self.gate.preview(action);
        }
        if let (Verdict::Permit, Action::Tool { server, tool, .. }) = (decision.verdict, action) {
            self.gate.note_tool(server, tool);
        }
        (decision.verdict != Verdict::Hold)
            .then(|| self.earn(action, self.gate.log_decision(self.via, action, decision)))
    }

    async fn authorize(&self, action: &Action, particulars: &Particulars) -> Decision {
        self.earn(
            action,
            self.gate.authorize(self.via, action, particulars).await,
        )
    }

    fn earn(&self, action: &Action, decision: Decision) -> Decision {
        let mut earned = lock(&self.earned);
        if let (Verdict::Permit, Action::Connect(endpoint) | Action::Request { endpoint, .. }) =
            (decision.verdict, action)
        {
            if earned.permitted.len() == PERMITTED_LIMIT {
                earned.permitted.clear();
            }
            earned.permitted.insert(endpoint.clone());
            if let Action::Request { path, intent, .. } = action {
                let remotes = &self.gate.policy.subject.remotes;
                earned.has_pushed |= *intent == Intent::Push;
                earned.has_used_lfs |= path.contains("/info/lfs/")
                    && remotes.iter().any(|remote| remote.endpoint == *endpoint);
            }
        }
        decision
    }

    fn follow(&self, endpoint: Endpoint) -> bool {
        let (decision, mut earned) = (
            self.gate.preview(&Action::Connect(endpoint.clone())),
            lock(&self.earned),
        );
        let has_room =
            earned.followed.len() < FOLLOWED_LIMIT || earned.followed.contains(&endpoint);
        let may = (decision.verdict == Verdict::Permit || decision.rule.is_none())
            && has_room
            && (earned.has_used_lfs || earned.has_pushed);
        earned.followed.extend(may.then_some(endpoint));
        may
    }

    pub fn report(&self, report: Report) {
        self.gate.record(match report {
            Report::Fetched(_) | Report::Turn(_) if self.server.is_some() => return,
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
