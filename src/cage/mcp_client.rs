//! `blindado mcp connect`, which the agent starts inside the cage in place of an MCP server.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};

use crate::base::stream::copy;

/// Inside the cage. A client names a server in one line, and gets an empty line or a refusal.
pub const SOCKET: &str = "/run/blindado/mcp.sock";

/// Inside a cage: joins stdin and stdout to one of the run's servers.
pub fn connect(name: &str) -> Result<()> {
    let stream = UnixStream::connect(SOCKET)
        .context("this is not a cage of `blindado run` with MCP servers")?;
    (&stream).write_all(format!("{name}\n").as_bytes())?;
    let mut first = [0];
    (&stream).read_exact(&mut first)?;
    if first != *b"\n" {
        let refusal = std::io::read_to_string(Read::chain(&first[..], &stream))?;
        bail!(
            "cannot connect to the server `{name}`: {}",
            refusal.trim_end()
        );
    }
    let to_server = stream.try_clone()?;
    std::thread::spawn(move || {
        let _ = copy(std::io::stdin(), &to_server);
        to_server.shutdown(Shutdown::Write)
    });
    Ok(copy(&stream, std::io::stdout())?)
}
