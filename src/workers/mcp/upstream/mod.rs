//! The transports to a server: a local program's pipes, or Streamable HTTP.

mod headers;
mod http;
pub mod remote;
mod sse;
pub mod stdio;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;

pub use http::{Client, Remote};

use super::Redactor;
use super::message::{Frame, Invalid, Message};

/// How many messages wait for a reader before their writer has to.
pub const QUEUE: usize = 4;
/// How long each step of an orderly end may take.
pub const GRACE: Duration = Duration::from_secs(10);

pub struct Outgoing {
    pub message: Message,
    /// For a call, the tool's definition.
    pub tool: Option<Arc<Value>>,
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        Self {
            message,
            tool: None,
        }
    }
}

/// The server's ends of a session's two queues. The host hands them to a transport, unread.
pub struct Channels {
    outgoing: mpsc::Receiver<Outgoing>,
    sender: mpsc::Sender<Frame>,
}

impl Channels {
    /// Also returns the session's ends: one for messages to the server, and one for those from it.
    pub(super) fn new() -> (Self, mpsc::Sender<Outgoing>, mpsc::Receiver<Frame>) {
        let (to_server, outgoing) = mpsc::channel(QUEUE);
        let (sender, from_server) = mpsc::channel(QUEUE);
        (Self { outgoing, sender }, to_server, from_server)
    }

    fn split(self, redactor: Arc<Redactor>) -> (mpsc::Receiver<Outgoing>, Arrivals) {
        let sender = self.sender;
        (self.outgoing, Arrivals { sender, redactor })
    }
}

/// Where a transport puts what the server sends.
struct Arrivals {
    sender: mpsc::Sender<Frame>,
    redactor: Arc<Redactor>,
}

impl Arrivals {
    fn parse(&self, bytes: Result<Vec<u8>, Invalid>) -> Frame {
        Message::parse(&self.redactor.hide(bytes?))
    }

    /// A receiver that has gone wants no more.
    async fn send(&self, frame: Frame) {
        let _ = self.sender.send(frame).await;
    }
}
