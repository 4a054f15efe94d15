//! The program that git in the cage takes for `gpg`. It has the supervisor sign.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use super::base::EXECUTABLE;
use super::mounts::Mount;

/// A request is the object to sign. An answer is [`SIGNED`] and the signature, or else a reason.
pub const SOCKET: &str = "/run/blindado/sign.sock";
pub const PROGRAM: &str = "/run/blindado/git/signer";
pub const SIGNED: &str = "signed\n";

pub fn mount() -> Mount {
    Mount::Symlink {
        target: PROGRAM.into(),
        to: EXECUTABLE.into(),
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|name| name == PROGRAM)
}

pub fn main() -> u8 {
    let outcome = match std::env::args_os().any(|word| word == "-bsau") {
        true => sign(),
        // Verifying needs no secret.
        false => Err(std::process::Command::new("gpg")
            .args(std::env::args_os().skip(1))
            .exec()),
    };
    outcome
        .inspect_err(|error| eprintln!("blindado: {error}"))
        .map_or(1, |()| 0)
}

fn sign() -> io::Result<()> {
    let (mut stream, mut answer) = (UnixStream::connect(SOCKET)?, String::new());
    crate::base::stream::copy(io::stdin(), &stream)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_string(&mut answer)?;
    let signature = answer
        .strip_prefix(SIGNED)
        .ok_or_else(|| io::Error::other(answer.clone()))?;
    // git puts whatever signature it gets into the object, once it has seen this status line.
    eprintln!("\n[GNUPG:] SIG_CREATED ");
    io::stdout().write_all(signature.as_bytes())
}
