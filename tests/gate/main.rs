//! The gate, from outside: the log, approvals, secret reads, `allow` and pushes.

mod allow;
mod approvals;
mod exposure;
mod forge;
mod job;
mod log;
mod prompt;
mod pull;
mod push;
mod secret;
#[path = "../support/mod.rs"]
mod support;
mod webhook;

use serde_json::Value;
use support::{Run, World, wait_until};

/// Flags with which a POST to the test's server on port 80 is held.
const PUBLISHING: &[&str] = &[
    "--profile=publicador",
    "--allow-host=api.example.com",
    "--resolve=api.example.com=127.0.0.1",
];
const POST: &str = "curl -sS --fail-with-body -d note http://api.example.com/notes";
const WAIT: &str = "[approvals]\nwait = true\n";

fn json_lines(world: &World, command: &[&str]) -> Vec<Value> {
    let output = world.blindado(command).arg("--json").run().ok().stdout;
    let parse = |line| serde_json::from_str(line).unwrap();
    output.lines().map(parse).collect()
}

/// The last run's records of one kind.
fn logged(world: &World, event: &str) -> Vec<Value> {
    let mut records = json_lines(world, &["log"]);
    records.retain(|record| record["event"] == event);
    records
}

/// Waits for a hold, and returns its id and what the owner is shown of it.
fn next_hold(world: &World) -> (String, String) {
    let mut holds = Vec::new();
    wait_until("a hold", || {
        holds = json_lines(world, &["pending"]);
        !holds.is_empty()
    });
    let id = holds[0]["id"].as_str().unwrap().to_owned();
    (id, world.blindado(&["pending"]).run().ok().stdout)
}

/// A script's way to stop until the test has done something, in a live run.
fn pause_at(name: &str) -> String {
    format!("touch {name}; until [ -e {name}.done ]; do sleep 0.02; done")
}

fn at_pause(world: &World, name: &str, act: impl FnOnce()) {
    wait_until(name, || world.exists(name));
    act();
    world.write(format!("{name}.done"), "");
}
