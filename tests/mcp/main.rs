//! The MCP gateway, the HTML report of a run, and the examples that ask `check --json`.

#[path = "../support/mod.rs"]
mod support;

mod caged;
mod client;
mod examples;
mod http;
mod oauth;
mod outward;
mod pins;
mod policy;
mod protocol;
mod report;
mod sdk;
mod under_run;
