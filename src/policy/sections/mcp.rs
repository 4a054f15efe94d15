//! `[mcp]`: MCP servers, their labels and their cages.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy::names_match;

use crate::policy::Verdict;

/// Requests that bring a server's data in without a tool. They are decided as tools of these names.
pub const READS: [&str; 2] = ["resources/read", "prompts/get"];

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mcp {
    /// What an outward action gets once untrusted content and private data have met.
    pub trifecta: Verdict,
    /// Hide every tool of a server that the owner has not pinned.
    pub require_pins: bool,
    pub servers: BTreeMap<String, Server>,
}

impl Default for Mcp {
    fn default() -> Self {
        Self {
            trifecta: Verdict::Hold,
            require_pins: false,
            servers: BTreeMap::new(),
        }
    }
}

/// One server. Without `command` or `url`, it describes the agent's own server of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub url: Option<String>,
    /// Variables for a local server. `${NAME}` in a value is the owner's variable.
    #[serde(serialize_with = "names_only")]
    pub env: BTreeMap<String, String>,
    /// Headers for a remote server, expanded as `env` is.
    #[serde(serialize_with = "names_only")]
    pub headers: BTreeMap<String, String>,

    /// Leave the server to the agent, inside the agent's cage and without the gateway.
    pub direct: bool,

    /// What its cage shows of the project.
    pub project: Option<ProjectAccess>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    pub allow_host: Vec<String>,
    pub allow_send: Vec<String>,
    pub tunnel: Vec<String>,
    pub resolve: Vec<String>,
    pub host_port: Vec<u16>,

    /// Labels of all its tools.
    pub labels: Vec<Label>,
    /// Further labels by tool name, in which `*` stands for any text.
    pub tools: BTreeMap<String, Vec<Label>>,

    /// For the threat map: who answers for it, as whom it acts, and what its credentials can do.
    pub owner: Option<String>,
    pub identity: Option<String>,
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectAccess {
    None,
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    UntrustedContent,
    PrivateData,
    OutwardAction,
}

impl Mcp {
    /// Whether a call of this tool carries `label`.
    pub fn has_label(&self, server: &str, tool: &str, label: Label) -> bool {
        let server = self.servers.get(server);
        server.is_some_and(|server| server.has_label(tool, label))
    }
}

impl Server {
    /// Whether it says how to start or reach a server, beyond describing one.
    pub fn is_defined(&self) -> bool {
        self.command.is_some() || self.url.is_some()
    }

    /// Whether it is a local server whose cage reaches no host.
    pub fn is_contained(&self) -> bool {
        let hosts = self.allow_host.len()
            + self.allow_send.len()
            + self.tunnel.len()
            + self.host_port.len();
        self.command.is_some() && hosts == 0 && !self.direct
    }

    pub fn has_label(&self, tool: &str, label: Label) -> bool {
        // A resource or a prompt can hold whatever any of the server's tools could return.
        let any_tool = READS.contains(&tool) && label != Label::OutwardAction;
        // Case is ignored, since a server that ignores it too would otherwise shed the label.
        let applies = |(pattern, labels): (&String, &Vec<Label>)| {
            labels.contains(&label) && (any_tool || names_match(pattern, tool))
        };
        self.labels.contains(&label) || self.tools.iter().any(applies)
    }
}

/// The values may be credentials, and the effective policy goes into the log.
fn names_only<S: serde::Serializer>(
    table: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(table.keys().map(|name| (name, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_come_from_the_server_and_from_matching_tools() {
        let mcp: Mcp = toml::from_str(
            r#"[servers.forge]
            labels = ["untrusted_content"]
            tools = { "get_*_file*" = ["private_data"], "create_*" = ["outward_action"] }"#,
        )
        .unwrap();
        let has = |tool, label| mcp.has_label("forge", tool, label);
        assert!(has("anything", Label::UntrustedContent));
        assert!(has("get_repo_files", Label::PrivateData));
        assert!(!has("get_file", Label::PrivateData));
        assert!(has("Create_Pull", Label::OutwardAction));
        assert!(has("resources/read", Label::PrivateData));
        assert!(!has("resources/read", Label::OutwardAction));
        assert!(!mcp.has_label("other", "anything", Label::UntrustedContent));
    }

    #[test]
    fn credentials_are_not_serialized() {
        let server: Server = toml::from_str("env = { TOKEN = 'hunter2' }").unwrap();
        let json = serde_json::to_string(&server).unwrap();
        assert!(json.contains("TOKEN") && !json.contains("hunter2"));
    }
}
