//! The library's only `unsafe` code: small safe wrappers of system calls.

pub mod alarm;
pub mod confine;
pub mod lease;
pub mod notify;
pub mod process;
pub mod reactor;
pub mod remount;
