//! What is particular to each agent: its preset, its settings and its hook.

pub mod hook;
mod launch;
mod managed;
mod model;
mod preset;
pub mod rules;
pub mod settings;
mod state;
mod template;

pub use launch::Agent;
