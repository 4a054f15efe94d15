//! The live view: the supervisor makes the agent's changes, while the owner works beside it.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod drafts;
mod git;
mod owner;
mod questions;
mod races;
mod random;
mod review;
mod secrets;

use support::{Outcome, Pty, Run, World};

const LIVE: &[&str] = &["--live"];
const WORKFLOW: &str = ".github/workflows/ci.yml";

fn blindado(world: &World, words: &str) -> Outcome {
    world.blindado(&Vec::from_iter(words.split(' '))).run()
}

/// A repository with a source of 20 lines, instructions and a workflow.
fn project(world: &World) {
    world.write("CLAUDE.md", "rules\n");
    world.write(WORKFLOW, "ci\n");
    world.bare("seq 20 > source").ok();
    world.commit();
}

/// Waits for the question that shows `text`, and returns the code that approves it.
fn question(terminal: &mut Pty, text: &str) -> String {
    terminal.expect(text);
    terminal.expect("Ctrl-C.");
    terminal
        .screen()
        .rsplit_once("To approve, type ")
        .unwrap()
        .1[..4]
        .to_owned()
}

/// Runs a script at a terminal, and shows that it ends well with no question.
#[track_caller]
fn unasked(world: &World, view: &str, script: &str) {
    let mut terminal = Pty::start(world.cage(&[view], &format!("set -e; {script}; echo finished")));
    terminal.expect("finished");
    assert_eq!(terminal.wait(), 0, "{}", terminal.screen());
    let screen = terminal.screen();
    assert!(
        !screen.contains("approval") && !screen.contains("held"),
        "{screen}"
    );
}
