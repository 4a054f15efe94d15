//! `check`, `trust`, `init` and `map`, and that `check` agrees with the kernel.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod kernel;
mod map;

use support::{Outcome, Run, World};

/// `blindado ARGUMENTS`, as typed in a shell.
fn blindado(world: &World, arguments: &str) -> Outcome {
    world
        .command("/bin/sh")
        .args(["-c", &format!("blindado {arguments}")])
        .run()
}

#[track_caller]
fn json(outcome: &Outcome) -> serde_json::Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}: {outcome:#?}"))
}
