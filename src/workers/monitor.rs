//! A worker's only way to the gate.
//!
//! As in OpenSSH, the code that parses the cage's bytes decides nothing and writes no log: it asks
//! a monitor. The host binds each monitor to one source of log records, so a worker cannot write in
//! another's name. A call that fails counts as a no.

use std::borrow::Cow;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::net::{ConnectError, Dialled, Forwarding, Stream};
use crate::policy::{Action, Decision, Endpoint, Route, Verdict};

/// Output is searched in pieces, which overlap by more than the longest known value.
const SCANNED_AT_ONCE: usize = 1 << 20;
const OVERLAP: usize = 1 << 10;

/// All that a worker can say. `Own` is particular to its kind.
#[derive(Serialize, Deserialize)]
pub enum Call<'a, Own> {
    Gate(Ask<'a>),
    /// For a connection. `plain_http` lets a company proxy forward the requests.
    Dial {
        endpoint: Endpoint,
        plain_http: bool,
    },
    Own(Own),
}

/// The methods of [`Monitor`] say what each means.
#[derive(Serialize, Deserialize)]
pub enum Ask<'a> {
    Preview(Cow<'a, Action>),
    WouldDecide(Cow<'a, Action>),
    Decide(Cow<'a, Action>),
    DecideUnlessHeld(Cow<'a, Action>),
    Authorize(Cow<'a, Action>, Cow<'a, Particulars>),
    Offer(Cow<'a, Action>),
    Admission(Endpoint),
    IsBeforeFirstTool,
    MayFollow(Endpoint),
    MaySend(Option<Endpoint>),
    ScanOutput(Cow<'a, str>),
    Report(Report),
}

#[derive(Clone)]
pub struct Monitor(pub Arc<Link>);

pub struct Connected {
    pub stream: Box<dyn Stream>,
    pub forwarding: Option<Forwarding>,
    /// The supervisor cuts the connection when this is dropped, or when a secret is read.
    pub lease: Option<OwnedFd>,
}

fn failed(error: anyhow::Error) -> Decision {
    Decision::unmatched(
        String::new(),
        format!("it cannot be judged: {error:#}"),
        None,
    )
}

impl Monitor {
    fn ask<T: DeserializeOwned>(&self, ask: Ask) -> Result<T> {
        Ok(self.0.ask(&Call::<()>::Gate(ask))?.value)
    }

    async fn wait<T: DeserializeOwned>(&self, ask: Ask<'_>) -> Result<T> {
        Ok(self.0.wait(Call::<()>::Gate(ask)).await?.value)
    }

    /// The policy's present verdict. Nothing is logged.
    pub fn preview(&self, action: &Action) -> Verdict {
        self.ask(Ask::Preview(Cow::Borrowed(action)))
            .unwrap_or(Verdict::Deny)
    }

    /// The verdict that `decide` would give now. Nothing is logged.
    pub fn would_decide(&self, action: &Action) -> Verdict {
        self.ask(Ask::WouldDecide(Cow::Borrowed(action)))
            .unwrap_or(Verdict::Deny)
    }

    /// Decides and logs. A hold becomes a denial if nobody can be asked.
    pub fn decide(&self, action: &Action) -> Decision {
        self.ask(Ask::Decide(Cow::Borrowed(action)))
            .unwrap_or_else(failed)
    }

    /// `offer` and `decide` in one call. Gives none for an action that is held, which needs `authorize`.
    pub async fn decide_unless_held(&self, action: &Action) -> Option<Decision> {
        let decided = self
            .wait(Ask::DecideUnlessHeld(Cow::Borrowed(action)))
            .await;
        decided.unwrap_or_else(|error| Some(failed(error)))
    }

    /// Decides, logs, and waits for the answer to a hold. The verdict is a permit or a denial.
    pub async fn authorize(&self, action: &Action, particulars: &Particulars) -> Decision {
        let ask = Ask::Authorize(Cow::Borrowed(action), Cow::Borrowed(particulars));
        self.wait(ask).await.unwrap_or_else(failed)
    }

    /// Asks an owner at the terminal for what a denied action lacks. The action is still to be decided.
    pub async fn offer(&self, action: &Action) {
        let _: Result<()> = self.wait(Ask::Offer(Cow::Borrowed(action))).await;
    }

    /// How connections to `endpoint` are treated, and whether they are refused with no question to the owner.
    pub fn admission(&self, endpoint: &Endpoint) -> (Route, bool) {
        self.ask(Ask::Admission(endpoint.clone()))
            .unwrap_or((Route::Inspect, true))
    }

    /// Whether the agent has a hook and has used no tool yet, so that what it asks for is its own errand.
    pub fn is_before_first_tool(&self) -> bool {
        self.ask(Ask::IsBeforeFirstTool).unwrap_or(true)
    }

    /// Whether the proxy may go where one of the project's remotes sends it: no rule stands in the way.
    pub fn may_follow(&self, endpoint: &Endpoint) -> bool {
        self.ask(Ask::MayFollow(endpoint.clone())).unwrap_or(false)
    }

    /// Whether bytes that were already read from the cage may be passed on to `endpoint`, or without one to an
    /// MCP server that reaches other hosts.
    pub fn may_send(&self, endpoint: Option<&Endpoint>) -> bool {
        self.ask(Ask::MaySend(endpoint.cloned())).unwrap_or(false)
    }

    /// Closes egress if a tool's output holds the value of a known secret.
    pub fn scan_output(&self, text: &str) {
        for start in (0..text.len()).step_by(SCANNED_AT_ONCE) {
            let piece = &text[text.floor_char_boundary(start)
                ..text.floor_char_boundary(start + SCANNED_AT_ONCE + OVERLAP)];
            self.ask::<()>(Ask::ScanOutput(piece.into()))
                .expect("a piece fits in a call");
        }
    }

    /// Adds a record to the run's log.
    pub fn report(&self, report: Report) {
        self.0.tell(&Call::<()>::Gate(Ask::Report(report)));
    }

    /// Has the supervisor connect to `endpoint`.
    pub async fn dial(
        &self,
        endpoint: &Endpoint,
        plain_http: bool,
    ) -> Result<Connected, ConnectError> {
        let dialling = self.0.wait::<_, Call<()>>(Call::Dial {
            endpoint: endpoint.clone(),
            plain_http,
        });
        let mut answer = dialling.await.map_err(ConnectError::Failed)?;
        let forwarding = match answer.value {
            Dialled::Open(forwarding) => forwarding,
            Dialled::NotPublic(address, kind) => {
                return Err(ConnectError::NotPublic {
                    host: endpoint.host.clone(),
                    address,
                    kind,
                });
            }
        };
        let socket = answer
            .fds
            .pop()
            .map(|socket| tokio::net::TcpStream::from_std(socket.into()));
        let stream = socket
            .and_then(Result::ok)
            .ok_or_else(|| ConnectError::Failed(anyhow!("too many connections are open")))?;
        Ok(Connected {
            stream: Box::new(stream),
            forwarding,
            lease: answer.lease,
        })
    }
}

/// What a worker may put in the log.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The worker refused something by a check of its own, not by a rule.
    Refusal {
        resource: String,
        reason: String,
        remediation: Option<String>,
    },
    /// The DNS stub was asked for something that is not a host name.
    InvalidHostName(String),
    /// A connection has ended.
    Connection {
        endpoint: Endpoint,
        inspected: bool,
        sent: u64,
        received: u64,
    },
    Note(String),
    Fetched(Fetched),
    /// The agent takes a turn with its model, and brings the results of these tool calls.
    Turn(Vec<String>),
}

/// What a held request or call carries, beyond its action.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Particulars {
    /// What the owner is shown: refs and commits, a query, a body's size.
    pub lines: Vec<String>,
    /// A digest of the payload, to which the approval is bound.
    pub payload_digest: String,
}

/// A branch, a tag or `HEAD`, as a git server advertised it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fetched {
    /// The host and the path of the repository, without `.git`.
    pub repository: String,
    pub name: String,
    pub id: String,
}

impl Fetched {
    /// The form of [`Self::repository`] for a remote's HTTP or HTTPS address.
    pub fn repository_at(url: &str) -> Option<String> {
        let rest = url
            .strip_prefix("https://")
            .or_else(|| url.strip_prefix("http://"))?;
        let (authority, path) = rest.split_once('/')?;
        let host = authority
            .rsplit('@')
            .next()?
            .trim_end_matches(":443")
            .trim_end_matches(":80");
        let path = path.trim_end_matches('/').trim_end_matches(".git");
        Some(format!("{}/{path}", host.to_ascii_lowercase()))
    }
}
