//! Putting a request to the gate, and to the owner if it is held.

use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;

use super::body::{self, Body};
use super::exchange::Client;
use super::intent::{self, Kind};
use super::refusal::Refusal;
use super::{forge, head, lfs, push};
use crate::policy::{Action, Intent, Remote, Verdict};
use crate::workers::monitor::Particulars;
use crate::workers::net::Origin;

/// How much of a held body the owner is shown.
const BYTES_SHOWN: usize = 2000;

/// Where a client's request goes.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub client: &'a Client,
    pub origin: &'a Origin,
    pub path: &'a str,
    /// If the request carries the owner's login of a forge, the repositories that it is lent for.
    pub lent: Option<&'a [Remote]>,
}

impl Target<'_> {
    fn action(self, method: &str, intent: Intent) -> Action {
        Action::Request {
            endpoint: self.origin.endpoint.clone(),
            method: method.to_owned(),
            path: self.path.to_owned(),
            intent,
        }
    }

    fn is_held(self, head: &Parts) -> bool {
        self.client
            .proxy
            .monitor
            .would_decide(&self.action(head.method.as_str(), Intent::Send))
            == Verdict::Hold
    }

    /// Asks the gate, and waits out a hold. Returns the body to send.
    pub async fn authorize(self, head: &mut Parts, body: Incoming) -> Result<Body, Refusal> {
        let (monitor, memory) = (&self.client.proxy.monitor, &self.client.proxy.memory);
        let decide = |action: &Action| Refusal::unless_permitted(monitor.decide(action));
        // The server may obey an override or ignore it, so both methods have to be permitted.
        match &intent::overrides(head)[..] {
            [] => {}
            [method] => decide(&self.action(method, Intent::Send))?,
            _ => {
                return Err(Refusal::malformed(
                    "the method is overridden more than once",
                ));
            }
        }
        let (intent, body) = match intent::classify(head, self.path, !body.is_end_stream()) {
            Kind::Push => return push::review(self, head, body).await,
            _ if forge::concerns(self, head) => {
                let bytes = memory
                    .decoded(&mut head.headers, body::streamed(body))
                    .await?;
                (forge::intent_of(self, head, &bytes)?, body::full(bytes))
            }
            Kind::Known(Intent::Send) if lfs::is_to_keep(self.path) && self.is_held(head) => {
                return Err(lfs::keep(self, body).await?);
            }
            Kind::Known(intent) => (intent, body::streamed(body)),
            Kind::ReadIf(reads) => {
                let bytes = memory
                    .decoded(&mut head.headers, body::streamed(body))
                    .await?;
                let intent = if reads(&bytes) {
                    Intent::Read
                } else {
                    Intent::Send
                };
                if let Some(answer) =
                    lfs::offer_to_keep(self, &bytes).filter(|_| self.is_held(head))
                {
                    return Err(answer);
                }
                (intent, body::full(bytes))
            }
        };
        let action = self.action(head.method.as_str(), intent);
        // Claude Code asks `gh` about the branch as it starts, which is worth no question.
        if self.lent.is_some()
            && monitor.is_before_first_tool()
            && monitor.preview(&action) == Verdict::Deny
        {
            return Err(Refusal::forbidden(
                "the owner is asked for their login once a tool needs it",
            )
            .uncounted());
        }
        if let Some(decision) = monitor.decide_unless_held(&action).await {
            return Refusal::unless_permitted(decision).map(|()| body);
        }
        let bytes = memory.collect(body).await?;
        let particulars = particulars(head, &bytes);
        let decision = monitor.authorize(&action, &particulars).await;
        Refusal::unless_permitted(decision).map(|()| body::full(bytes))
    }
}

/// What the owner is shown of a held request. The digest covers its query, headers and body.
fn particulars(head: &Parts, body: &Bytes) -> Particulars {
    let mut digest = blake3::Hasher::new();
    digest.update(format!("{}\n", head.uri).as_bytes());
    for (name, value) in &head.headers {
        digest.update(&[name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat());
    }
    digest.update(b"\n").update(body);

    let mut lines = Vec::from_iter(head.uri.query().map(|query| format!("query: {query}")));
    if head::is_websocket(&head.headers) {
        lines.push("opens a WebSocket: what it then sends is not asked about".into());
    }
    let words = forge::describe(head.method.as_str(), head.uri.path(), body);
    if let Some(words) = words.filter(|_| !head.headers.contains_key(CONTENT_ENCODING)) {
        lines.extend(words);
    } else if !body.is_empty() {
        let kind = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or("no stated type");
        lines.push(format!("body: {} bytes of {kind:.100}", body.len()));
        let start = String::from_utf8_lossy(&body[..body.len().min(BYTES_SHOWN)]);
        // The warning comes first, since a prompt cuts what does not fit on the screen.
        lines.push(match body.len().saturating_sub(BYTES_SHOWN) {
            _ if head.headers.contains_key(CONTENT_ENCODING) => {
                "NOT SHOWN: it is compressed".into()
            }
            0 => format!("it reads: {start}"),
            more => format!("NOT SHOWN: its last {more} bytes. It starts: {start}"),
        });
    }
    Particulars {
        lines,
        payload_digest: digest.finalize().to_hex().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::head::tests::head;
    use super::*;

    #[test]
    fn the_owner_is_told_what_of_a_body_is_not_shown() {
        let shown = |headers, body: String| {
            let mut lines = particulars(&head("POST", "/", headers), &body.into()).lines;
            lines.pop().unwrap()
        };
        let padded = |spaces| format!("harmless{}delete", " ".repeat(spaces));
        assert!(shown(&[], padded(1000)).ends_with("delete"));
        assert!(shown(&[], padded(1992)).starts_with("NOT SHOWN: its last 6 bytes"));
        assert!(shown(&[("content-encoding", "br")], padded(1)).starts_with("NOT SHOWN"));
    }
}
