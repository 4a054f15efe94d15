//! What every end-to-end test stands on: a scratch world, and servers that record what they get.
#![allow(
    dead_code,
    reason = "each test program uses its own part of this module"
)]
#![allow(
    unused_imports,
    reason = "each test program uses its own part of this module"
)]

mod dice;
pub mod git_server;
mod model;
mod process;
mod pty;
mod server;
mod session;
mod tls;
mod tree;
mod world;

pub use dice::Dice;
pub use model::{Model, bash, tool};
pub use process::{Background, Outcome, Run, wait_until};
pub use pty::Pty;
pub use server::{Request, Server, respond};
pub use session::Session;
pub use tls::{Authority, TlsStream};
pub use tree::Tree;
pub use world::{World, for_each_user};
