//! The MCP gateway: servers in their own cages, pinned tools, and the policy on every call.

pub mod budget;
pub mod catalog;
#[cfg(test)]
mod fuzz;
pub mod json;
pub mod message;
pub mod results;
pub mod session;
pub mod upstream;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::host::mcp::gateways::{Gateways, SOCKET, connect, serve_stdio};
pub use crate::host::mcp::inventory::{Entry, Launch, Scope, configured, inventory};
pub use crate::host::mcp::lock::Locks;
pub use crate::host::mcp::review::Review;
pub use upstream::join_gateway;

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
