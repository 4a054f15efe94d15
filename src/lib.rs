//! blindado runs an AI agent in a cage that the Linux kernel enforces.
//!
//! The product is the `blindado` command; this library exposes only its entry point.
//! `docs/architecture.md` describes the modules and the direction of their imports.

mod agent;
mod attack;
mod audit;
mod cage;
mod cli;
mod dirs;
mod egress;
mod envelope;
#[cfg(test)]
mod fuzz;
mod gate;
mod git;
mod json;
mod links;
mod marking;
mod mcp;
mod mounts;
mod page;
mod plan;
mod policy;
mod runs;
mod secrets;
mod setup;
mod shell;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod text;
mod threat_map;
mod token;
mod toolchains;
mod workspace;

pub use cli::main;
