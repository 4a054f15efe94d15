//! Every connection that blindado makes to an outside server: the company proxy, the address
//! checks, TLS and the HTTP client.

mod address;
mod company;
mod connector;
mod fetch;
mod http;
mod origin;
mod resolved;
mod roots;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncRead, AsyncWrite};

pub use connector::{ConnectError, Connector, Dialled, Reach, secure};
pub use fetch::Grant;
pub use http::{Connection, Forwarding};
pub use origin::Origin;
pub use resolved::Resolved;
pub use roots::{Roots, pem, system_bundle};

/// The most bytes in the first line and the headers of an HTTP message.
pub const MAX_HEAD: usize = 64 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + std::any::Any {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// The token of Basic authentication.
pub fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and starts at once"
)]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
