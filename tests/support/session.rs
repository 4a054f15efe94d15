//! A cage that stays up while the test acts on the host.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{Background, Outcome, Run, World};

/// A caged shell that the test talks to while it acts on the host.
pub struct Session(pub Background);

impl Session {
    pub fn start(world: &World, flags: &[&str]) -> Self {
        Self::start_in(world, flags, ".")
    }

    pub fn start_in(world: &World, flags: &[&str], folder: &str) -> Self {
        let script = r#"while read -r line; do (eval "$line") 2>&1; echo "@done"; done"#;
        let mut session = Self(
            world
                .cage(flags, script)
                .current_dir(world.path(folder))
                .stdin(Stdio::piped())
                .start(),
        );
        session.run("true");
        session
    }

    /// What the line prints.
    pub fn run(&mut self, line: &str) -> String {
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

    pub fn end(self) -> Outcome {
        self.0.finish().ok()
    }
}
