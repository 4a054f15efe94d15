//! Certificates: the run's own authority, whom the cage trusts, and whom the proxy trusts.

pub use crate::host::egress::trust_store::CageStore;
pub use crate::workers::egress::authority::Authority;
pub use crate::workers::net::roots::Roots;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and starts at once"
)]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
