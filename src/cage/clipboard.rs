//! The cage's `xclip`, through which an agent asks the supervisor for a pasted image.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::base::EXECUTABLE;
use super::mounts::Mount;

pub const SOCKET: &str = "/run/blindado/clipboard.sock";
/// It comes first in PATH, since the system's `xclip` finds no display in a cage.
pub const FOLDER: &str = "/run/blindado/desktop";
const NAME: &str = "xclip";

/// The one byte of a request.
pub enum Wish {
    Types,
    Image,
}

pub fn mount() -> Mount {
    Mount::Symlink {
        target: Path::new(FOLDER).join(NAME),
        to: EXECUTABLE.into(),
    }
}

pub fn is_this_process() -> bool {
    (std::env::args_os().next()).is_some_and(|name| Path::new(&name).ends_with(NAME))
}

/// Fails at everything else, as `xclip` does without a display. Agents then copy through the terminal.
pub fn main() -> u8 {
    let has = |wanted: &str| std::env::args_os().any(|word| word == wanted);
    let wish = match (has("TARGETS"), has("image/png")) {
        (true, _) => Wish::Types,
        (_, true) => Wish::Image,
        _ => return 1,
    };
    let fetch = || {
        let (mut stream, mut answer) = (UnixStream::connect(SOCKET)?, Vec::new());
        stream.write_all(&[wish as u8])?;
        stream.read_to_end(&mut answer)?;
        std::io::stdout().write_all(&answer).map(|()| answer.len())
    };
    u8::from(!matches!(fetch(), Ok(1..)))
}
