//! A request as the policy and the owner get to see it, and its refusal.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::base::token;
use crate::policy::Action;
use crate::workers::mcp::json;
use crate::workers::mcp::message::{self, Message};
use crate::workers::monitor::Particulars;

/// A request that the policy decides.
pub struct Call {
    pub message: Message,
    /// None for the read of a resource or a prompt.
    pub tool: Option<String>,
    pub action: Action,
    pub particulars: Particulars,
}

impl Call {
    pub fn new(server: &str, message: Message) -> Result<Self> {
        let params = message.params();
        ensure!(
            !params.has_lookalike(&["name", "arguments", "uri"]),
            "a parameter's name is in the wrong case"
        );
        let raw = message.members.raw("params").context("no `params`")?;
        let mut all = json::unambiguous(raw).context("cannot read `params`")?;
        let all = all.as_object_mut().context("`params` is not an object")?;
        all.remove("_meta");
        let (tool, arguments) = if message.is("tools/call") {
            let name = params
                .get::<String>("name")
                .filter(|name| name.len() <= 256);
            let name = name.context("`name` must be a string of at most 256 bytes")?;
            all.remove("name");
            let arguments = all.remove("arguments").filter(|given| !given.is_null());
            (Some(name), arguments.unwrap_or(json!({})))
        } else {
            (None, Value::Object(std::mem::take(all)))
        };
        let arguments_shown = arguments
            .as_object()
            .context("`arguments` is not an object")?;
        let lines = arguments_shown.iter().chain(&*all);
        Ok(Self {
            particulars: Particulars {
                lines: lines
                    .map(|(key, value)| format!("{key}: {value}"))
                    .collect(),
                payload_digest: token::sha256(raw.get().as_bytes()),
            },
            action: Action::Tool {
                server: server.to_owned(),
                tool: tool.clone().or(message.method.clone()).unwrap_or_default(),
                arguments,
            },
            tool,
            message,
        })
    }
}

/// For a tool call, a result that the model gets to read; for other requests, an error.
pub fn denial(request: &Message, reason: &str, fix: Option<String>) -> Message {
    let mut text = format!("refused: {}.", reason.trim_end_matches('.'));
    text.extend(fix.map(|fix| format!(" For the owner: {fix}")));
    if !request.is("tools/call") {
        return Message::error(request.id.as_ref(), message::INVALID_REQUEST, &text);
    }
    let content = json!([{"type": "text", "text": format!("blindado: {text}")}]);
    let mut result = json!({"content": content, "isError": true});
    if request.version().is_some() {
        result["resultType"] = "complete".into();
    }
    Message::result(request.id.as_ref(), result)
}
