//! The project as the agent sees it: masks, git, protected files, renames and live repairs.

#[path = "../support/mod.rs"]
mod support;

mod git;
mod layouts;
mod live;
mod masks;
mod renames;
mod walk;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use support::{Background, Outcome, Run, World, for_each_user};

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

/// A caged shell that the test talks to while it acts on the host.
struct Session(Background);

impl Session {
    fn start(world: &World, flags: &[&str]) -> Self {
        let script = r#"while read -r line; do (eval "$line") 2>&1; echo "@done"; done"#;
        let mut session = Self(world.cage(flags, script).stdin(Stdio::piped()).start());
        session.run("true");
        session
    }

    /// What the line prints.
    fn run(&mut self, line: &str) -> String {
        let child = self.0.child();
        writeln!(child.stdin.as_mut().unwrap(), "{line}").unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let mut printed = String::new();
        for line in lines {
            printed += &line.unwrap();
            if let Some(printed) = printed.strip_suffix("@done") {
                return printed.to_owned();
            }
            printed.push('\n');
        }
        let stderr = std::io::read_to_string(child.stderr.as_mut().unwrap());
        panic!("the cage ended: {printed}{stderr:?}");
    }

    fn end(self) -> Outcome {
        self.0.finish().ok()
    }
}
