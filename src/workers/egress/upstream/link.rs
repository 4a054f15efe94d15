//! An HTTP connection to a server, kept for the client's next request.

use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::AbortHandle;

use super::Forwarding;
use crate::workers::egress::body::{self, Body};
use crate::workers::egress::head::MAX_HEAD;
use crate::workers::egress::refusal::Refusal;
use crate::workers::egress::relay::Room;
use crate::workers::egress::{Origin, Proxy};
use crate::workers::net::company::WANTS_PASSWORD;

pub struct Link {
    origin: Origin,
    sender: SendRequest<Body>,
    forwarding: Option<Forwarding>,
    driver: AbortHandle,
}

impl Link {
    /// Sends a request over the link in `slot`, or over a new one if that does not serve.
    pub async fn send(
        slot: &mut Option<Self>,
        proxy: &Proxy,
        origin: &Origin,
        head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let name = proxy.outside_name(origin);
        if let Some(link) = slot.as_mut().filter(|link| link.origin == *origin)
            && link.sender.ready().await.is_ok()
        {
            if !(head.method.is_safe() && body.is_end_stream()) {
                return link.request(&name, head, body).await;
            }
            // A server may close an idle connection just as it is used; a read can be tried again.
            if let Ok(response) = link.request(&name, head.clone(), body::full("")).await {
                return Ok(response);
            }
        }
        *slot = None;
        let link = slot.insert(Self::open(proxy, origin).await?);
        link.request(&name, head, body).await
    }

    async fn open(proxy: &Proxy, origin: &Origin) -> Result<Self, Refusal> {
        let (stream, forwarding) = proxy.dial_http(origin).await?;
        let room = Room::take();
        let handshake = Builder::new()
            .preserve_header_case(true)
            .max_header_size(MAX_HEAD)
            .max_buf_size(room.bytes())
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(Refusal::failure)?;
        let (gate, endpoint) = (proxy.gate.clone(), origin.endpoint.clone());
        let driver = tokio::spawn(async move {
            let _room = room;
            tokio::select! {
                _ = connection.with_upgrades() => {}
                () = gate.closed(&endpoint) => {}
            }
        });
        Ok(Self {
            origin: origin.clone(),
            sender,
            forwarding,
            driver: driver.abort_handle(),
        })
    }

    /// The target, the Host header and the framing are written afresh, from what was checked.
    async fn request(
        &mut self,
        name: &Origin,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let mut target = head.uri.path().to_owned();
        target.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
        if let Some(Forwarding(password)) = &self.forwarding {
            target = format!("{name}{target}");
            head.headers
                .extend(password.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        }
        head.uri = target.try_into().map_err(Refusal::failure)?;
        let host = name.authority().try_into().map_err(Refusal::failure)?;
        head.headers.insert(HOST, host);
        frame(&mut head, &body);

        let response = self
            .sender
            .send_request(Request::from_parts(head, body))
            .await;
        let response = response.map_err(|error| Refusal::failure(anyhow::Error::from(error)))?;
        if self.forwarding.is_some()
            && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        {
            return Err(Refusal::failure(WANTS_PASSWORD));
        }
        Ok(response)
    }
}

fn frame(head: &mut Parts, body: &Body) {
    let headers = &mut head.headers;
    let chunked = headers.remove(TRANSFER_ENCODING).is_some();
    let framed = headers.remove(CONTENT_LENGTH).is_some() || chunked;
    match body.size_hint().exact() {
        Some(0) if !framed => None,
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
