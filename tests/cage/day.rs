//! A working day with real Claude Code, for which the only flags are the registry and the port.

use std::process::Command;

use serde_json::{Value, json};

use crate::desk::{Desk, REGISTRY, TOKEN};
use crate::support::{Model, Pty, Run, bash, tool, wait_until};

const PROJECT: [(&str, &str); 8] = [
    (".gitignore", "target\nnode_modules\n.venv\n.env\n"),
    (".env", "API_KEY=owners-token-5c1e\n"),
    ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nnew = '1'\n"),
    ("src/main.rs", "fn main() { println!(\"draft {}\", new::NAME) }\n#[test] fn named() { assert_eq!(new::NAME, \"cargo-new\") }\n"),
    ("package.json", r#"{"name": "app", "scripts": {"test": "node --test", "dev": "node serve.js"}}"#),
    ("app.test.js", "require('node:test')('named', () => require('node:assert').equal(require('new'), 'npm-new'))"),
    (
        "serve.js",
        "const page = require('child_process').execFileSync('target/debug/app') + require('new')
         require('http').createServer((_, answer) => answer.end(page, process.exit)).listen(3000, 'localhost')",
    ),
    ("requirements.txt", "new\n"),
];

fn script(desk: &Desk) -> Vec<Value> {
    let main = desk.net.world.path("src/main.rs");
    vec![
        bash("git switch -c feature"),
        bash("npm install new && uv venv && uv pip install -r requirements.txt && cargo fetch"),
        bash("grep -r NAME ~/.cargo/registry/src"),
        tool(
            "Read",
            json!({"file_path": desk.net.world.path("../.rustup/settings.toml")}),
        ),
        tool("Read", json!({"file_path": main})),
        tool(
            "Edit",
            json!({"file_path": main, "old_string": "draft", "new_string": "final"}),
        ),
        bash("cargo build && cargo test && npm test && .venv/bin/new"),
        bash("npm run dev"),
        bash("git add -A && git commit -m 'Serve the page'"),
        json!({"type": "text", "text": "Enough for today."}),
        // The next time, with the registry closed.
        bash(
            "rm -rf node_modules target && npm ci --offline && cargo test --offline && echo tidy > NOTES",
        ),
        bash("git add -A && git commit -m 'Add notes'"),
    ]
}

/// `work` runs a command to its end, and returns all that the owner was shown.
fn a_day(view: &str, work: fn(Command) -> String) {
    let desk = Desk::new();
    let world = &desk.net.world;
    PROJECT
        .iter()
        .for_each(|(name, text)| world.write(name, text));
    world.commit();
    let model = Model::start(script(&desk));
    let claude = |flags: &[&str]| {
        let mut command = model.claude(world, Some(flags));
        desk.sit(&mut command);
        command
    };

    let first = claude(&[REGISTRY, ["--publish", "3000"]].concat());
    let shown = std::thread::scope(|scope| {
        let run = scope.spawn(|| work(first));
        let mut page = String::new();
        while page.is_empty() && !run.is_finished() {
            page = world.bare("sleep 0.2; curl -s localhost:3000").stdout;
        }
        let shown = run.join().unwrap();
        assert_eq!(
            page,
            "final cargo-new\nnpm-new",
            "{shown}\n{}",
            results(&model)
        );
        shown
    });
    assert!(
        shown.contains(view) && shown.contains("Enough for today."),
        "{shown}"
    );

    let mut second = claude(&[]);
    second.arg("--continue");
    let shown = shown + &work(second);
    let results = results(&model);
    assert!(
        !["refused", "held", "warning"]
            .iter()
            .any(|word| shown.contains(word)),
        "{shown}"
    );
    assert!(
        !results.contains(r#""is_error":true"#) && !model.heard().contains(TOKEN),
        "{results}"
    );
    // The last request has the results of both runs, so the second resumed the first.
    for text in [
        "pub const NAME",
        "default_toolchain",
        "python-new",
        "1 passed",
        "Serve the page",
        "Add notes",
    ] {
        assert!(results.contains(text), "no {text:?} in {results}");
    }
    let after =
        "git status -sb; git log --format=%s; git fsck; node -p \"require('new')\"; .venv/bin/new";
    desk.bare(after)
        .ok()
        .prints("## feature\nAdd notes\nServe the page\nstart\nnpm-new\npython-new\n");
}

/// The tools' results in the model's last request.
fn results(model: &Model) -> String {
    let last = model.server.requests().pop().map(|request| request.text());
    let body: Value = serde_json::from_str(&last.unwrap_or_default()).unwrap_or_default();
    let messages = body["messages"].as_array().into_iter().flatten();
    let blocks = messages
        .filter_map(|message| message["content"].as_array())
        .flatten();
    let results = blocks.filter(|block| block["type"] == "tool_result");
    results.map(|block| format!("{block}\n")).collect()
}

#[test]
fn with_nobody_watching() {
    a_day("staged view", |mut command| {
        let outcome = command.run().ok();
        outcome.stdout + &outcome.stderr
    });
}

#[test]
fn at_a_terminal() {
    a_day("live view", |command| {
        let mut pty = Pty::start(command);
        assert_eq!(pty.wait(), 0, "{}", pty.screen());
        wait_until("the summary", || pty.screen().contains("blindado undo"));
        pty.screen()
    });
}
