//! What is particular to each agent: its preset, its settings and its hook.

pub mod hook;
pub mod install;
mod launch;
mod managed;
mod model;
mod preset;
pub mod rules;
mod settings;
mod state;
mod template;

pub use launch::Agent;
