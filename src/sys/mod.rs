//! The only `unsafe` code: small safe wrappers of system calls.

pub mod confine;
pub mod process;
pub mod reactor;
