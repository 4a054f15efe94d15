//! Daily work at a terminal: questions in place of flags, `.env`, forges and signing.

mod dotenv;
mod forges;
mod grants;
mod lfs;
mod office;
mod signing;
mod ssh;
#[path = "../support/mod.rs"]
mod support;
mod toolchains;
mod whole;
