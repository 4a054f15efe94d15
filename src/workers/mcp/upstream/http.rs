//! HTTP requests to one address, over connections that are used again.

use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue, LOCATION, USER_AGENT,
};
use hyper::{HeaderMap, Method, Request, Response};
use url::{Position, Url};

use crate::workers::mcp::worker::Step;
use crate::workers::mcp::{Redactor, locked};
use crate::workers::monitor::{Call, Monitor};
use crate::workers::net::{Connection, Origin, Roots};

const MAX_REDIRECTS: usize = 5;

/// A remote server, as its worker is told of it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Remote {
    #[serde(with = "crate::base::as_text")]
    pub url: Url,
    /// The owner's own.
    headers: Vec<(String, String)>,
    roots: Roots,
}

pub struct Client {
    pub(super) monitor: Monitor,
    roots: Roots,
    origin: Origin,
    /// Where the server is now, which a redirect may have changed.
    url: Mutex<Url>,
    headers: HeaderMap,
    connections: Mutex<Vec<Connection<Full<Bytes>>>>,
}

impl Remote {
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

    pub fn new(url: Url, headers: Vec<(String, String)>, roots: &Roots) -> Result<Self> {
        add(&mut HeaderMap::new(), headers.clone())?;
        Ok(Self {
            url,
            headers,
            roots: roots.whole()?,
        })
    }
}

impl Client {
    pub fn new(
        Remote {
            url,
            headers: given,
            roots,
        }: Remote,
        monitor: Monitor,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(
            HOST,
            url[Position::BeforeHost..Position::AfterPort].parse()?,
        );
        headers.insert(ACCEPT, "application/json, text/event-stream".parse()?);
        headers.insert(USER_AGENT, "blindado".parse()?);
        add(&mut headers, given)?;
        Ok(Self {
            monitor,
            roots,
            origin: Origin::of_url(&url)?,
            url: url.into(),
            headers,
            connections: Mutex::default(),
        })
    }

    fn count(&self, sent: usize, received: usize) {
        self.monitor
            .0
            .tell(&Call::Own(Step::Count(sent as u64, received as u64)));
    }

    /// Sends a request with the owner's credential. Follows the redirects that keep its method and
    /// stay on the server, and renews a token that the server rejects.
    pub(super) async fn send(
        &self,
        method: Method,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
        redactor: &Redactor,
    ) -> Result<Response<Incoming>> {
        let mut all = self.headers.clone();
        if method == Method::POST {
            all.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        add(&mut all, headers)?;
        let (body, mut url, mut rejected) = (Bytes::from(body), locked(&self.url).clone(), None);
        for _ in 0..=MAX_REDIRECTS {
            let token: Option<String> = match self.headers.contains_key(AUTHORIZATION) {
                true => None,
                false => {
                    self.monitor
                        .0
                        .wait(Call::Own(Step::Token(rejected.clone())))
                        .await?
                        .value
                }
            };
            if let Some(token) = &token {
                redactor.remember(token);
                all.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
            }
            let mut request = Request::new(Full::from(body.clone()));
            *request.method_mut() = method.clone();
            *request.uri_mut() = url[Position::BeforePath..Position::AfterQuery].parse()?;
            *request.headers_mut() = all.clone();
            let mut connection = self.connection().await?;
            self.count(body.len(), 0);
            let response = connection.send(request).await?;
            locked(&self.connections).push(connection);
            match (response.status().as_u16(), response.headers().get(LOCATION)) {
                (401, _) if token.is_some() && rejected.is_none() => rejected = token,
                (status @ (307 | 308), Some(location)) => {
                    url = redirected(&url, location.to_str()?)?;
                    if status == 308 {
                        *locked(&self.url) = url.clone();
                    }
                }
                _ => return Ok(response),
            }
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    /// The next piece of a body; none at its end, or when it breaks.
    pub(super) async fn read(&self, body: &mut Incoming) -> Option<Bytes> {
        let piece = body.frame().await?.ok()?.into_data().unwrap_or_default();
        self.count(0, piece.len());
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
        let opened = async {
            let connected = self
                .monitor
                .dial(&self.origin.endpoint, !self.origin.tls)
                .await?;
            Connection::start(
                connected.stream,
                connected.forwarding,
                &self.origin,
                &self.roots,
            )
            .await
        };
        opened
            .await
            .with_context(|| format!("cannot reach {}", self.origin.endpoint))
    }
}

fn redirected(from: &Url, location: &str) -> Result<Url> {
    let mut to = from.join(location)?;
    // A server behind a front server that ends TLS often names itself with plain HTTP.
    if to.scheme() == "http" && to.port().is_none() && from.scheme() == "https" {
        let _ = to.set_scheme("https");
    }
    ensure!(
        to.origin() == from.origin(),
        "it redirects to {}, which would get its credential; if that is right, give that address",
        to.origin().ascii_serialization()
    );
    Ok(to)
}

fn add(headers: &mut HeaderMap, more: Vec<(String, String)>) -> Result<()> {
    for (name, value) in more {
        let header = HeaderName::try_from(&name).ok().zip(value.parse().ok());
        let (name, value) = header.with_context(|| format!("the header `{name}` is not valid"))?;
        headers.insert(name, value);
    }
    Ok(())
}
