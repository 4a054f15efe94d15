//! What an agent writes to a hook's standard input.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Protocol;
use crate::base::text;

/// The largest call. It carries whole files when the tool writes or reads one.
const CALL_LIMIT: u64 = 64 << 20;

/// Named as Claude Code names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Event {
    #[default]
    #[serde(alias = "BeforeTool")]
    PreToolUse,
    #[serde(alias = "AfterTool")]
    PostToolUse,
    PostToolUseFailure,
}

#[derive(Debug, Default, Deserialize)]
pub struct Call {
    #[serde(default, rename = "hook_event_name")]
    pub event: Event,
    #[serde(default)]
    pub cwd: PathBuf,
    #[serde(rename = "tool_name")]
    pub tool: String,
    #[serde(rename = "tool_input")]
    pub input: Map<String, Value>,
    #[serde(default, rename = "tool_response")]
    pub response: Value,
    #[serde(default, rename = "tool_use_id")]
    pub id: Option<String>,
    #[serde(default)]
    pub error: String,
    /// How Gemini CLI names an MCP server and its tool.
    #[serde(default)]
    pub mcp_context: Value,
}

impl Call {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(CALL_LIMIT + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= CALL_LIMIT,
            "the call is larger than the limit of {CALL_LIMIT} bytes"
        );
        let mut call: Self = serde_json::from_str(&text::decode(&bytes)?)
            .context("standard input is not a Claude Code tool call in JSON")?;
        ensure!(!call.tool.is_empty(), "the call names no tool");
        if call.cwd.is_relative() {
            call.cwd = std::env::current_dir()?.join(&call.cwd);
        }
        Ok(call)
    }

    /// A text argument that the tool may leave out.
    pub fn optional(&self, key: &str) -> Result<Option<&str>> {
        match self.input.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(_) => self.required(key).map(Some),
        }
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        let value = self.input.get(key).and_then(Value::as_str);
        value.with_context(|| format!("the call of {} has no text in `{key}`", self.tool))
    }

    /// The gateway decides such a call and marks its result, so the hook would do both twice.
    pub fn goes_through_gateway(&self, protocol: Protocol) -> bool {
        let is_served = |server: &str| {
            std::path::Path::new(super::GATEWAYS)
                .join(super::spelling(server))
                .is_file()
        };
        match protocol {
            Protocol::Claude | Protocol::Codex => {
                self.mcp().is_some_and(|(server, _)| is_served(server))
            }
            Protocol::Gemini => self.mcp_context["server_name"]
                .as_str()
                .is_some_and(is_served),
            // It joins the names of the server and the tool with `_`, as its own `apply_patch` has.
            Protocol::Opencode => {
                let mut ends = self.tool.match_indices('_');
                self.tool != "apply_patch" && ends.any(|(end, _)| is_served(&self.tool[..end]))
            }
        }
    }

    /// The server and the tool, if the call goes to an MCP server.
    pub fn mcp(&self) -> Option<(&str, &str)> {
        let name = self.tool.strip_prefix("mcp__")?;
        Some(name.split_once("__").unwrap_or((name, name)))
    }
}
