//! The link between Claude Code and an editor, which is MCP over a WebSocket on both sides.
//!
//! An editor acts with all the owner's rights. So beside the gateway's checks, only the tools that
//! show something pass, and only for the files that the supervisor admits.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, split};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config, client_async_with_config};

use super::message::{INVALID_REQUEST, Message};
use super::upstream::stdio;
use super::worker::Step;
use super::{Redactor, Service, json};
use crate::workers::monitor::{Call, Monitor, Report};

const PROTOCOL: (&str, HeaderValue) = ("sec-websocket-protocol", HeaderValue::from_static("mcp"));
const MAX_MESSAGE: usize = 16 << 20;
const METHODS: [&str; 8] = [
    "initialize",
    "notifications/initialized",
    "notifications/cancelled",
    "ping",
    "tools/list",
    "prompts/list",
    "resources/list",
    "ide_connected",
];
const TOOLS: [&str; 6] = [
    "openDiff",
    "close_tab",
    "closeAllDiffTabs",
    "getDiagnostics",
    "openFile",
    "set_permission_mode",
];
const PATHS: [&str; 4] = ["old_file_path", "new_file_path", "filePath", "uri"];

pub struct Link {
    pub service: Arc<Service>,
    pub monitor: Monitor,
    pub port: u16,
    pub token: String,
}

#[allow(
    clippy::result_large_err,
    reason = "a refusal is a message too, and no larger than one that passes"
)]
impl Link {
    /// Relays between the agent and the editor, until either hangs up.
    pub async fn serve(&self, agent: TcpStream, editor: TcpStream) -> Result<()> {
        let limits = Some(WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)));
        let agree = |_: &Request, mut response: Response| {
            response.headers_mut().insert(PROTOCOL.0, PROTOCOL.1);
            Ok(response)
        };
        let agent = accept_hdr_async_with_config(agent, agree, limits).await?;
        let mut request = format!("ws://127.0.0.1:{}", self.port).into_client_request()?;
        let headers = request.headers_mut();
        headers.insert("x-claude-code-ide-authorization", self.token.parse()?);
        let opened = client_async_with_config(request, editor, limits).await;
        let (editor, _) = opened.context("the editor refuses the connection")?;

        let ((agents, ours), (editors, theirs)) = (duplex(1 << 16), duplex(1 << 16));
        let ((input, output), (from_editor, to_editor)) = (split(ours), split(theirs));
        let redactor = Arc::new(Redactor::default());
        redactor.remember(&self.token);
        let start = async |channels| {
            stdio::relay(channels, redactor, to_editor, from_editor).await;
            Ok(())
        };
        tokio::select! {
            ended = self.service.clone().serve(self.monitor.clone(), input, output, start) => ended,
            ended = carry(agent, agents, |message| self.judge_agents(message)) => ended,
            ended = carry(editor, editors, |message| self.judge_editors(message)) => ended,
        }
    }

    fn judge_agents(&self, message: Message) -> Judged {
        let Some(method) = message
            .method
            .as_deref()
            .filter(|method| !METHODS.contains(method))
        else {
            return Ok(message);
        };
        let params = params(&message);
        let tool = params["name"].as_str().filter(|_| method == "tools/call");
        if tool.is_some_and(|tool| TOOLS.contains(&tool)) && self.admits(&params["arguments"]) {
            return Ok(message);
        }
        let reason = "the editor only shows diffs, diagnostics and ordinary files of the project";
        // The agent falls back on its own prompt for a diff, and needs no answer to a notice.
        if message.id.is_some() && !matches!(tool, Some("openDiff" | "getDiagnostics")) {
            self.monitor.report(Report::Refusal {
                resource: format!("{:.100} in the editor", tool.unwrap_or(method)),
                reason: reason.into(),
                remediation: None,
            });
        }
        Err((message.id.as_ref()).map(|id| Message::error(Some(id), INVALID_REQUEST, reason)))
    }

    /// What the owner selects in a secret or outside the project is not passed on, nor are the
    /// diagnostics of such files.
    fn judge_editors(&self, message: Message) -> Judged {
        if message.method.is_some() {
            return (message.id.is_some() || self.admits(&params(&message)))
                .then_some(message)
                .ok_or(None);
        }
        let mut whole: Value = serde_json::from_slice(&message.to_line()).map_err(|_| None)?;
        let parts = whole
            .pointer_mut("/result/content")
            .and_then(Value::as_array_mut);
        for text in parts
            .into_iter()
            .flatten()
            .filter_map(|part| part.get_mut("text"))
        {
            if let Some(Ok(mut files)) = text.as_str().map(serde_json::from_str::<Vec<Value>>) {
                files.retain(|file| self.admits(file));
                *text = Value::from(files).to_string().into();
            }
        }
        Message::parse_clients(whole.to_string().as_bytes()).map_err(|_| None)
    }

    fn is_shown(&self, path: &Path) -> bool {
        let ask = |path: &str| self.monitor.0.ask(&Call::Own(Step::IsShown(path.into())));
        path.to_str()
            .is_some_and(|path| ask(path).is_ok_and(|answer| answer.value))
    }

    fn admits(&self, fields: &Value) -> bool {
        let is_admitted = |key: &str, text: &str| {
            let path = match url::Url::parse(text).ok().filter(|_| key == "uri") {
                Some(url) if url.query().or(url.fragment()).is_none() => url.to_file_path().ok(),
                Some(_) => None,
                None => Some(text.into()),
            };
            !text.contains("/../")
                && path.is_some_and(|path| path.is_absolute() && self.is_shown(&path))
        };
        PATHS.iter().all(|key| {
            fields
                .get(key)
                .is_none_or(|path| is_admitted(key, path.as_str().unwrap_or_default()))
        })
    }
}

/// The message to pass on; or else the answer, if any, that its sender gets instead.
type Judged = Result<Message, Option<Message>>;

fn params(message: &Message) -> Value {
    let raw = message.members.raw("params");
    raw.and_then(|raw| json::unambiguous(raw).ok())
        .unwrap_or_default()
}

/// Turns a WebSocket's messages into the lines that the gateway reads, and back.
async fn carry(
    mut socket: WebSocketStream<TcpStream>,
    lines: DuplexStream,
    judge: impl Fn(Message) -> Judged,
) -> Result<()> {
    let (from_gateway, mut to_gateway) = split(lines);
    let mut from_gateway = BufReader::new(from_gateway).lines();
    loop {
        tokio::select! {
            line = from_gateway.next_line() => match line? {
                Some(line) => socket.send(line.into()).await?,
                None => return Ok(()),
            },
            frame = socket.next() => {
                let Some(Ok(frame)) = frame else {
                    return Ok(());
                };
                let Ok(message) = Message::parse_clients(&frame.into_data()) else {
                    continue;
                };
                match judge(message) {
                    Ok(message) => to_gateway.write_all(&message.to_line()).await?,
                    Err(Some(answer)) => socket.send(String::from_utf8(answer.to_line())?.into()).await?,
                    Err(None) => {}
                }
            }
        }
    }
}
