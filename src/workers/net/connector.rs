//! Opening a connection from the host: resolve once, check the address, dial that address.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::company::{CompanyProxy, Settings};
use super::{Connection, Forwarding, Origin, Roots, Stream, address};
use crate::policy::{Endpoint, Host};

/// How long each step of opening a connection may take.
const STEP: Duration = Duration::from_secs(30);
/// The head start of one address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// Each look-up takes a thread.
const MAX_LOOKUPS: usize = 32;

/// Which addresses a host name may resolve to.
#[derive(Clone, Copy)]
pub enum Reach {
    Public,
    /// The owner typed the address, so it may be a private one.
    Anywhere,
    Pinned(IpAddr),
    /// The host's loopback, which no company proxy can reach.
    HostItself(IpAddr),
}

#[derive(Debug)]
pub enum ConnectError {
    /// The name had to lead to a public address, and has none.
    NotPublic {
        host: Host,
        address: IpAddr,
        kind: String,
    },
    Failed(anyhow::Error),
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotPublic { address, kind, .. } => write!(f, "its address, {address}, is {kind}"),
            Self::Failed(error) => write!(f, "{error:#}"),
        }
    }
}

impl std::error::Error for ConnectError {}

/// What a worker is told of a connection that it asked for.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Dialled {
    Open(Option<Forwarding>),
    NotPublic(IpAddr, String),
}

pub struct Connector {
    company: Settings,
    roots: Roots,
    lookups: Semaphore,
    /// Takes the place of every look-up. See [`super::Resolved`].
    first_hop: Option<Vec<IpAddr>>,
}

impl Connector {
    /// Reads the company proxy from this process's environment.
    pub fn new(roots: Roots) -> Self {
        Self {
            company: Settings::from_env(),
            roots,
            lookups: Semaphore::new(MAX_LOOKUPS),
            first_hop: None,
        }
    }

    /// Opens an HTTP connection to an origin that the owner named, which may be a private one.
    /// `pinned` is its address from `--resolve`. Nothing is decided or logged.
    pub async fn open(
        &self,
        origin: &Origin,
        pinned: Option<IpAddr>,
    ) -> Result<Connection<Full<Bytes>>> {
        let (stream, forwarding) = self.dial(origin, pinned).await?;
        Connection::start(stream, forwarding, origin, &self.roots).await
    }

