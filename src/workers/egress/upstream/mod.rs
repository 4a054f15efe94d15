//! The host's side of a connection: finding the server, and the last check before each write.

mod first_contact;
mod link;
mod metered;

use std::time::Instant;

pub use first_contact::{FirstContact, Unreachable};
pub use link::Link;
pub use metered::{ConnectionLog, Upstream};

use super::Proxy;
use super::refusal::Refusal;
use crate::policy::Endpoint;
use crate::workers::monitor::Destination;
use crate::workers::net::{Forwarding, Origin, Reach, Stream};

impl Proxy {
    pub(super) async fn dial_tunnel(&self, endpoint: &Endpoint) -> Result<Upstream, Refusal> {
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
        if self.model_at(&origin.endpoint).is_some() {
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

    /// Which addresses `endpoint` may have. The cage chooses the name, so a DNS query can carry
    /// data out and needs the gate's consent, as a write does.
    async fn reach(&self, endpoint: &Endpoint) -> Result<Reach, Refusal> {
        if !self.monitor.may_send(Destination::Endpoint(endpoint)).await {
            return Err(Refusal::forbidden(metered::CLOSED));
        }
        let pinned = self.policy.pinned(&endpoint.host);
        Ok(match (pinned, self.base_url(endpoint)) {
            (Some(address), Some(named)) if named != endpoint => Reach::HostItself(address),
            (Some(address), _) => Reach::Pinned(address),
            (None, Some(_)) => Reach::Anywhere,
            (None, None) => Reach::Public,
        })
    }
}
