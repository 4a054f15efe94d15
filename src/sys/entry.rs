//! What this program needs of Rust's usual entry, which `main.rs` leaves out.

use std::os::fd::IntoRawFd;

use rustix::fs::{Mode, OFlags};

const PANICKED: u8 = 101;

/// Exits with what `main` returns. A closed pipe gives it an error, not a signal.
pub fn run(main: fn() -> u8) -> ! {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // The first file to be opened would take a closed stream's number, and be passed to the cage.
    for stream in 0..3 {
        // SAFETY: this only asks whether the descriptor is open.
        if unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1 {
            match rustix::fs::open(c"/dev/null", OFlags::RDWR, Mode::empty()) {
                Ok(null) => assert_eq!(null.into_raw_fd(), stream),
                Err(_) => std::process::abort(),
            }
        }
    }
    std::process::exit(std::panic::catch_unwind(main).unwrap_or(PANICKED).into())
}
