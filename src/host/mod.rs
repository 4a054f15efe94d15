//! The trusted base: the code that runs with the owner's rights during a run.

pub mod agents;
pub mod audit;
pub mod config;
pub mod credentials;
pub mod egress;
pub mod gate;
pub mod git;
pub mod mcp;
pub mod runs;
pub mod supervisor;
pub mod terminal;
pub mod toolchains;
pub mod workers;
pub mod workspace;
