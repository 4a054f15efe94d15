//! The MCP gateway: it reads the messages of a client and a server, hides what is not pinned, and
//! puts every call to the monitor. The host finds the servers, starts them and keeps their pins.

mod budget;
mod catalog;
mod editor;
#[cfg(test)]
mod fuzz;
mod json;
mod message;
mod offer;
mod pins;
mod redactor;
mod results;
mod session;
pub mod upstream;
pub mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

use catalog::Catalog;
pub use pins::{Pin, Pins};
pub use redactor::Redactor;
use session::Service;
pub(super) use worker::serve;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
