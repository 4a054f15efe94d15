//! The host's side of a connection: finding the server, and the last check before each write.

pub mod first_contact;
pub mod link;
pub mod metered;

use crate::workers::egress::upstream::metered;
use std::time::Instant;

use hyper::header::HeaderValue;
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::workers::egress::upstream::metered::{ConnectionLog, Upstream};
pub use crate::workers::net::connector::Connector;
pub use first_contact::{FirstContact, Unreachable};
pub use link::Link;

use super::refusal::Refusal;
use super::{Origin, Proxy};
use crate::policy::Endpoint;
use crate::workers::net::connector::Reach;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// Plain HTTP is handed to a company proxy request by request, with this password if it has one.
pub struct Forwarding(pub Option<HeaderValue>);

impl Proxy {
    pub async fn dial_tunnel(&self, endpoint: &Endpoint) -> Result<Upstream, Refusal> {
        let reach = self.reach(endpoint).await?;
        let stream = self.connector.stream(endpoint, reach).await?;
        Ok(self.connections.open(endpoint, false, stream))
    }

    async fn dial_http(
        &self,
        origin: &Origin,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        let began = Instant::now();
        let opened = self.open_http(origin).await;
        if (self.agent.as_ref()).is_some_and(|agent| agent.model_at(&origin.endpoint).is_some()) {
            let host = self.outside_name(origin).endpoint;
            self.first_contact.note(&host, began, opened.as_ref().err());
        }
        opened
    }

    async fn open_http(
        &self,
        origin: &Origin,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        let endpoint = &origin.endpoint;
        let reach = self.reach(endpoint).await?;
        if !origin.tls {
            let (stream, forwarding) = self.connector.plain_http(endpoint, reach).await?;
            return Ok((
                Box::new(self.connections.open(endpoint, true, stream)),
                forwarding,
            ));
        }
        let stream = self.connector.stream(endpoint, reach).await?;
        let stream = self.connections.open(endpoint, true, stream);
        let host = self.outside_name(origin).endpoint.host;
        Ok((self.connector.secure(&host, stream).await?, None))
    }

    /// Which addresses `endpoint` may have. A look-up carries the cage's words too, so it waits
    /// for the gate as a write does.
    async fn reach(&self, endpoint: &Endpoint) -> Result<Reach, Refusal> {
        if !self.gate.may_send(endpoint).await {
            return Err(Refusal::forbidden(metered::CLOSED));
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
