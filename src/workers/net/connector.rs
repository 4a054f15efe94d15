//! Opening a connection from the host: resolve once, check the address, dial that address.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::address;
use super::company::{CompanyProxy, Settings};
use crate::base::dirs::Dirs;
use crate::policy::{Endpoint, Host, Policy};
use crate::workers::egress::Origin;
use crate::workers::egress::refusal::Refusal;
use crate::workers::egress::trust::Roots;
use crate::workers::egress::upstream::{Forwarding, Stream};

/// How long each step of opening a connection may take.
const STEP: Duration = Duration::from_secs(30);
/// The head start of one address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// Each look-up takes a thread.
const MAX_LOOKUPS: usize = 32;

/// Where a name may lead.
#[derive(Clone, Copy)]
pub enum Reach {
    Public,
    /// The owner typed the address, so it may be a private one.
    Anywhere,
    Pinned(IpAddr),
    /// The host's loopback, which no company proxy can reach.
    HostItself(IpAddr),
}

pub struct Connector {
    company: Settings,
    roots: Roots,
    lookups: Semaphore,
}

impl Connector {
    pub fn new(dirs: &Dirs, policy: &Policy) -> Result<Self> {
        Ok(Self {
            company: Settings::from_env(),
            roots: Roots::new(dirs, &policy.sections.network.ca_files)?,
            lookups: Semaphore::new(MAX_LOOKUPS),
        })
    }

    /// Connects to an origin that the owner named, wherever it is. Nothing is decided or logged.
    pub async fn open(&self, policy: &Policy, origin: &Origin) -> Result<Box<dyn Stream>> {
        let host = &origin.endpoint.host;
        let reach = policy.pinned(host).map_or(Reach::Anywhere, Reach::Pinned);
        let stream = if is_local(host) {
            Box::new(self.direct(&origin.endpoint, reach).await?)
        } else {
            self.stream(&origin.endpoint, reach).await?
        };
        Ok(if origin.tls {
            self.secure(host, stream).await?
        } else {
            stream
        })
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// The company proxy's password, if it travels inside requests to `origin` and could come back.
    pub fn secrets_sent_to(&self, origin: &Origin) -> Option<String> {
        if origin.tls {
            return None;
        }
        self.company.proxy_for(&origin.endpoint, true).ok()??.login
    }

    /// A stream of bytes to `endpoint`.
    pub async fn stream(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
    ) -> Result<Box<dyn Stream>, Refusal> {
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
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        Ok(match self.company_proxy(endpoint, reach, true)? {
            Some(proxy) => (
                self.dial_proxy(&proxy).await?,
                Some(Forwarding(proxy.authorization())),
            ),
            None => (Box::new(self.direct(endpoint, reach).await?), None),
        })
    }

    pub async fn secure(
        &self,
        host: &Host,
        stream: impl Stream,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let handshake = async {
            let name = match host {
                Host::Name(name) => ServerName::try_from(name.clone())?,
                Host::Address(address) => ServerName::from(*address),
            };
            let connecting = TlsConnector::from(self.roots.client()?).connect(name, stream);
            connecting.await.map_err(|error| {
                anyhow!("TLS with {host} failed: {error} (a private CA goes in the host's SSL_CERT_FILE)")
            })
        };
        Ok(Box::new(within("the TLS handshake", handshake).await?))
    }

    fn company_proxy(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
        plain_http: bool,
    ) -> Result<Option<CompanyProxy>, Refusal> {
        match (reach, &endpoint.host) {
            (Reach::HostItself(_), _) => return Ok(None),
            // The proxy resolves names itself; what is plainly not public never gets to it.
            (Reach::Public, Host::Address(address)) => {
                drop(public(&endpoint.host, vec![*address])?)
            }
            (Reach::Public, host) if is_local(host) => return Ok(None),
            _ => {}
        }
        self.company
            .proxy_for(endpoint, plain_http)
            .map_err(Refusal::failure)
    }

    async fn dial_proxy(&self, proxy: &CompanyProxy) -> Result<Box<dyn Stream>, Refusal> {
        let endpoint = &proxy.origin.endpoint;
        let stream = (self.direct(endpoint, Reach::Anywhere).await)
            .map_err(|cause| Refusal::failure(format!("the company proxy: {cause}")))?;
        if proxy.origin.tls {
            self.secure(&endpoint.host, stream).await
        } else {
            Ok(Box::new(stream))
        }
    }

    async fn direct(&self, endpoint: &Endpoint, reach: Reach) -> Result<TcpStream, Refusal> {
        let host = &endpoint.host;
        let addresses = match reach {
            Reach::Pinned(address) | Reach::HostItself(address) => vec![address],
            Reach::Anywhere => within("the look-up", self.resolve(host)).await?,
            Reach::Public => public(host, within("the look-up", self.resolve(host)).await?)?,
        };
        within("connecting", race(addresses, endpoint.port)).await
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>> {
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

fn is_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost" || name.ends_with(".localhost"),
        Host::Address(address) => address.is_loopback(),
    }
}

/// The public ones among a host's addresses; a refusal if it has only others.
fn public(host: &Host, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
    let special = addresses
        .iter()
        .find_map(|&a| Some((a, address::special(a)?)));
    addresses.retain(|&a| address::special(a).is_none());
    match special {
        Some((address, kind)) if addresses.is_empty() => {
            let reason = format!("its address, {address}, is {kind}");
            Err(Refusal::forbidden(reason).remedy(format!("--resolve {host}={address}")))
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

async fn within<T>(step: &str, work: impl Future<Output = Result<T>>) -> Result<T, Refusal> {
    match timeout(STEP, work).await {
        Ok(outcome) => outcome.map_err(Refusal::failure),
        Err(_) => Err(Refusal::failure(format!("{step} took more than {STEP:?}"))),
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
