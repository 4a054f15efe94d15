//! The log of a run, and its reports.

use serde::{Deserialize, Serialize};

use crate::policy::Endpoint;

/// Which part asked for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    Note {
        text: String,
    },
    End {
        status: u8,
    },
}
