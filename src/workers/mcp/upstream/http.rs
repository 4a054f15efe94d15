//! HTTP requests to one address, over connections that are used again.

use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use url::{Position, Url};

use crate::workers::mcp::locked;
use crate::workers::monitor::{Monitor, Report};
use crate::workers::net::{Connection, Connector, Origin};

pub struct Client {
    connector: Connector,
    pinned: Option<IpAddr>,
    origin: Origin,
    path: Uri,
    headers: HeaderMap,
    connections: Mutex<Vec<Connection<Full<Bytes>>>>,
    sent: AtomicU64,
    received: AtomicU64,
}

/// Logs the bytes of the bodies when it is dropped.
pub struct Counted<'a>(&'a Client, &'a dyn Monitor);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Self(client, monitor) = self;
        monitor.report(Report::Connection {
            endpoint: client.origin.endpoint.clone(),
            inspected: true,
            sent: client.sent.swap(0, Relaxed),
            received: client.received.swap(0, Relaxed),
        });
    }
}

impl Client {
    /// Checks the address of a remote server.
    pub fn parse_url(url: &str) -> Result<Url> {
        let url = Url::parse(url).context("its `url` is not an address")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "its `url` must start with https:// or http://"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the credential in its `url` as an Authorization header instead"
        );
        Ok(url)
    }

    /// `pinned` is the address that the owner gave for the host, and `given` are their headers.
    pub fn new(
        connector: Connector,
        url: &Url,
        pinned: Option<IpAddr>,
        given: Vec<(String, String)>,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(
            HOST,
            url[Position::BeforeHost..Position::AfterPort].parse()?,
        );
        headers.insert(ACCEPT, "application/json, text/event-stream".parse()?);
        headers.insert(USER_AGENT, "blindado".parse()?);
        add(&mut headers, given)?;
        let origin = Origin::of_url(url)?;
        Ok(Self {
            connector,
            pinned,
            origin,
            path: url[Position::BeforePath..Position::AfterQuery].parse()?,
            headers,
            connections: Mutex::default(),
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
        })
    }

    pub fn counted_in<'a>(&'a self, monitor: &'a dyn Monitor) -> Counted<'a> {
        Counted(self, monitor)
    }

    pub(super) async fn send(
        &self,
        method: Method,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        let mut all = self.headers.clone();
        if method == Method::POST {
            all.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        add(&mut all, headers)?;
        let mut connection = self.connection().await?;
        self.sent.fetch_add(body.len() as u64, Relaxed);
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.path.clone();
        *request.headers_mut() = all;
        let response = connection.send(request).await?;
        locked(&self.connections).push(connection);
        Ok(response)
    }

    /// The next piece of a body; none at its end, or when it breaks.
    pub(super) async fn read(&self, body: &mut Incoming) -> Option<Bytes> {
        let piece = body.frame().await?.ok()?.into_data().unwrap_or_default();
        self.received.fetch_add(piece.len() as u64, Relaxed);
        Some(piece)
    }

    async fn connection(&self) -> Result<Connection<Full<Bytes>>> {
        let idle = {
            let mut connections = locked(&self.connections);
            connections.retain(|connection| !connection.is_closed());
            connections.extract_if(.., |open| open.is_idle()).next()
        };
        if let Some(idle) = idle {
            return Ok(idle);
        }
        let opened = self.connector.open(&self.origin, self.pinned).await;
        opened.with_context(|| format!("cannot reach {}", self.origin.endpoint))
    }
}

fn add(headers: &mut HeaderMap, more: Vec<(String, String)>) -> Result<()> {
    for (name, value) in more {
        let header = HeaderName::try_from(&name).ok().zip(value.parse().ok());
        let (name, value) = header.with_context(|| format!("the header `{name}` is not valid"))?;
        headers.insert(name, value);
    }
    Ok(())
}
