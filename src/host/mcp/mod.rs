//! Finding, pinning and starting MCP servers.

pub mod cage_log;
pub mod claude;
pub mod gateways;
pub mod inventory;
pub mod local;
pub mod lock;
pub mod review;
pub mod variables;
