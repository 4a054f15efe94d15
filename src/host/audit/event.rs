//! What the log records, and how each record reads as a sentence.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::shell_word;
use crate::policy::{Endpoint, Verdict};

/// Which part asked for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Proxy,
    Dns,
    Nftables,
    /// Through the cage's socket: reported by the agent, and not to be taken as fact.
    Hook,
    Mcp,
    Workspace,
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Proxy => "proxy",
            Self::Dns => "dns",
            Self::Nftables => "nftables",
            Self::Hook => "hook",
            Self::Mcp => "mcp",
            Self::Workspace => "workspace",
        })
    }
}

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approved,
    Denied,
    Expired,
    /// The agent stopped waiting.
    Withdrawn,
    /// No approver was left who could answer.
    Failed,
}

/// One line of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// The line's number, from 1.
    pub seq: u64,
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported_by_agent: bool,
    /// The SHA-256 of the line before.
    pub prev: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Start {
        command: Vec<String>,
        project: String,
        profile: String,
        view: String,
        unattended: bool,
        waived: Vec<String>,
        policy: serde_json::Value,
    },
    Decision {
        via: Via,
        /// The kind of action, such as `shell.exec`.
        action: String,
        resource: String,
        verdict: Verdict,
        rule: Option<String>,
        reason: String,
        remediation: Option<String>,
        /// The `HOST[:PORT]` that was refused only because nobody has allowed it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unlisted_host: Option<String>,
    },
    /// A hold that was put to the approvers, as they saw it.
    Asked {
        via: Via,
        id: String,
        digest: String,
        lines: Vec<String>,
    },
    Answered {
        id: String,
        answer: Answer,
        by: Option<String>,
    },
    /// A connection that has ended.
    Connection {
        endpoint: Endpoint,
        inspected: bool,
        sent: u64,
        received: u64,
    },
    /// A refusal that no rule made: a wrong server name, a private address, a held change.
    Refusal {
        via: Via,
        resource: String,
        reason: String,
        remediation: Option<String>,
        count: u64,
    },
    /// Egress closed for the rest of the run.
    TouchedSecret {
        cause: String,
    },
    /// The owner allowed a host while the run was going on.
    Allowed {
        host: String,
    },
    /// Stands for records that a flood pushed out.
    Dropped {
        via: Option<Via>,
        count: u64,
    },
    Note {
        text: String,
    },
    End {
        status: u8,
    },
}

impl Event {
    pub fn via(&self) -> Option<Via> {
        match self {
            Self::Decision { via, .. } | Self::Asked { via, .. } | Self::Refusal { via, .. } => {
                Some(*via)
            }
            _ => None,
        }
    }

    /// Every text that the agent or the command line had a say in.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Start { command: texts, .. } | Self::Asked { lines: texts, .. } => {
                texts.iter_mut().collect()
            }
            Self::Decision {
                resource,
                reason,
                remediation,
                unlisted_host,
                ..
            } => [resource, reason]
                .into_iter()
                .chain(remediation)
                .chain(unlisted_host)
                .collect(),
            Self::Refusal {
                resource,
                reason,
                remediation,
                ..
            } => [resource, reason].into_iter().chain(remediation).collect(),
            Self::Answered { by, .. } => by.iter_mut().collect(),
            Self::TouchedSecret { cause: text } | Self::Note { text } => vec![text],
            Self::Connection { .. }
            | Self::Allowed { .. }
            | Self::Dropped { .. }
            | Self::End { .. } => Vec::new(),
        }
    }

    /// One word for what happened.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start",
            Self::Decision { verdict, .. } => match verdict {
                Verdict::Permit => "permit",
                Verdict::Hold => "hold",
                Verdict::Deny => "deny",
            },
            Self::Asked { .. } => "asked",
            Self::Answered { answer, .. } => match answer {
                Answer::Approved => "approved",
                Answer::Denied => "denied",
                Answer::Expired => "expired",
                Answer::Withdrawn => "withdrawn",
                Answer::Failed => "failed",
            },
            Self::Connection { .. } => "traffic",
            Self::Refusal { .. } => "deny",
            Self::TouchedSecret { .. } => "secret",
            Self::Allowed { .. } => "allowed",
            Self::Dropped { .. } => "dropped",
            Self::Note { .. } => "note",
            Self::End { .. } => "end",
        }
    }

    /// The rest of the sentence. It holds the agent's text: escape it for where it is shown.
    pub fn detail(&self) -> String {
        match self {
            Self::Start {
                command,
                project,
                profile,
                view,
                waived,
                ..
            } => {
                let words: Vec<_> = command.iter().map(|word| shell_word(word)).collect();
                let without: String = waived.iter().map(|l| format!(", without {l}")).collect();
                format!(
                    "{} ({profile}, {view}{without}, in {project})",
                    words.join(" ")
                )
            }
            Self::Decision {
                action,
                resource,
                verdict,
                rule,
                reason,
                ..
            } => match (verdict, rule.as_deref().unwrap_or("no rule")) {
                (Verdict::Permit, rule) => format!("{action} {resource} [{rule}]"),
                (_, rule) => format!("{action} {resource} [{rule}] {reason}"),
            },
            Self::Asked { id, lines, .. } => format!("{id}: {}", lines.join(" | ")),
            Self::Answered { id, by: None, .. } => id.clone(),
            Self::Answered {
                id, by: Some(by), ..
            } => format!("{id} by {by}"),
            Self::Connection {
                endpoint,
                inspected,
                sent,
                received,
            } => {
                let unread = if *inspected { "" } else { " (not inspected)" };
                format!("{endpoint}{unread}: {sent} bytes sent, {received} received")
            }
            Self::Refusal {
                resource,
                reason,
                count,
                ..
            } => match count {
                1 => format!("{resource}: {reason}"),
                _ => format!("{resource}: {reason} ({count} times)"),
            },
            Self::TouchedSecret { cause } => format!("egress is closed: {cause}"),
            Self::Allowed { host } => format!("{host}, by the owner"),
            Self::Dropped { via, count } => match via {
                Some(via) => format!("{count} records of the {via} came too fast to keep"),
                None => format!("{count} notes came too fast to keep"),
            },
            Self::Note { text } => text.clone(),
            Self::End { status } => format!("exit status {status}"),
        }
    }
}
