//! Copying between streams that other processes share.

use std::io::{ErrorKind, Read, Result, Write};

/// Copies to the end of `from` with plain reads and writes.
///
/// `io::copy` would splice, which has two faults here. A splice into a file fixes its offset before
/// it waits for data, and so overwrites what others have written meanwhile. And a splice that waits
/// keeps its pipe locked against the other end.
pub fn copy(mut from: impl Read, mut to: impl Write) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
