//! The trusted base: the code that runs with the owner's rights during a run.

pub mod agents;
pub mod audit;
pub mod credentials;
pub mod egress;
pub mod config;
pub mod gate;
pub mod mcp;
pub mod git;
pub mod runs;
pub mod supervisor;
pub mod terminal;
pub mod toolchains;
pub mod workspace;
