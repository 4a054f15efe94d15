//! The project as the agent sees it, and what becomes of its changes.

pub mod branch;
pub mod calls;
pub mod live;
pub mod settle;
pub mod view;
