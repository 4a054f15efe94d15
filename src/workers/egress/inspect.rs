//! Connections that are read: TLS ends here, under the run's CA, and each request is decided.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::Proxy;
use super::body::Body;
use super::exchange::Client;
use super::listen::PATIENCE;
use super::refusal::Refusal;
use super::relay::Room;
use super::tunnel::{TLS_HANDSHAKE, expect_name};
use crate::policy::Endpoint;
use crate::workers::net::{MAX_HEAD, Origin, Stream};

/// How long a connection may wait for the head of its next request. A response has no such limit.
const IDLE: Duration = Duration::from_secs(120);

pub async fn carry(
    client: &Arc<Client>,
    endpoint: &Endpoint,
    stream: impl Stream,
) -> Result<(), Refusal> {
    let suggest_tunnel = |refusal: Refusal| refusal.remedy(format!("--tunnel {endpoint}"));
    let mut stream = BufReader::with_capacity(512, stream);
    let tls = match timeout(PATIENCE, stream.fill_buf()).await {
        Ok(Ok([first, ..])) => *first == TLS_HANDSHAKE,
        // On ports 80 and 443, a silent client has only opened a connection in advance.
        Err(_) if ![80, 443].contains(&endpoint.port) => {
            let reason = "the client waits for the server to speak first, which HTTP never does";
            return Err(suggest_tunnel(Refusal::malformed(reason)));
        }
        _ => return Ok(()),
    };
    let origin = &Origin {
        endpoint: endpoint.clone(),
        tls,
    };
    let answer = |request| async move { Ok(client.exchange(origin, request).await) };
    if !tls {
        return serve_http(stream, answer).await.map_err(suggest_tunnel);
    }
    match timeout(PATIENCE, handshake(&client.proxy, endpoint, stream)).await {
        Ok(stream) => serve_http(stream?, answer).await.map_err(suggest_tunnel),
        Err(_) => Ok(()),
    }
}

async fn handshake<S: Stream>(
    proxy: &Proxy,
    endpoint: &Endpoint,
    stream: S,
) -> Result<TlsStream<S>, Refusal> {
    let failed = |error: std::io::Error| {
        let reason = format!("the client did not accept inspection: {error}");
        let refusal = Refusal::malformed(reason).remedy(format!("--tunnel {endpoint}"));
        // Clients also drop spare connections in mid-handshake; only a TLS error is a rejection.
        match error.downcast::<rustls::Error>() {
            Ok(_) => refusal,
            Err(_) => refusal.uncounted(),
        }
    };
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream);
    let start = start.await.map_err(failed)?;
    if let Some(name) = start.client_hello().server_name() {
        expect_name(name, endpoint)?;
    }
    let config = proxy.authority.server_for(&endpoint.host);
    let config = config.map_err(Refusal::failure)?;
    start.into_stream(config).await.map_err(failed)
}

/// Answers the requests on a connection until it ends. Anything but HTTP/1 is refused.
pub async fn serve_http<F>(
    stream: impl Stream,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<(), Refusal>
where
    F: Future<Output = Result<Response<Body>, Infallible>>,
{
    let room = Room::take();
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_header_size(MAX_HEAD)
        .max_buf_size(room.bytes())
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    match connection.with_upgrades().await {
        Err(error) if error.is_parse() => Err(Refusal::malformed(format!(
            "the client does not speak valid HTTP/1.1: {error}"
        ))),
        _ => Ok(()),
    }
}
