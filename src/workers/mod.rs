//! The code that parses bytes from the cage or from a stranger.

pub mod egress;
pub mod envelope;
pub mod git;
pub mod mcp;
pub mod monitor;
pub mod net;
pub mod shell;
pub mod strict_json;
