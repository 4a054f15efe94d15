//! What is particular to each agent: its preset, its settings and its hook.

pub mod hook;
pub mod install;
mod launch;
mod managed;
mod preset;
pub mod rules;
mod settings;
mod state;

pub use launch::Agent;
