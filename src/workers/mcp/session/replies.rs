//! From the server to the client: what is not pinned is hidden, and results are marked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::{Pending, Session};
use crate::workers::mcp::json::{self, Object};
use crate::workers::mcp::locked;
use crate::workers::mcp::message::{self, Frame, Message};
use crate::workers::mcp::results::Marker;
use crate::workers::mcp::upstream::Outgoing;

pub struct Replies {
    session: Arc<Session>,
    /// This is a weak sender, so that the server's input closes when the client's does.
    to_server: mpsc::WeakSender<Outgoing>,
}

impl Replies {
    pub fn new(session: Arc<Session>, to_server: &mpsc::Sender<Outgoing>) -> Self {
        let to_server = to_server.downgrade();
        Self { session, to_server }
    }

    pub async fn relay(self, mut arrivals: mpsc::Receiver<Frame>) {
        while let Some(frame) = arrivals.recv().await {
            let message = match frame {
                Ok(message) => self.take(message),
                Err(invalid) if invalid.id.is_none() => None,
                Err(invalid) if invalid.is_response => self.take(invalid.error()),
                Err(invalid) => {
                    // Waiting for room could deadlock with a server that writes before it reads.
                    if let Some(to_server) = self.to_server.upgrade() {
                        let _ = to_server.try_send(invalid.error().into());
                    }
                    None
                }
            };
            if let Some(message) = message {
                self.session.tell_client(message).await;
            }
        }
        let unanswered = std::mem::take(&mut *locked(&self.session.pending));
        for (id, pending) in unanswered {
            if !matches!(pending, Pending::Own(_)) {
                let reason = "the server has ended; `blindado log` says why";
                let error = Message::error(Some(&id), message::INTERNAL_ERROR, reason);
                self.session.tell_client(error).await;
            }
        }
    }

    /// What the client gets of a message.
    fn take(&self, mut message: Message) -> Option<Message> {
        if message.is("notifications/tools/list_changed") {
            locked(&self.session.tools).clear();
        } else if message.is("notifications/tasks") {
            let status = |status: &mut Object| self.mark(None, |marker| marker.outcome(status));
            message.members.edit("params", status);
        }
        let Some(id) = message.id.clone().filter(|_| message.method.is_none()) else {
            return Some(message);
        };
        // Clients match ids loosely, so a response that nothing waits for could pass unchecked.
        let pending = locked(&self.session.pending).remove(&id)?;
        if !matches!(pending, Pending::Pass) && !is_readable(&message) {
            let reason = "the server's result is malformed";
            message = Message::error(Some(&id), message::INTERNAL_ERROR, reason);
        }
        let members = &mut message.members;
        match pending {
            Pending::Pass => {}
            Pending::Instructions => members.edit("result", |result| self.instructions(result)),
            Pending::Tools => members.edit("result", |result| self.tools(result)),
            Pending::Result { .. } if !self.session.service.is_marked => {
                let result = members.raw("result").map(RawValue::get);
                self.session.monitor.scan_output(result.unwrap_or_default());
            }
            Pending::Result { origin } => self.mark(Some(origin), |marker| marker.outcome(members)),
            Pending::TaskStatus => members.edit("result", |status| {
                self.mark(None, |marker| marker.outcome(status));
            }),
            Pending::Own(answer) => {
                members.edit("result", |result| self.tools(result));
                let _ = answer.send(message);
                return None;
            }
        }
        Some(message)
    }

    fn mark(&self, origin: Option<String>, mark: impl FnOnce(&Marker)) {
        let Session {
            service, monitor, ..
        } = &*self.session;
        mark(&Marker {
            origin: origin.unwrap_or_else(|| format!("MCP server {}, a task", service.name)),
            text_only: self.session.text_only.load(Relaxed),
            inspect: &|text| monitor.scan_output(text),
        });
    }

    fn instructions(&self, result: &mut Object) {
        let text = result.text("instructions").filter(|text| !text.is_empty());
        let mut catalog = locked(&self.session.service.catalog);
        catalog.refresh();
        let has_text = text.is_some();
        if !(catalog.admits_instructions(text.map(Into::into), &self.session.monitor) && has_text) {
            result.remove("instructions");
        }
    }

    fn tools(&self, result: &mut Object) {
        let Session {
            service, monitor, ..
        } = &*self.session;
        let (mut catalog, mut known) = (locked(&service.catalog), locked(&self.session.tools));
        catalog.refresh();
        let mut admit = |raw: Box<RawValue>| {
            let mut shown: Object = serde_json::from_str(raw.get()).ok()?;
            let name: String = shown.get("name")?;
            known.remove(&name);
            let definition = catalog.admit_tool(&name, json::unambiguous(&raw).ok()?, monitor)?;
            known.insert(name, definition);
            if self.session.text_only.load(Relaxed) {
                shown.remove("outputSchema");
            }
            Some(shown)
        };
        let listed: Vec<Box<RawValue>> = result.get("tools").unwrap_or_default();
        let shown: Vec<_> = listed.into_iter().filter_map(&mut admit).collect();
        result.set("tools", shown);
        if result.get::<String>("nextCursor").is_none() {
            catalog.list_ended();
        }
    }
}

/// Whether the gateway reads in this response all that a client could.
fn is_readable(response: &Message) -> bool {
    let guarded = ["tools", "instructions", "content", "structuredContent"];
    let result = response.members.get::<Object>("result");
    response.members.raw("result").is_none() || result.is_some_and(|r| !r.has_lookalike(&guarded))
}
