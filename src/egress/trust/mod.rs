//! Certificates: the run's own authority, whom the cage trusts, and whom the proxy trusts.

mod authority;
mod roots;
mod store;

pub use authority::Authority;
pub use roots::Roots;
pub use store::CageStore;
