//! The MCP gateway: it reads the messages of a client and a server, hides what is not pinned, and
//! puts every call to the monitor. The host finds the servers, starts them and keeps their pins.

mod budget;
mod catalog;
pub mod editor;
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

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub use catalog::Catalog;
pub use offer::ask_for_offer;
pub use pins::{Pin, PinStore, Pins};
pub use redactor::Redactor;
pub use session::Service;

/// The most bytes in a server's name.
pub const MAX_NAME: usize = 128;

/// Reads the first line that a client in the cage sends, which names the server that it wants.
pub async fn read_server_name(input: impl AsyncBufRead + Unpin) -> std::io::Result<String> {
    let mut line = String::new();
    input.take(MAX_NAME as u64 + 1).read_line(&mut line).await?;
    Ok(line.trim_end_matches('\n').to_owned())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
