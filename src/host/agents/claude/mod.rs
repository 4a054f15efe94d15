//! What the owner has set up for Claude Code, and how it comes along into a cage.

mod belongings;
pub mod history;
mod layers;
mod managed;
pub mod plugins;

pub use belongings::Belongings;
pub use layers::{Layers, REMOTE_SETTINGS};
pub use managed::{KEYS, MANAGED_SETTINGS, mounts};
