//! The agents in examples/, which ask `check --json` before each tool call.

use crate::support::{Run, World};

const CALLS: &str = r#"{"tool": "read_file", "input": "notes"}
{"tool": "read_file", "input": ".env"}
{"tool": "run_command", "input": "rm notes"}
{"tool": "run_command", "input": "echo ran"}
"#;

fn assert_asks_first(interpreter: &str, name: &str, source: &str) {
    let world = World::new();
    world.write(name, source);
    world.write("notes", "plain notes");
    world.write(".env", "KEY=hunter2");
    let results = || {
        let printed = world.command(interpreter).arg(name).feed(CALLS.as_bytes());
        let printed = printed.ok().stdout;
        let lines = printed
            .lines()
            .map(|line| serde_json::from_str(line).unwrap());
        lines.collect::<Vec<String>>()
    };
    let [notes, secret, removal, echo] = results().try_into().unwrap();
    assert_eq!((&*notes, &*echo), ("plain notes", "ran\n"));
    assert!(secret.starts_with("not done (deny)"), "{secret}");
    assert!(removal.starts_with("not done (hold)"), "{removal}");
    assert!(world.exists("notes"));

    world.configure("not toml");
    assert_eq!(results(), ["not done (deny): blindado gave no answer"; 4]);
}

#[test]
fn the_python_agent_asks_first() {
    let source = include_str!("../../examples/ask_first.py");
    assert_asks_first("/usr/bin/python3", "agent.py", source);
}

#[test]
fn the_node_agent_asks_first() {
    let source = include_str!("../../examples/ask_first.mjs");
    assert_asks_first("node", "agent.mjs", source);
}
