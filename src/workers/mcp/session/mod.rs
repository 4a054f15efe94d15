//! One client's conversation with one server.

pub mod call;
pub mod replies;
pub mod requests;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use super::catalog::Catalog;
use super::message::{self, Id, Message};
use super::upstream::{QUEUE, Upstream};
use crate::host::gate::Gate;
use replies::Replies;
use requests::Requests;

/// A server that clients can be connected to. Each of them gets its own instance.
pub struct Service {
    pub name: String,
    pub upstream: Upstream,
    pub catalog: Mutex<Catalog>,
}

/// What is to be done with the response to a request.
enum Pending {
    Pass,
    Instructions,
    Tools,
    Result {
        origin: String,
    },
    TaskStatus,
    /// The gateway's own request for the list of tools.
    Own(oneshot::Sender<Message>),
}

/// What the two directions share.
struct Session {
    service: Arc<Service>,
    gate: Arc<Gate>,
    to_client: mpsc::Sender<Message>,
    pending: Mutex<HashMap<Id, Pending>>,
    /// The tools that may be called, since the server last announced a change.
    tools: Mutex<HashMap<String, Arc<Value>>>,
    /// The client shows `structuredContent` to its model in place of the marked text.
    text_only: AtomicBool,
}

impl Session {
    /// A client that has gone needs no answer.
    async fn tell_client(&self, message: Message) {
        let _ = self.to_client.send(message).await;
    }
}

impl Service {
    /// Starts the server, and relays until it ends, as it does soon after the client's input has.
    pub async fn serve(
        self: Arc<Self>,
        gate: Arc<Gate>,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let (to_client, mut for_client) = mpsc::channel(QUEUE);
        let (to_server, for_server) = mpsc::channel(QUEUE);
        let (from_server, arrivals) = mpsc::channel(QUEUE);
        let session = Arc::new(Session {
            service: self.clone(),
            gate: gate.clone(),
            to_client,
            pending: Mutex::default(),
            tools: Mutex::default(),
            text_only: AtomicBool::new(false),
        });
        let replies = Replies::new(session.clone(), &to_server);
        let server_side = async {
            let server = self.upstream.run(for_server, from_server, Some(&gate));
            tokio::join!(server, replies.relay(arrivals)).0
        };
        let client_side = async {
            Requests::new(session, to_server).relay(input).await;
            std::future::pending().await
        };
        let relay = async {
            tokio::select! { ended = server_side => ended, never = client_side => never }
        };
        let write = async move {
            let mut output = output;
            while let Some(next) = for_client.recv().await {
                message::write_line(&mut output, &next).await.ok()?;
            }
            Some(())
        };
        let (ended, _) = tokio::join!(relay, write);
        ended.with_context(|| format!("MCP server `{}`", self.name))
    }
}
