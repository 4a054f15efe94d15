//! An HTTP connection to a server, kept for the client's next request.

use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tokio::task::AbortHandle;

use crate::workers::egress::Proxy;
use crate::workers::egress::body::{self, Body};
use crate::workers::egress::refusal::Refusal;
use crate::workers::egress::relay::Room;
use crate::workers::net::{Connection, Origin};

pub struct Link {
    origin: Origin,
    connection: Connection<Body>,
    driver: AbortHandle,
}

impl Link {
    /// Sends a request over the link in `slot`, or over a new one if that is closed or leads to
    /// another origin.
    pub(in crate::workers::egress) async fn send(
        slot: &mut Option<Self>,
        proxy: &Proxy,
        origin: &Origin,
        head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let name = proxy.outside_name(origin);
        if let Some(link) = slot.as_mut().filter(|link| link.origin == *origin)
            && link.connection.becomes_idle().await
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
        let opening =
            Connection::over(stream, forwarding, proxy.outside_name(origin), room.bytes());
        let (connection, driver) = opening.await.map_err(Refusal::failure)?;
        let driver = tokio::spawn(async move {
            let _room = room;
            let _ = driver.await;
        });
        Ok(Self {
            origin: origin.clone(),
            connection,
            driver: driver.abort_handle(),
        })
    }

    /// Sends a request. Its target, Host header and framing are rebuilt from what was checked.
    async fn request(
        &mut self,
        name: &Origin,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let host = name.authority().try_into().map_err(Refusal::failure)?;
        head.headers.insert(HOST, host);
        frame(&mut head, &body);

        let response = self.connection.send(Request::from_parts(head, body)).await;
        response.map_err(Refusal::failure)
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
