//! A cage: its description as data, and the steps that enter it.
//!
//! The cage's first process, init, is this executable run afresh, so it holds none of the
//! supervisor's secrets or environment. It receives one [`CageSpec`], builds the cage from it, and
//! starts the command when the supervisor says so.

pub mod base;
mod cgroup;
pub mod channel;
pub mod clipboard;
pub mod confined;
mod container;
pub mod diagnosis;
pub mod environment;
mod handle;
pub mod init;
mod job;
mod landlock;
pub mod mcp_client;
pub mod mounts;
pub mod net;
mod netlink;
mod nftables;
pub mod probe;
pub mod program;
mod seccomp;
pub mod signer;
mod spec;
mod subordinate;
mod tree;
pub mod upper;
mod user;
pub mod worker;

pub use channel::{Order, Report};
pub use handle::{Built, Cage, Dialer};
pub use landlock::shortfall as landlock_shortfall;
pub use net::raise_loopback;
pub use nftables::Counter;
pub use spec::{CageSpec, Layer, Limits, Network, Watch};
pub use subordinate::Subordinate;
pub use tree::Tree;
pub use user::{User, shed_capabilities};
