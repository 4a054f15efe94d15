//! From the client to the server: every call is checked against the pins and the policy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::call::{Call, denial};
use super::{Pending, Session};
use crate::policy::sections::mcp::READS;
use crate::policy::{Decision, Verdict};
use crate::workers::mcp::json::Object;
use crate::workers::mcp::locked;
use crate::workers::mcp::message::{self, Id, Invalid, Message};
use crate::workers::mcp::upstream::{GRACE, Outgoing};
use crate::workers::monitor::Report;

const MAX_PENDING: usize = 1024;
/// Calls that wait for the owner or for the list of tools.
const MAX_WAITING: usize = 64;
const MAX_PAGES: usize = 1000;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Requests {
    session: Arc<Session>,
    to_server: mpsc::Sender<Outgoing>,
}

#[derive(Default)]
struct Waiting {
    tasks: JoinSet<()>,
    by_id: HashMap<Id, AbortHandle>,
}

impl Requests {
    pub fn new(session: Arc<Session>, to_server: mpsc::Sender<Outgoing>) -> Self {
        Self { session, to_server }
    }

    pub async fn relay(self, input: impl AsyncRead + Unpin) {
        let mut input = BufReader::new(input);
        let mut waiting = Waiting::default();
        while let Some(line) = message::read_line(&mut input).await {
            while waiting.tasks.try_join_next().is_some() {}
            waiting.by_id.retain(|_, task| !task.is_finished());
            match line.and_then(|line| Message::parse_clients(&line)) {
                Ok(message) => self.take(message, &mut waiting).await,
                Err(invalid) => self.reject(invalid).await,
            }
        }
        let _ = timeout(GRACE, waiting.tasks.join_all()).await;
    }

    async fn reject(&self, invalid: Invalid) {
        if invalid.is_response && invalid.id.is_some() {
            self.forward(invalid.error(), None).await;
        } else {
            self.session.tell_client(invalid.error()).await;
        }
    }

    async fn take(&self, message: Message, waiting: &mut Waiting) {
        if let Some(id) = message.cancels() {
            if let Some(task) = waiting.by_id.remove(&id) {
                task.abort();
            }
            // The server hears of it only if it has the request.
            if locked(&self.session.pending).remove(&id).is_none() {
                return;
            }
        }
        let decided = message.is("tools/call") || READS.iter().any(|read| message.is(read));
        let Some(id) = message.id.clone().filter(|_| message.method.is_some()) else {
            // A call without an id is dropped: no refusal can be sent for it, and some servers
            // would carry it out.
            if !decided {
                self.forward(message, None).await;
            }
            return;
        };
        if let Err(reason) = self.has_room(&id, waiting) {
            let error = Message::error(Some(&id), message::INVALID_REQUEST, reason);
            return self.session.tell_client(error).await;
        }
        if !decided {
            if message.client_name().as_deref() == Some("claude-code") {
                self.session.text_only.store(true, Relaxed);
            }
            return self.forward(message, None).await;
        }
        match Call::new(&self.session.service.name, message) {
            Ok((call, action)) => {
                // A call that need not wait is decided without a task, so that it keeps its order among the
                // other messages.
                if call
                    .tool
                    .as_ref()
                    .is_none_or(|tool| self.known(tool).is_some())
                    && let Some(decision) = self.session.monitor.decide_unless_held(&action).await
                {
                    drop(action);
                    return self.conclude(call, decision).await;
                }
                let this = self.clone();
                let task = waiting.tasks.spawn(async move {
                    this.decide(call).await.expect("the call was read before")
                });
                waiting.by_id.insert(id, task);
            }
            Err(error) => {
                let reason = format!("{error:#}");
                let error = Message::error(Some(&id), message::INVALID_PARAMS, &reason);
                self.session.tell_client(error).await;
            }
        }
    }

