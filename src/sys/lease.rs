//! Asking the kernel whether a file is open anywhere else.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The libc crate lacks this name. Every architecture that blindado supports has this number.
const F_SETSIG: libc::c_int = 10;

/// `file` must be open for reading only, and belong to the caller.
///
/// A read lease is granted only while there is no writer, mappings included. It is given back at once.
pub fn has_writer(file: BorrowedFd<'_>) -> io::Result<bool> {
    is_refused(file, libc::F_RDLCK)
}

/// As [`has_writer`], but readers count too: a write lease is granted only to a file's sole opener.
pub fn has_other(file: BorrowedFd<'_>) -> io::Result<bool> {
    is_refused(file, libc::F_WRLCK)
}

fn is_refused(file: BorrowedFd<'_>, lease: libc::c_int) -> io::Result<bool> {
    let control = |command, value: libc::c_int| {
        // SAFETY: these commands take a number, not a pointer.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, value) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // A writer that comes meanwhile is announced by a signal. SIGIO would be fatal; this is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, lease) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        leased => leased
            .and_then(|()| control(libc::F_SETLEASE, libc::F_UNLCK))
            .map(|()| false),
    }
}
