//! blindado runs an AI agent in a cage that the Linux kernel enforces.
//!
//! The product is the `blindado` command; this library exposes only its entry point.
//! `docs/architecture.md` describes the modules and the direction of their imports.

mod base;
mod cage;
mod cli;
mod host;
mod policy;
#[allow(unsafe_code)]
mod sys;
mod tools;
mod workers;

pub use cli::main;

#[cfg(fuzzing)]
pub use base::fuzz::guided as fuzz;
