//! The tools that run as the owner, outside any run.

pub mod attack;
pub mod install;
pub mod log_page;
pub mod page;
pub mod plan;
pub mod reports;
pub mod setup;
mod tables;
pub mod threat_map;
