//! The library's only `unsafe` code: small safe wrappers of system calls.

pub mod alarm;
pub mod confine;
pub mod entry;
pub mod heap;
mod math;
pub mod notify;
pub mod process;
pub mod reactor;
pub mod remount;

// Takes the unwinder from GCC's archive, which spares every start the loading of libgcc_s.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
