//! The cage, from outside: its layers, its user, its processes and its terminal.

#[path = "../support/mod.rs"]
mod support;
