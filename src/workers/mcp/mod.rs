//! The MCP gateway: servers in their own cages, pinned tools, and the policy on every call.

mod budget;
mod catalog;
mod claude;
#[cfg(test)]
mod fuzz;
mod gateways;
mod inventory;
mod json;
mod lock;
mod message;
mod results;
mod review;
mod session;
mod upstream;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use gateways::{Gateways, SOCKET, connect, serve_stdio};
pub use inventory::{Entry, Launch, Origin, configured, inventory};
pub use lock::Locks;
pub use review::Review;
pub use upstream::join_gateway;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
