//! A worker's only way to the gate.
//!
//! As in OpenSSH, the code that parses the cage's bytes decides nothing and writes no log: it asks
//! a monitor. Every argument and answer is plain data. The host binds each monitor to one source of
//! log records, so a worker cannot write in another's name.

use std::pin::Pin;

use crate::policy::{Action, Decision, Endpoint, Host, Route, Verdict};

/// The result of an asynchronous method of a trait object.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub trait Monitor: Send + Sync {
    /// The policy's present verdict. Nothing is logged.
    fn preview(&self, action: &Action) -> Verdict;

    /// The verdict that `decide` would give now. Nothing is logged.
    fn would_decide(&self, action: &Action) -> Verdict;

    /// Decides and logs. A hold becomes a denial if nobody can be asked.
    fn decide(&self, action: &Action) -> Decision;

    /// Decides, logs, and waits for the answer to a hold. The verdict is a permit or a denial.
    fn authorize<'a>(
        &'a self,
        action: &'a Action,
        particulars: &'a Particulars,
    ) -> BoxFuture<'a, Decision>;

    /// Asks an owner at the terminal for what a denied action lacks. The action is still to be decided.
    fn offer<'a>(&'a self, action: &'a Action) -> BoxFuture<'a, ()>;

    /// Whether the owner could be asked about a request to an endpoint that is not listed.
    fn may_offer(&self, endpoint: &Endpoint) -> bool;

    /// Whether the agent has a hook and has used no tool yet, so that what it asks for is its own errand.
    fn is_before_first_tool(&self) -> bool;

    /// Whether the proxy may go where one of the project's remotes sends it: no rule stands in the way.
    fn may_follow(&self, endpoint: &Endpoint) -> bool;

    /// Whether the DNS stub may answer for this name. A refusal is logged.
    fn look_up(&self, host: &Host) -> bool;

    /// Whether connections to `endpoint` are inspected or tunnelled.
    fn route(&self, endpoint: &Endpoint) -> Route;

    /// Whether bytes that were already read from the cage may be passed on. While egress is
    /// paused, this waits.
    fn may_send<'a>(&'a self, to: Destination<'a>) -> BoxFuture<'a, bool>;

    /// Completes when connections to `endpoint` must be cut.
    fn closed<'a>(&'a self, endpoint: &'a Endpoint) -> BoxFuture<'a, ()>;

    /// Closes egress if a tool's output holds the value of a known secret.
    fn scan_output(&self, text: &str);

    /// Adds a record to the run's log.
    fn report(&self, report: Report);
}

/// Where a worker is about to send the cage's bytes.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Endpoint(&'a Endpoint),
    /// An MCP server, which is a way out if it can reach other hosts.
    McpServer {
        reaches_out: bool,
    },
}

/// What a worker may put in the log.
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
#[derive(Clone, Debug, Default)]
pub struct Particulars {
    /// What the owner is shown: refs and commits, a query, a body's size.
    pub lines: Vec<String>,
    /// A digest of the payload, to which the approval is bound.
    pub payload_digest: String,
}

/// A branch, a tag or `HEAD`, as a git server advertised it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
