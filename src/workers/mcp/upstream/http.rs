//! HTTP requests to one address, over connections that are used again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use url::{Position, Url};

use crate::base::dirs::Dirs;
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::policy::{Flags, Policy};
use crate::workers::egress::{Connector, Origin};
use crate::workers::mcp::locked;

pub struct Client {
    connector: Connector,
    /// Knows the address that the host's name is pinned to.
    policy: Policy,
    origin: Origin,
    path: Uri,
    headers: HeaderMap,
    connections: Mutex<Vec<SendRequest<Full<Bytes>>>>,
    sent: AtomicU64,
    received: AtomicU64,
}

/// Logs the bytes of the bodies when it is dropped.
pub struct Counted<'a>(&'a Client, &'a Arc<Gate>);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Self(client, gate) = self;
        gate.record(Event::Connection {
            endpoint: client.origin.endpoint.clone(),
            inspected: true,
            sent: client.sent.swap(0, Relaxed),
            received: client.received.swap(0, Relaxed),
        });
    }
}

impl Client {
    pub fn new(
        dirs: &Dirs,
        policy: &Policy,
        url: &str,
        resolve: &[String],
        given: Vec<(String, String)>,
    ) -> Result<Self> {
        let url = Url::parse(url).context("its `url` is not an address")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "its `url` must start with https:// or http://"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the credential in its `url` as an Authorization header instead"
        );
        let mut headers = HeaderMap::new();
        headers.insert(
            HOST,
            url[Position::BeforeHost..Position::AfterPort].parse()?,
        );
        headers.insert(ACCEPT, "application/json, text/event-stream".parse()?);
        headers.insert(USER_AGENT, "blindado".parse()?);
        add(&mut headers, given)?;
        let origin = Origin::of_url(&url)?;
        let flags = Flags {
            allow_host: vec![origin.endpoint.to_string()],
            resolve: resolve.to_vec(),
            ..Flags::default()
        };
        Ok(Self {
            connector: Connector::new(dirs, policy)?,
            policy: match resolve {
                [] => policy.clone(),
                _ => Policy::of_server(dirs, &flags, policy.subject.clone())?,
            },
            origin,
            path: url[Position::BeforePath..Position::AfterQuery].parse()?,
            headers,
            connections: Mutex::default(),
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
        })
    }

    pub fn counted_in<'a>(&'a self, gate: &'a Arc<Gate>) -> Counted<'a> {
        Counted(self, gate)
    }

    pub async fn send(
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
        let response = connection.send_request(request).await?;
        locked(&self.connections).push(connection);
        Ok(response)
    }

    /// The next piece of a body; none at its end, or when it breaks.
    pub async fn read(&self, body: &mut Incoming) -> Option<Bytes> {
        let piece = body.frame().await?.ok()?.into_data().unwrap_or_default();
        self.received.fetch_add(piece.len() as u64, Relaxed);
        Some(piece)
    }

    async fn connection(&self) -> Result<SendRequest<Full<Bytes>>> {
        let idle = {
            let mut connections = locked(&self.connections);
            connections.retain(|connection| !connection.is_closed());
            connections.extract_if(.., |open| open.is_ready()).next()
        };
        if let Some(idle) = idle {
            return Ok(idle);
        }
        let stream = self.connector.open(&self.policy, &self.origin).await;
        let stream = stream.with_context(|| format!("cannot reach {}", self.origin.endpoint))?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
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
