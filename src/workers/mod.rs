//! The code that parses bytes from the cage or from a stranger. It runs in confined processes of its own.

pub mod egress;
pub mod envelope;
pub mod git;
pub mod hook;
pub mod job;
pub mod link;
pub mod mcp;
pub mod monitor;
pub mod net;
pub mod shell;
pub mod strict_json;

use crate::cage::worker::Role;

/// A worker's process. Its supervisor reads what it prints on failing.
pub fn main(role: Role) -> u8 {
    let work = || {
        crate::sys::process::close_inherited()?;
        match role {
            Role::Proxy => link::serve(role, egress::serve),
            Role::Mcp => link::serve(role, mcp::serve),
            Role::Hook => job::serve(role, hook::examine),
            Role::Index => job::serve(role, git::index::list),
        }
    };
    u8::from(work().inspect_err(|error| eprintln!("{error:#}")).is_err())
}
