//! Certificates: the run's own authority, whom the cage trusts, and whom the proxy trusts.

mod authority;
mod roots;
mod store;

pub use authority::Authority;
pub use roots::Roots;
pub use store::CageStore;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and starts at once"
)]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
