//! One client's conversation with one server.

mod call;
mod replies;
mod requests;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use super::catalog::Catalog;
use super::message::{self, Id, Message};
use super::upstream::{Channels, QUEUE};
use crate::workers::monitor::Monitor;
use replies::Replies;
use requests::Requests;

/// A server that clients can be connected to. Each of them gets its own instance.
pub struct Service {
    pub name: String,
    /// Whether what is sent to the server can leave this machine.
    pub reaches_out: bool,
    /// Whether its results are outside data. The client itself reads an editor's.
    pub is_marked: bool,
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
    monitor: Monitor,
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
    /// Relays until the server ends, which it does soon after the client's input has. `start` starts
    /// the server and runs its transport.
    pub async fn serve<F: Future<Output = Result<()>>>(
        self: Arc<Self>,
        monitor: Monitor,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        start: impl FnOnce(Channels) -> F,
    ) -> Result<()> {
        let (to_client, mut for_client) = mpsc::channel(QUEUE);
        let (channels, to_server, arrivals) = Channels::new();
        let session = Arc::new(Session {
            service: self.clone(),
            monitor,
            to_client,
            pending: Mutex::default(),
            tools: Mutex::default(),
            text_only: AtomicBool::new(false),
        });
        let replies = Replies::new(session.clone(), &to_server);
        let server_side = async { tokio::join!(start(channels), replies.relay(arrivals)).0 };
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
        ended
    }
}
