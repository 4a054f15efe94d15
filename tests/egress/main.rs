//! The cage's way out, tried with real clients against servers on the test's own loopback.

#[path = "../support/mod.rs"]
mod support;

mod allowlist;
mod broker;
mod claude;
mod clients;
mod company;
mod inspection;
mod limits;
mod net;
mod streams;
