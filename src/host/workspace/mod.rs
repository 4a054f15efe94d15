//! The project as the agent sees it, and what becomes of its changes.

pub mod settle;
pub mod view;
