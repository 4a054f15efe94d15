//! The owner's own Claude Code in a cage: their providers, their set-up, their terminal and editor.

#[path = "../support/mod.rs"]
mod support;

mod clouds;
mod editor;
mod history;
mod hook;
mod keys;
mod parity;
mod rig;
mod sdk;
mod terminal;
