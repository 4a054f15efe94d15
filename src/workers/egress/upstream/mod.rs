//! The host's side of a connection: finding the server, and the last check before each write.

pub mod first_contact;
pub mod link;
pub mod metered;

use crate::workers::egress::upstream::metered as wire;
use std::time::Instant;

use hyper::header::HeaderValue;
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::workers::egress::upstream::metered::{Ledger, Upstream};
pub use crate::workers::net::connector::Dialer;
pub use first_contact::{FirstContact, Unreachable};
pub use link::Link;

use super::refusal::Refusal;
use super::{Proxy, Site};
use crate::policy::Endpoint;
use crate::workers::net::connector::Reach;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// Plain HTTP is handed to a company proxy request by request, with this password if it has one.
pub struct Forwarding(pub Option<HeaderValue>);

impl Proxy {
    pub async fn dial_tunnel(&self, endpoint: &Endpoint) -> Result<Upstream, Refusal> {
        let reach = self.reach(endpoint).await?;
        let stream = self.dialer.stream(endpoint, reach).await?;
        Ok(self.ledger.open(endpoint, false, stream))
    }

    async fn dial_http(
        &self,
        site: &Site,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        let began = Instant::now();
        let opened = self.open_http(site).await;
        if (self.agent.as_ref()).is_some_and(|agent| agent.model_at(&site.endpoint).is_some()) {
            let host = self.outside_name(site).endpoint;
            self.first_contact.note(&host, began, opened.as_ref().err());
        }
        opened
    }

    async fn open_http(
        &self,
        site: &Site,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        let endpoint = &site.endpoint;
        let reach = self.reach(endpoint).await?;
        if !site.tls {
            let (stream, forwarding) = self.dialer.plain_http(endpoint, reach).await?;
            return Ok((
                Box::new(self.ledger.open(endpoint, true, stream)),
                forwarding,
            ));
        }
        let stream = self.dialer.stream(endpoint, reach).await?;
        let stream = self.ledger.open(endpoint, true, stream);
        let host = self.outside_name(site).endpoint.host;
        Ok((self.dialer.secure(&host, stream).await?, None))
    }

    /// Which addresses `endpoint` may have. A look-up carries the cage's words too, so it waits
    /// for the gate as a write does.
    async fn reach(&self, endpoint: &Endpoint) -> Result<Reach, Refusal> {
        if !self.gate.may_send(endpoint).await {
            return Err(Refusal::forbidden(wire::CLOSED));
        }
        let pinned = self.gate.policy().pinned(&endpoint.host);
        Ok(match (pinned, self.base_url(endpoint)) {
            (Some(address), Some(named)) if named != endpoint => Reach::HostItself(address),
            (Some(address), _) => Reach::Pinned(address),
            (None, Some(_)) => Reach::Anywhere,
            (None, None) => Reach::Public,
        })
    }
}
