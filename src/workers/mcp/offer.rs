//! Asks a server for its instructions and tools, for the owner to review.

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::json::{self, Object};
use super::message::{self, Frame, Id, Message};
use super::pins::{Pin, Pins};
use super::upstream::{Channels, Outgoing};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);
const MAX_TOOLS: usize = 4096;
const WITH_HANDSHAKE: &str = "2025-11-25";
const WITHOUT_HANDSHAKE: &str = "2026-07-28";

/// Returns the channels for the server's transport, and a future that yields what the server offers.
pub fn ask_for_offer() -> (Channels, impl Future<Output = Result<Pins>>) {
    let (channels, to_server, from_server) = Channels::new();
    let client = Client {
        to_server,
        from_server,
        params: json!({}),
    };
    let offer = tokio::time::timeout(TIMEOUT, client.offer());
    (channels, async {
        offer.await.context("it does not answer")?
    })
}

/// Just enough of a client to list a server's tools.
struct Client {
    to_server: mpsc::Sender<Outgoing>,
    from_server: mpsc::Receiver<Frame>,
    /// What goes with every request.
    params: Value,
}

impl Client {
    async fn offer(mut self) -> Result<Pins> {
        let hello = self.greet().await?;
        let instructions = hello.text("instructions").filter(|text| !text.is_empty());
        let mut pins = Pins {
            instructions: instructions.map(|text| Pin::of(text.into())),
            ..Pins::default()
        };
        let capabilities: Object = hello.get("capabilities").unwrap_or_default();
        let mut params = capabilities.raw("tools").map(|_| self.params.clone());
        while let Some(mut next) = params {
            let page = self.ask("tools/list", &next).await?;
            let tools: Vec<Box<RawValue>> = page.get("tools").context("it lists no `tools`")?;
            for tool in tools {
                let tool = json::unambiguous(&tool).context("a tool's definition is malformed")?;
                let name = tool["name"].as_str().context("a tool has no name")?;
                pins.tools.insert(name.to_owned(), Pin::of(tool));
            }
            ensure!(
                pins.tools.len() <= MAX_TOOLS,
                "it has more than {MAX_TOOLS} tools"
            );
            params = page.get::<String>("nextCursor").map(|cursor| {
                next["cursor"] = cursor.into();
                next
            });
        }
        Ok(pins)
    }

    /// The handshake comes first, since some older servers end at any other first request.
    async fn greet(&mut self) -> Result<Object> {
        // Servers offer some tools only to clients that have these.
        let capabilities = json!({"roots": {"listChanged": true}, "sampling": {},
            "elicitation": {"form": {}, "url": {}}});
        let client = json!({"name": "blindado", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocolVersion": WITH_HANDSHAKE, "capabilities": capabilities,
            "clientInfo": client});
        match self.ask("initialize", &hello).await {
            Ok(result) => {
                let ready = Message::request(None, "notifications/initialized", json!({}));
                self.send(ready).await?;
                Ok(result)
            }
            Err(refusal) => {
                self.params = json!({"_meta": {message::VERSION_KEY: WITHOUT_HANDSHAKE,
                    message::CAPABILITIES_KEY: capabilities, message::CLIENT_KEY: client}});
                let discovered = self.ask("server/discover", &self.params.clone()).await;
                discovered.or(Err(refusal))
            }
        }
    }

    async fn send(&self, message: Message) -> Result<()> {
        let sent = self.to_server.send(message.into()).await;
        sent.ok().context("it has ended")
    }

    async fn ask(&mut self, method: &str, params: &Value) -> Result<Object> {
        let id = Some(Id::random());
        self.send(Message::request(id.as_ref(), method, params))
            .await?;
        loop {
            match self.from_server.recv().await.context("it has ended")? {
                Ok(request) if request.method.is_some() && request.id.is_some() => {
                    self.send(answer(&request)).await?;
                }
                Ok(response) if response.id == id => {
                    let error: Object = response.members.get("error").unwrap_or_default();
                    let error = error.text("message").unwrap_or("no result".into());
                    let result = response.members.get("result");
                    return result.with_context(|| format!("{method}: {error}"));
                }
                Err(invalid) if invalid.id == id => bail!("{method}: {}", invalid.reason),
                _ => {}
            }
        }
    }
}

fn answer(request: &Message) -> Message {
    let id = request.id.as_ref();
    match request.method.as_deref() {
        Some("ping") => Message::result(id, json!({})),
        Some("roots/list") => Message::result(id, json!({"roots": []})),
        _ => Message::error(id, message::METHOD_NOT_FOUND, "only listing tools"),
    }
}
