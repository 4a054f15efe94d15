//! What is particular to each agent: its preset, its settings and its hook.

pub mod hook;
mod managed;
pub mod rules;
mod settings;
mod launch;
mod preset;
mod state;

pub use launch::Agent;
