//! What is particular to each agent: its preset, its providers, its settings and its hook.

pub mod claude;
pub mod hook;
mod launch;
mod managed;
mod model;
mod preset;
mod providers;
pub mod rules;
pub mod settings;
mod state;
mod template;

pub use launch::Agent;
pub use template::Edit;
