//! The host's side of a connection: finding the server, and the last check before each write.

mod first_contact;
mod link;
mod metered;

use std::time::Instant;

pub use first_contact::FirstContact;
pub use link::Link;
pub use metered::{ConnectionLog, Upstream};

use super::Proxy;
use super::refusal::Refusal;
use crate::policy::Endpoint;
use crate::workers::net::{self, Forwarding, Origin, Stream};

impl Proxy {
    pub(super) async fn dial_tunnel(&self, endpoint: &Endpoint) -> Result<Upstream, Refusal> {
        Ok(self.dial(endpoint, false, false).await?.0)
    }

    async fn dial_http(
        &self,
        origin: &Origin,
    ) -> Result<(Box<dyn Stream>, Option<Forwarding>), Refusal> {
        let (began, outside) = (Instant::now(), self.outside_name(origin).endpoint);
        let opened = async {
            let (stream, forwarding) = self.dial(&origin.endpoint, true, !origin.tls).await?;
            Ok(match origin.tls {
                true => (
                    net::secure(&self.setup.roots, &outside.host, stream).await?,
                    None,
                ),
                false => (Box::new(stream) as _, forwarding),
            })
        };
        let opened = opened.await;
        if self.model_at(&origin.endpoint).is_some() {
            self.first_contact
                .note(&outside, began, opened.as_ref().err());
        }
        opened
    }

    async fn dial(
        &self,
        endpoint: &Endpoint,
        inspected: bool,
        plain_http: bool,
    ) -> Result<(Upstream, Option<Forwarding>), Refusal> {
        // The supervisor checks this too, but its refusal would count as a failure to connect.
        if !self.monitor.may_send(Some(endpoint)) {
            return Err(Refusal::forbidden(metered::CLOSED));
        }
        let mut connected = self.monitor.dial(endpoint, plain_http).await?;
        let forwarding = connected.forwarding.take();
        Ok((
            self.connections.open(endpoint, inspected, connected),
            forwarding,
        ))
    }
}
