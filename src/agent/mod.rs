//! What is particular to each agent: its preset, its settings and its hook.

pub mod hook;
mod managed;
pub mod rules;
mod settings;
