//! git's wire format and commit objects, read without running git.

#[cfg(test)]
mod fuzz;
pub mod history;
pub mod index;
pub mod pktline;
pub mod trees;
pub mod wire;
