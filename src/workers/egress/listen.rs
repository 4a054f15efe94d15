//! Accepts the cage's connections on the proxy port, the transparent port and the DNS port.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::body::{self, Body};
use super::exchange::Client;
use super::refusal::Refusal;
use super::upstream::Upstream;
use super::{Listeners, Proxy, dns, inspect, tunnel};
use crate::policy::{Action, Endpoint, Route};
use crate::workers::monitor::Particulars;
use crate::workers::net::{Origin, Stream};

/// How long a client may take over a handshake or its first bytes.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Port {
    Proxy,
    Transparent,
    Dns,
}

pub async fn serve(proxy: Arc<Proxy>, listeners: Listeners) -> Result<()> {
    let adopt = |listener: std::net::TcpListener| {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    listeners.dns.set_nonblocking(true)?;
    let permits = Arc::new(Semaphore::new(proxy.setup.most_connections));
    tokio::join!(
        accept(&proxy, &permits, Port::Proxy, adopt(listeners.proxy)?),
        accept(
            &proxy,
            &permits,
            Port::Transparent,
            adopt(listeners.transparent)?
        ),
        accept(&proxy, &permits, Port::Dns, adopt(listeners.dns_tcp)?),
        dns::serve_udp(&proxy, UdpSocket::from_std(listeners.dns)?),
    );
    Ok(())
}

async fn accept(proxy: &Arc<Proxy>, permits: &Arc<Semaphore>, port: Port, listener: TcpListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // accept(2) fails while descriptors or memory are short, so try again later.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        match permits.clone().try_acquire_owned() {
            Ok(permit) => drop(tokio::spawn(enter(proxy.clone(), port, stream, permit))),
            Err(_) => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many are open at once")
                .log(&proxy.monitor, "a new connection"),
        }
    }
}

async fn enter(
    proxy: Arc<Proxy>,
    port: Port,
    stream: TcpStream,
    permit: OwnedSemaphorePermit,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let client = Client::new(proxy, permit);
    match port {
        Port::Dns => dns::serve_tcp(&client.proxy, stream).await?,
        Port::Transparent => transparent(client, stream).await?,
        Port::Proxy => {
            let answer = |request| proxied(client.clone(), request);
            if let Err(refusal) = inspect::serve_http(stream, answer).await {
                refusal.log(&client.proxy.monitor, "a request to the proxy");
            }
        }
    }
    Ok(())
}

async fn transparent(client: Arc<Client>, stream: TcpStream) -> io::Result<()> {
    let (proxy, dialled) = (&client.proxy, stream.local_addr()?);
    let host = match dialled.ip().to_canonical() {
        std::net::IpAddr::V4(address) => proxy.privileged.host_at(address),
        std::net::IpAddr::V6(_) => None,
    };
    let Some(host) = host else {
        Refusal::forbidden("no allowed name has this address").log(&proxy.monitor, dialled);
        return Ok(());
    };
    let endpoint = Endpoint {
        host,
        port: dialled.port(),
    };
    match admit(proxy, &endpoint).await {
        Ok(tunnel) => carry(client, endpoint, stream, tunnel).await,
        Err(refusal) => refusal.log(&proxy.monitor, &endpoint),
    }
    Ok(())
}

async fn proxied(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let uri = request.uri();
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let origin = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, None) => authority.parse().ok(),
        (&Method::CONNECT, Some(_)) | (_, None) => None,
        (_, Some(scheme)) => format!("{scheme}://{authority}").parse::<Origin>().ok(),
    };
    Ok(match origin {
        Some(origin) if request.method() == Method::CONNECT => {
            connect(client, origin.endpoint, request).await
        }
        Some(origin) => client.exchange(&origin, request).await,
        None => Refusal::malformed("it names no valid host and port")
            .answer(&client.proxy.monitor, "a request to the proxy"),
    })
}

async fn connect(
    client: Arc<Client>,
    endpoint: Endpoint,
    request: Request<Incoming>,
) -> Response<Body> {
    client.hang_up().await;
    let tunnel = match admit(&client.proxy, &endpoint).await {
        Ok(tunnel) => tunnel,
        Err(refusal) => return refusal.answer(&client.proxy.monitor, &endpoint),
    };
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            carry(client, endpoint, TokioIo::new(stream), tunnel).await;
        }
    });
    Response::new(body::full(""))
}

/// Decides a connection. A tunnel is dialled at once, since its server may speak first; otherwise
/// nothing leaves until a request has been permitted.
async fn admit(proxy: &Proxy, endpoint: &Endpoint) -> Result<Option<Upstream>, Refusal> {
    let (monitor, action) = (&proxy.monitor, Action::Connect(endpoint.clone()));
    let (route, is_refused) = monitor.admission(endpoint);
    let tunnel = route == Route::Tunnel;
    // Only its requests tell the agent's own errands from its model's wishes.
    let may_be_unneeded = proxy
        .setup
        .unneeded
        .iter()
        .any(|host| host.endpoint == *endpoint);
    if tunnel || !may_be_unneeded && is_refused {
        let particulars = Particulars::default();
        Refusal::unless_permitted(monitor.authorize(&action, &particulars).await)?;
    }
    if tunnel {
        proxy.dial_tunnel(endpoint).await.map(Some)
    } else {
        Ok(None)
    }
}

async fn carry(
    client: Arc<Client>,
    endpoint: Endpoint,
    stream: impl Stream,
    tunnel: Option<Upstream>,
) {
    let outcome = match tunnel {
        Some(upstream) => tunnel::carry(&endpoint, stream, upstream).await,
        None => inspect::carry(&client, &endpoint, stream).await,
    };
    if let Err(refusal) = outcome {
        refusal.log(&client.proxy.monitor, &endpoint);
    }
}