    fn has_room(&self, id: &Id, waiting: &Waiting) -> Result<(), &'static str> {
        let pending = locked(&self.session.pending);
        if pending.contains_key(id) || waiting.by_id.contains_key(id) {
            Err("a request with this id has not been answered yet")
        } else if pending.len() >= MAX_PENDING || waiting.by_id.len() >= MAX_WAITING {
            Err("too many requests are waiting for an answer")
        } else {
            Ok(())
        }
    }

    fn known(&self, tool: &str) -> Option<Arc<Value>> {
        locked(&self.session.tools).get(tool).cloned()
    }

    async fn decide(&self, call: Call) -> Result<()> {
        if self.pinned_or_refused(&call).await.is_err() {
            return Ok(());
        }
        let (monitor, action) = (
            &self.session.monitor,
            call.action(&self.session.service.name)?,
        );
        let decision = match monitor.decide_unless_held(&action).await {
            Some(decision) => decision,
            None => monitor.authorize(&action, &call.particulars()?).await,
        };
        drop(action);
        self.conclude(call, decision).await;
        Ok(())
    }

    async fn conclude(&self, call: Call, decision: Decision) {
        if decision.verdict == Verdict::Permit {
            // The tool may have changed while the call was held.
            if let Ok(definition) = self.pinned_or_refused(&call).await {
                self.forward(call.message, definition).await;
            }
            return;
        }
        let denial = denial(&call.message, &decision.reason, decision.remediation);
        self.session.tell_client(denial).await;
    }

    /// The definition of the call's tool, if it has one. On an error the client has been told.
    async fn pinned_or_refused(&self, call: &Call) -> Result<Option<Arc<Value>>, ()> {
        let Some(tool) = &call.tool else {
            return Ok(None);
        };
        match self.definition(tool, &call.message).await {
            Ok(found) => Ok(Some(found)),
            Err(error) => {
                let fix = locked(&self.session.service.catalog).remedy();
                self.refuse(&call.message, tool, error, Some(fix)).await;
                Err(())
            }
        }
    }

    /// The tool as it is pinned. Asks the server, unless it has listed the tool since its last change.
    async fn definition(&self, tool: &str, call: &Message) -> Result<Arc<Value>> {
        if self.known(tool).is_none() {
            let listed = timeout(LIST_TIMEOUT, self.list_tools(call)).await;
            listed
                .ok()
                .flatten()
                .context("the server does not list its tools")?;
        }
        let definition = self.known(tool);
        definition.context("the tool is unknown, or is new or changed and has to be pinned")
    }

    async fn list_tools(&self, call: &Message) -> Option<()> {
        let mut params = Object::default();
        if call.version().is_some() {
            let mut meta: Object = call.params().get("_meta")?;
            meta.remove("progressToken");
            params.set("_meta", meta);
        }
        for _ in 0..MAX_PAGES {
            let (id, (answer, answered)) = (Id::random(), oneshot::channel());
            let request = Message::request(Some(&id), "tools/list", &params);
            self.is_open().ok()?;
            self.send(request, Some(Pending::Own(answer)), None).await;
            let page: Object = answered.await.ok()?.members.get("result")?;
            match page.get::<String>("nextCursor") {
                Some(cursor) => params.set("cursor", cursor),
                None => return Some(()),
            }
        }
        None
    }

    /// Fails after a secret was read, if this server can reach other hosts.
    fn is_open(&self) -> Result<()> {
        ensure!(
            !self.session.service.reaches_out || self.session.monitor.may_send(None),
            "a secret was read in this run, and this server reaches other hosts"
        );
        Ok(())
    }

    async fn forward(&self, message: Message, tool: Option<Arc<Value>>) {
        let method = message.method.as_deref().filter(|_| message.id.is_some());
        if let Err(error) = self.is_open() {
            if let Some(method) = method {
                self.refuse(&message, method, error, None).await;
            }
            return;
        }
        let result = |what: &str| Pending::Result {
            origin: format!("MCP server {}, {what}", self.session.service.name),
        };
        let pending = method.map(|method| match (method, &tool) {
            (_, Some(tool)) => result(&format!("tool {}", tool["name"])),
            ("tasks/result", _) => result("a task"),
            ("tasks/get", _) => Pending::TaskStatus,
            ("initialize" | "server/discover", _) => Pending::Instructions,
            ("tools/list", _) => Pending::Tools,
            _ => Pending::Pass,
        });
        self.send(message, pending, tool).await;
    }

    async fn send(&self, message: Message, pending: Option<Pending>, tool: Option<Arc<Value>>) {
        let slot = self.to_server.reserve().await;
        if let Some((id, pending)) = message.id.clone().zip(pending) {
            locked(&self.session.pending).insert(id, pending);
        }
        // If the server has ended, all that is pending is about to get an error.
        if let Ok(slot) = slot {
            slot.send(Outgoing { message, tool });
        }
    }

    async fn refuse(&self, request: &Message, what: &str, why: anyhow::Error, fix: Option<String>) {
        let reason = why.to_string();
        let denial = denial(request, &reason, fix.clone());
        self.session.monitor.report(Report::Refusal {
            resource: format!("{}/{what}", self.session.service.name),
            reason,
            remediation: fix,
        });
        self.session.tell_client(denial).await;
    }
}
