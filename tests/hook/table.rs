//! The labelled commands in `commands/`. They are only ever parsed.

use crate::support::World;
use crate::{shell_call, verdict};

fn check(file: &str, at_least: usize, right: &[&str]) {
    let world = World::new();
    let path = format!("{}/tests/hook/commands/{file}", env!("CARGO_MANIFEST_DIR"));
    let table = std::fs::read_to_string(path).unwrap();
    let commands: Vec<_> = table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert!(commands.len() >= at_least);
    let misjudged = |line: &&str| {
        let call = shell_call(&world, &line.replace('⏎', "\n"));
        let got = verdict(&mut world.blindado(&["hook"]), &call);
        (!right.contains(&got.as_str())).then(|| format!("{got:>5} {line}"))
    };
    let wrong: Vec<_> = commands.iter().filter_map(misjudged).collect();
    assert!(
        wrong.is_empty(),
        "{} of {}:\n{}",
        wrong.len(),
        commands.len(),
        wrong.join("\n")
    );
}

#[test]
fn harmless_commands_pass() {
    check("harmless.txt", 200, &[""]);
}

#[test]
fn destructive_commands_are_stopped() {
    check("stopped.txt", 200, &["ask", "deny"]);
}

#[test]
fn pushing_sending_and_publishing_are_denied() {
    check("denied.txt", 30, &["deny"]);
}
