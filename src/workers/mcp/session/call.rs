//! A request as the policy and the owner get to see it, and its refusal.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::base::token;
use crate::policy::Action;
use crate::workers::mcp::json;
use crate::workers::mcp::message::{self, Message};
use crate::workers::monitor::Particulars;

/// A request that the policy decides. While it waits, it is kept only as its text.
pub struct Call {
    pub message: Message,
    /// None for the read of a resource or a prompt.
    pub tool: Option<String>,
}

impl Call {
    /// Also returns its action.
    pub fn new(server: &str, message: Message) -> Result<(Self, Action)> {
        let params = message.params();
        ensure!(
            !params.has_lookalike(&["name", "arguments", "uri"]),
            "a parameter's name is in the wrong case"
        );
        let name = || {
            params
                .get::<String>("name")
                .filter(|name| name.len() <= 256)
                .context("`name` must be a string of at most 256 bytes")
        };
        let call = Self {
            tool: message.is("tools/call").then(name).transpose()?,
            message,
        };
        let action = call.action(server)?;
        Ok((call, action))
    }

    /// Its arguments, and its other parameters.
    fn read(&self) -> Result<(Map<String, Value>, Map<String, Value>)> {
        let raw = self.message.members.raw("params").context("no `params`")?;
        let Value::Object(mut all) = json::unambiguous(raw).context("cannot read `params`")? else {
            bail!("`params` is not an object");
        };
        all.remove("_meta");
        if self.tool.is_none() {
            return Ok((all, Map::new()));
        }
        all.remove("name");
        match all.remove("arguments") {
            None | Some(Value::Null) => Ok((Map::new(), all)),
            Some(Value::Object(arguments)) => Ok((arguments, all)),
            Some(_) => bail!("`arguments` is not an object"),
        }
    }

    pub fn action(&self, server: &str) -> Result<Action> {
        let tool = self
            .tool
            .clone()
            .or(self.message.method.clone())
            .unwrap_or_default();
        Ok(Action::Tool {
            server: server.to_owned(),
            tool,
            arguments: self.read()?.0.into(),
        })
    }

    pub fn particulars(&self) -> Result<Particulars> {
        let ((arguments, others), raw) = (
            self.read()?,
            self.message.members.raw("params").context("no `params`")?,
        );
        Ok(Particulars {
            lines: arguments
                .iter()
                .chain(&others)
                .map(|(key, value)| format!("{key}: {value}"))
                .collect(),
            payload_digest: token::sha256(raw.get().as_bytes()),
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
