//! The HTTP/1.1 client.

use std::error::Error;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::company::WANTS_PASSWORD;
use super::{MAX_HEAD, Origin, Roots, Stream};

/// Says that a stream leads to a company proxy, which forwards each plain HTTP request. Holds the
/// user and password for the proxy, as Basic authentication encodes them.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Forwarding(pub(super) Option<String>);

/// One connection to an origin. It follows no redirects, and never sends a request twice.
pub struct Connection<B> {
    origin: Origin,
    sender: SendRequest<B>,
    forwarding: Option<Forwarding>,
}

impl Connection<Full<Bytes>> {
    /// Starts TLS if the origin has it, and then HTTP, for requests that blindado makes up itself.
    pub async fn start(
        mut stream: Box<dyn Stream>,
        forwarding: Option<Forwarding>,
        origin: &Origin,
        roots: &Roots,
    ) -> Result<Self> {
        if origin.tls {
            stream = super::secure(roots, &origin.endpoint.host, stream).await?;
        }
        let (connection, driver) =
            Self::over(stream, forwarding, origin.clone(), 256 << 10).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

impl<B> Connection<B>
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    /// Starts HTTP on an open stream. The caller has to run the returned future, which does the
    /// reading and writing. `buffer_size` also limits the head of a response.
    pub async fn over(
        stream: Box<dyn Stream>,
        forwarding: Option<Forwarding>,
        origin: Origin,
        buffer_size: usize,
    ) -> Result<(Self, impl Future<Output = hyper::Result<()>> + Send)> {
        let handshake = Builder::new()
            .preserve_header_case(true)
            .max_header_size(MAX_HEAD)
            .max_buf_size(buffer_size)
            .handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await?;
        Ok((
            Self {
                origin,
                sender,
                forwarding,
            },
            driver.with_upgrades(),
        ))
    }

    /// Sends a request, of whose target only the path and the query count. Adds a Host header if
    /// the request has none.
    pub async fn send(&mut self, mut request: Request<B>) -> Result<Response<Incoming>> {
        let mut target = request.uri().path().to_owned();
        target.extend(
            request
                .uri()
                .query()
                .into_iter()
                .flat_map(|query| ["?", query]),
        );
        let headers = request.headers_mut();
        if !headers.contains_key(HOST) {
            headers.insert(HOST, self.origin.authority().try_into()?);
        }
        if let Some(Forwarding(password)) = &self.forwarding {
            target = format!("{}{target}", self.origin);
            let value = password
                .as_ref()
                .map(|login| HeaderValue::try_from(format!("Basic {login}")));
            headers.extend(value.transpose()?.map(|value| (PROXY_AUTHORIZATION, value)));
        }
        *request.uri_mut() = target.try_into()?;
        let response = self.sender.send_request(request).await?;
        let wants_password = response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        ensure!(
            !(wants_password && self.forwarding.is_some()),
            WANTS_PASSWORD
        );
        Ok(response)
    }

    /// Waits until the previous exchange has ended, and says whether another one can follow.
    pub async fn becomes_idle(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub fn is_idle(&self) -> bool {
        self.sender.is_ready()
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}
