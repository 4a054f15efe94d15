//! Fetching credentials.

pub mod agent;
pub mod login_store;
pub mod remotes;
pub mod source;
