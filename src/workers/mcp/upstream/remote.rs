//! A server behind Streamable HTTP, in its revisions with sessions and without.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Response, StatusCode};
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::http::Client;
use super::sse::Events;
use super::{Arrivals, Channels, GRACE, Outgoing, headers};
use crate::base::text::shell_word;
use crate::workers::mcp::json::Object;
use crate::workers::mcp::message::{Buffer, Frame, INTERNAL_ERROR, Id, Message};
use crate::workers::mcp::{Redactor, locked};
use crate::workers::monitor::Report;

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
/// The timeout for the messages that block all later ones: the handshake, a notification or a
/// response.
const IN_LINE_TIMEOUT: Duration = Duration::from_secs(60);

struct Conversation {
    client: Arc<Client>,
    arrivals: Arrivals,
    /// The headers that the handshake settled.
    settled: Mutex<Vec<(String, String)>>,
    /// The client's `initialize`, with which a session that has expired is begun again.
    handshake: tokio::sync::Mutex<Option<Vec<u8>>>,
    renewed: Notify,
    name: String,
}

pub async fn run(
    client: Arc<Client>,
    channels: Channels,
    redactor: Arc<Redactor>,
    name: String,
) -> Result<()> {
    let (outgoing, arrivals) = channels.split(redactor);
    let conversation = Arc::new(Conversation {
        client,
        arrivals,
        settled: Mutex::default(),
        handshake: Default::default(),
        renewed: Notify::new(),
        name,
    });
    conversation.send_all(outgoing).await;
    if conversation.session().is_some() {
        let goodbye = conversation.send(Method::DELETE, Vec::new(), Vec::new());
        let _ = timeout(GRACE, goodbye).await;
    }
    Ok(())
}

impl Conversation {
    async fn send_all(self: &Arc<Self>, mut outgoing: mpsc::Receiver<Outgoing>) {
        let (mut requests, mut listener) = (JoinSet::new(), JoinSet::new());
        let mut by_id = HashMap::<Id, AbortHandle>::new();
        while let Some(next) = outgoing.recv().await {
            while requests.try_join_next().is_some() {}
            by_id.retain(|_, task| !task.is_finished());
            let (message, this) = (&next.message, self.clone());
            if let Some(task) = message.cancels().and_then(|id| by_id.remove(&id)) {
                task.abort();
            }
            let request = message.id.clone().filter(|_| message.method.is_some());
            match request {
                Some(id) if message.is("initialize") => {
                    locked(&self.settled).clear();
                    *self.handshake.lock().await = Some(message.to_line());
                    if timeout(IN_LINE_TIMEOUT, self.ask(&id, &next))
                        .await
                        .is_err()
                    {
                        self.fail(&id, "the server does not answer").await;
                    }
                }
                Some(id) => {
                    let key = id.clone();
                    let task = requests.spawn(async move { this.ask(&id, &next).await });
                    by_id.insert(key, task);
                }
                // Without a handshake, closing the stream is the cancellation.
                None if message.cancels().is_some() && locked(&self.settled).is_empty() => {}
                None => {
                    let _ = timeout(IN_LINE_TIMEOUT, self.post(&next)).await;
                    if message.is("notifications/initialized") {
                        listener.shutdown().await;
                        listener.spawn(async move {
                            loop {
                                let listening = async { this.listen().await; std::future::pending().await };
                                tokio::select! { () = listening => {}, () = this.renewed.notified() => {} }
                            }
                        });
                    }
                }
            }
        }
        let _ = timeout(GRACE, requests.join_all()).await;
    }

    fn session(&self) -> Option<String> {
        let settled = locked(&self.settled);
        let (_, id) = settled.iter().find(|(name, _)| name == SESSION)?;
        Some(id.clone())
    }

    /// Begins a new session in the place of `expired`, as a client must after a 404.
    async fn renew(&self, expired: &str) -> Result<()> {
        let handshake = self.handshake.lock().await;
        if self.session().as_deref() != Some(expired) {
            return Ok(());
        }
        let (initialize, redactor) = (
            handshake.clone().unwrap_or_default(),
            &self.arrivals.redactor,
        );
        let response = self
            .client
            .send(Method::POST, Vec::new(), initialize, redactor)
            .await?;
        let status = response.status();
        ensure!(
            status.is_success(),
            "it ended the session, and answers HTTP {status} to a new one"
        );
        let id = response
            .headers()
            .get(SESSION)
            .map(|id| id.to_str().map(str::to_owned));
        let id = id.transpose()?;
        let mut body = response.into_body();
        let _ = timeout(GRACE, async {
            while self.client.read(&mut body).await.is_some() {}
        })
        .await;
        {
            let mut settled = locked(&self.settled);
            settled.retain(|(name, _)| name != SESSION);
            settled.extend(id.map(|id| (SESSION.into(), id)));
        }
        let notice = |method| Message::request(None, method, Object::default());
        self.post(&notice("notifications/initialized").into())
            .await?;
        self.renewed.notify_one();
        // The server may be another one now, so its tools are listed and checked against their pins.
        self.arrivals
            .send(Ok(notice("notifications/tools/list_changed")))
            .await;
        Ok(())
    }

    async fn send(
        &self,
        method: Method,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        let headers = [locked(&self.settled).clone(), headers].concat();
        self.client
            .send(method, headers, body, &self.arrivals.redactor)
            .await
    }

