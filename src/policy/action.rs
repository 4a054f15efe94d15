//! What a policy is asked, and what it answers.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Endpoint;
use super::findings::{Accesses, Analysis};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Read(PathBuf),
    Write(PathBuf),
    Delete(PathBuf),
    Shell(Box<ShellCommand>),
    /// Opening a connection: permitted if any request to the endpoint could be.
    Connect(Endpoint),
    /// One HTTP request. `path` is as sent, without the query.
    Request {
        endpoint: Endpoint,
        method: String,
        path: String,
        intent: Intent,
    },
    /// A call of an MCP server's tool.
    Tool {
        server: String,
        tool: String,
        arguments: serde_json::Value,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellCommand {
    pub command: String,
    pub cwd: PathBuf,
    /// The real paths of the files that it reaches through links.
    #[serde(default)]
    pub through_links: Accesses,
    /// Filled in by `workers::shell::with_analysis`; a command without it is denied. It is not part
    /// of a message, so the cage cannot supply it.
    #[serde(skip)]
    pub analysis: Option<Analysis>,
}

impl Action {
    pub fn shell(command: &str, cwd: &Path, through_links: Accesses) -> Self {
        Self::Shell(Box::new(ShellCommand {
            command: command.to_owned(),
            cwd: cwd.to_owned(),
            through_links,
            analysis: None,
        }))
    }
}

/// What a request does to its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Reads: GET, HEAD or OPTIONS without a body, and git fetches.
    Read,
    /// Anything else, WebSockets included.
    Send,
    /// Asks a git server which refs a push would meet.
    PushDiscovery,
    /// A git push that only creates or advances refs.
    Push,
    /// A git push that deletes a ref or rewrites history, or of which that is unknown.
    ForcePush,
}

/// What has happened in a run so far. No flag is ever cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub touched_secret: bool,
    /// A source of untrusted content was read.
    pub untrusted_content: bool,
    /// A source of private data was read.
    pub private_data: bool,
}

/// Ordered by strictness: the greater of two verdicts wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[serde(alias = "allow")]
    Permit,
    #[serde(alias = "require_approval")]
    Hold,
    #[serde(alias = "forbid")]
    Deny,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Permit => "permit",
            Self::Hold => "hold",
            Self::Deny => "deny",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub verdict: Verdict,
    /// The deciding rule's name; none when nothing matched.
    pub rule: Option<String>,
    pub reason: String,
    /// What the owner can do about it, such as the flag that would allow it.
    pub remediation: Option<String>,
    pub resource: String,
    /// Where the rule came from: a profile, a file and line, or a flag.
    pub source: Option<String>,
    /// Who may approve a hold; empty means the owner.
    pub approvers: Vec<String>,
}

impl Decision {
    /// The stricter of the two decisions, with this one's resource.
    pub(super) fn or_stricter(self, other: Self) -> Self {
        match other.verdict > self.verdict {
            true => Self {
                resource: self.resource,
                ..other
            },
            false => self,
        }
    }

    /// What no rule matches is denied.
    pub fn unmatched(resource: String, reason: String, remediation: Option<String>) -> Self {
        Self {
            verdict: Verdict::Deny,
            rule: None,
            reason,
            remediation,
            resource,
            source: None,
            approvers: Vec::new(),
        }
    }
}