    /// The stream under such a connection.
    pub async fn dial(
        &self,
        origin: &Origin,
        pinned: Option<IpAddr>,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), ConnectError> {
        let reach = pinned.map_or(Reach::Anywhere, Reach::Pinned);
        match origin.tls || is_local(&origin.endpoint.host) {
            true => Ok((self.owners_stream(&origin.endpoint, reach).await?, None)),
            false => self.plain_http(&origin.endpoint, reach).await,
        }
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// As `stream`, but the company proxy is never asked for this machine itself.
    pub(super) async fn owners_stream(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
    ) -> Result<Box<dyn Stream>, ConnectError> {
        match is_local(&endpoint.host) {
            true => Ok(Box::new(self.direct(endpoint, reach).await?)),
            false => self.stream(endpoint, reach).await,
        }
    }

    /// A connector that asks neither the environment nor the resolver.
    pub(super) fn with_first_hop(company: Settings, roots: Roots, addresses: Vec<IpAddr>) -> Self {
        Self {
            company,
            roots,
            lookups: Semaphore::new(0),
            first_hop: Some(addresses),
        }
    }

    /// The company proxy's password, which travels inside plain requests and could come back.
    pub fn plain_login(&self) -> Option<String> {
        self.company.plain_login()
    }

    /// A stream of bytes to `endpoint`.
    pub async fn stream(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
    ) -> Result<Box<dyn Stream>, ConnectError> {
        let Some(proxy) = self.company_proxy(endpoint, reach, false)? else {
            return Ok(Box::new(self.direct(endpoint, reach).await?));
        };
        let mut stream = self.dial_proxy(&proxy).await?;
        within("the company proxy", proxy.connect(&mut stream, endpoint)).await?;
        Ok(stream)
    }

    /// A stream for plain requests to `endpoint`; company proxies refuse CONNECT for those.
    pub async fn plain_http(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), ConnectError> {
        Ok(match self.company_proxy(endpoint, reach, true)? {
            Some(proxy) => (
                self.dial_proxy(&proxy).await?,
                Some(Forwarding(proxy.login)),
            ),
            None => (Box::new(self.direct(endpoint, reach).await?), None),
        })
    }

    fn company_proxy(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
        plain_http: bool,
    ) -> Result<Option<CompanyProxy>, ConnectError> {
        match (reach, &endpoint.host) {
            (Reach::HostItself(_), _) => return Ok(None),
            // The company proxy resolves names itself, so only literal addresses and localhost can
            // be checked here.
            (Reach::Public, Host::Address(address)) => {
                drop(public(&endpoint.host, vec![*address])?)
            }
            (Reach::Public, host) if is_local(host) => return Ok(None),
            _ => {}
        }
        self.company
            .proxy_for(endpoint, plain_http)
            .map_err(ConnectError::Failed)
    }

    async fn dial_proxy(&self, proxy: &CompanyProxy) -> Result<Box<dyn Stream>, ConnectError> {
        let endpoint = &proxy.origin.endpoint;
        let stream = (self.direct(endpoint, Reach::Anywhere).await)
            .map_err(|cause| ConnectError::Failed(anyhow!("the company proxy: {cause}")))?;
        if proxy.origin.tls {
            secure(&self.roots, &endpoint.host, stream).await
        } else {
            Ok(Box::new(stream))
        }
    }

    async fn direct(&self, endpoint: &Endpoint, reach: Reach) -> Result<TcpStream, ConnectError> {
        let host = &endpoint.host;
        let addresses = match reach {
            Reach::Pinned(address) | Reach::HostItself(address) => vec![address],
            Reach::Anywhere => within("the look-up", self.resolve(host)).await?,
            Reach::Public => public(host, within("the look-up", self.resolve(host)).await?)?,
        };
        within("connecting", race(addresses, endpoint.port)).await
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>> {
        if let Some(addresses) = &self.first_hop {
            return Ok(addresses.clone());
        }
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            Host::Name(name) => name.as_str(),
        };
        let _turn = self.lookups.acquire().await?;
        let found = lookup_host((name, 0)).await;
        let found = found.with_context(|| format!("cannot find {name}"))?;
        Ok(found.map(|address| address.ip()).collect())
    }
}

pub async fn secure(
    roots: &Roots,
    host: &Host,
    stream: impl Stream,
) -> Result<Box<dyn Stream>, ConnectError> {
    let handshake = async {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone())?,
            Host::Address(address) => ServerName::from(*address),
        };
        let connecting = TlsConnector::from(roots.client()?).connect(name, stream);
        connecting.await.map_err(|error| {
            anyhow!(
                "TLS with {host} failed: {error} (a private CA goes in the host's SSL_CERT_FILE)"
            )
        })
    };
    Ok(Box::new(within("the TLS handshake", handshake).await?))
}

pub(super) fn is_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost" || name.ends_with(".localhost"),
        Host::Address(address) => address.is_loopback(),
    }
}

/// The public ones among a host's addresses; a refusal if it has only others.
fn public(host: &Host, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, ConnectError> {
    let special = addresses
        .iter()
        .find_map(|&a| Some((a, address::special(a)?)));
    addresses.retain(|&a| address::special(a).is_none());
    match special {
        Some((address, kind)) if addresses.is_empty() => {
            let host = host.clone();
            Err(ConnectError::NotPublic {
                host,
                address,
                kind: kind.into(),
            })
        }
        _ => Ok(addresses),
    }
}

/// Connects to the first address that answers, so that a broken IPv6 route costs a moment only.
async fn race(mut addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream> {
    let first_is_v6 = addresses.first().is_some_and(IpAddr::is_ipv6);
    if let Some(other) = addresses.iter().position(|a| a.is_ipv6() != first_is_v6) {
        addresses.swap(1, other);
    }
    let mut waiting = addresses.into_iter().take(6);
    let (mut attempts, mut failure) = (JoinSet::new(), anyhow!("it has no address"));
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
                Some(Err(error)) => failure = error.into(),
                None => return Err(failure.context("cannot connect")),
            },
            () = sleep(STAGGER), if waiting.len() > 0 => {}
        }
    }
}

async fn within<T>(step: &str, work: impl Future<Output = Result<T>>) -> Result<T, ConnectError> {
    match timeout(STEP, work).await {
        Ok(outcome) => outcome.map_err(ConnectError::Failed),
        Err(_) => Err(ConnectError::Failed(anyhow!(
            "{step} took more than {STEP:?}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_public_addresses_of_a_name_are_kept() {
        let host = "a.test".parse().unwrap();
        let [private, outside] = ["10.0.0.1", "11.0.0.1"].map(|text| text.parse().unwrap());
        assert_eq!(public(&host, vec![private, outside]).unwrap(), [outside]);
        let refusal = public(&host, vec![private]).unwrap_err();
        assert_eq!(refusal.to_string(), "its address, 10.0.0.1, is private");
    }
}
