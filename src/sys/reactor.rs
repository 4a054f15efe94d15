//! Waiting on a plain descriptor with tokio.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::unix::AsyncFd;

/// Callers never replace the descriptor inside.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until the registration is dropped.
    Ok(unsafe { AsyncFd::register(fd) }?)
}
