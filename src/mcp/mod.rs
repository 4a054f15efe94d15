//! The MCP gateway: servers in their own cages, pinned tools, and the policy on every call.

mod claude;
mod inventory;
mod lock;

pub use inventory::{Entry, Launch, Origin, inventory};
