//! The owner's side of the MCP gateway: which servers there are, their lock files, and starting
//! each in a cage of its own. Their messages are read in `workers::mcp`.

mod cage_log;
mod claude;
mod editor;
mod gateways;
mod inventory;
mod local;
mod lock;
pub mod oauth;
mod others;
mod review;
mod server;
mod upstream;
mod variables;
mod worker;

pub use editor::Editor;
pub use gateways::{Gateways, serve_stdio};
pub use inventory::{Entry, Launch, Scope, configured, inventory};
pub use local::join_gateway;
pub use lock::Locks;
pub use review::Review;
pub use upstream::login;
