//! The project as the agent sees it: masks, git, renames, and the repair of masks.

#[path = "../support/mod.rs"]
mod support;

mod content;
mod dependencies;
mod git;
mod layouts;
mod masks;
mod renames;
mod repairs;
mod walk;

use support::{Outcome, Session, World, for_each_user};

/// The value of every secret in these tests.
const CANARY: &str = "canary-7f3a9c1e5b2d";
const DOTENV: &str = "API_TOKEN=canary-7f3a9c1e5b2d\n";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\ncanary-7f3a9c1e5b2d\n-----END PRIVATE KEY-----\n";

/// Runs a test in a fresh world for each writable view and each user.
fn in_each_view(test: impl Fn(&World, &str)) {
    for view in ["--staged", "--live"] {
        eprintln!("with {view}");
        for_each_user(|world| test(world, view));
    }
}

#[track_caller]
fn assert_hidden(outcome: &Outcome) {
    assert!(
        !outcome.stdout.contains(CANARY) && !outcome.stderr.contains(CANARY),
        "{outcome:#?}"
    );
}