    async fn post(&self, outgoing: &Outgoing) -> Result<Response<Incoming>> {
        let (headers, body) = (headers::mirrored(outgoing), outgoing.message.to_line());
        self.send(Method::POST, headers, body).await
    }

    /// Sends a request. If the exchange fails, the client gets an error as its response.
    async fn ask(&self, id: &Id, request: &Outgoing) {
        if let Err(error) = self.exchange(request).await {
            self.fail(id, &format!("{error:#}")).await;
        }
    }

    async fn fail(&self, id: &Id, reason: &str) {
        let reason = self.arrivals.redactor.hide(reason.into());
        let reason = &String::from_utf8_lossy(&reason);
        self.client.monitor.report(Report::Refusal {
            resource: format!("a request to the MCP server {}", self.name),
            reason: reason.replace(
                "mcp login",
                &format!("mcp login {}", shell_word(&self.name)),
            ),
            remediation: None,
        });
        let error = Message::error(Some(id), INTERNAL_ERROR, reason);
        self.arrivals.send(Ok(error)).await;
    }

    async fn exchange(&self, request: &Outgoing) -> Result<()> {
        let session = self.session();
        let mut response = self.post(request).await?;
        if let Some(expired) = session.filter(|_| response.status() == StatusCode::NOT_FOUND) {
            self.renew(&expired).await?;
            response = self.post(request).await?;
        }
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            bail!(
                "it answered HTTP {status}; it needs a credential in `headers`, or `blindado mcp login`"
            );
        }
        if let Some(session) = response.headers().get(SESSION)
            && request.message.is("initialize")
        {
            locked(&self.settled).push((SESSION.into(), session.to_str()?.into()));
        }
        if !is_stream(&response) {
            if self.read_whole(response, request).await? {
                return Ok(());
            }
            let hint = match status.as_u16() {
                403 => {
                    "; its credential lacks a right, which `blindado mcp login --scope` can ask for"
                }
                _ if status.is_redirection() => "; give the address that it redirects to",
                _ => "",
            };
            bail!("the server answered HTTP {status} without a response{hint}");
        }
        let mut events = Events::default();
        while !self.read_stream(response, &mut events, Some(request)).await {
            let broken = "the server's stream ended before its response";
            events.last_id.as_ref().context(broken)?;
            response = self.resume(&mut events).await.context(broken)?;
        }
        Ok(())
    }

    /// Whether the body was the response to `request`.
    async fn read_whole(&self, response: Response<Incoming>, request: &Outgoing) -> Result<bool> {
        let (mut body, mut whole) = (response.into_body(), Buffer::default());
        while let Some(piece) = self.client.read(&mut body).await {
            whole.push(&piece);
        }
        Ok(match whole.take() {
            Some(bytes) => {
                self.deliver(self.arrivals.parse(bytes), Some(request))
                    .await
            }
            None => false,
        })
    }

    /// Whether the stream brought the response to `request`.
    async fn read_stream(
        &self,
        response: Response<Incoming>,
        events: &mut Events,
        request: Option<&Outgoing>,
    ) -> bool {
        let mut body = response.into_body();
        while let Some(piece) = self.client.read(&mut body).await {
            for data in events.feed(&piece) {
                if self.deliver(self.arrivals.parse(data), request).await {
                    // Reading to the end lets the connection be used again.
                    tokio::spawn(timeout(GRACE, async move { body.frame().await }));
                    return true;
                }
            }
        }
        false
    }

    /// Passes a message on, and says whether it is the response to `request`.
    async fn deliver(&self, frame: Frame, request: Option<&Outgoing>) -> bool {
        let responds_to = match &frame {
            Ok(message) => message.method.is_none().then_some(&message.id),
            Err(invalid) => invalid.is_response.then_some(&invalid.id),
        };
        let request = request.filter(|request| responds_to == Some(&request.message.id));
        if let (Ok(response), Some(request)) = (&frame, request)
            && request.message.is("initialize")
            && let Some(result) = response.members.get::<Object>("result")
            && let Some(version) = result.get("protocolVersion")
        {
            locked(&self.settled).push((VERSION.into(), version));
        }
        // An error without an id is dropped, because the client could not match it. `ask` sends one
        // with the request's id.
        if responds_to != Some(&None) {
            self.arrivals.send(frame).await;
        }
        request.is_some()
    }

    /// Reads the stream of the server's own requests and notifications. A server need not offer
    /// one.
    async fn listen(&self) {
        let mut events = Events::default();
        let mut next = self.open_stream(&events).await;
        while let Some(stream) = next {
            self.read_stream(stream, &mut events, None).await;
            next = self.resume(&mut events).await;
        }
    }

    async fn resume(&self, events: &mut Events) -> Option<Response<Incoming>> {
        events.restart();
        let wait = events.retry.unwrap_or(Duration::from_secs(1));
        sleep(wait.max(Duration::from_millis(100))).await;
        self.open_stream(events).await
    }

    async fn open_stream(&self, events: &Events) -> Option<Response<Incoming>> {
        let last = events.last_id.iter();
        let headers = last.map(|id| ("last-event-id".into(), id.clone()));
        let response = self.send(Method::GET, headers.collect(), Vec::new()).await;
        response.ok().filter(is_stream)
    }
}

fn is_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(hyper::header::CONTENT_TYPE);
    let kind = kind.map(|kind| kind.as_bytes().to_ascii_lowercase());
    response.status().is_success() && kind.is_some_and(|k| k.starts_with(b"text/event-stream"))
}
