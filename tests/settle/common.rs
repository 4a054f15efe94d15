//! Running in each view, and holding a run still while the owner acts.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{Background, Outcome, Run, World, for_each_user};
pub use crate::support::{Dice, Tree};

pub const VIEWS: [&str; 2] = ["--staged", "--live"];

/// Runs a test in each view, as an ordinary user.
pub fn each_view(test: impl Fn(&World, &str)) {
    for view in VIEWS {
        eprintln!("with {view}");
        test(&World::new(), view);
    }
}

/// Runs a test in each view, as an ordinary user and as root.
pub fn each_view_and_user(test: impl Fn(&World, &str)) {
    for view in VIEWS {
        eprintln!("with {view}");
        for_each_user(|world| test(world, view));
    }
}

pub fn blindado(world: &World, words: &str) -> Outcome {
    world.blindado(&words.split(' ').collect::<Vec<_>>()).run()
}

/// A run whose script has finished, and which has not ended yet.
pub struct Paused(pub Background);

impl Paused {
    pub fn after(world: &World, flags: &[&str], script: &str) -> Self {
        let script = format!("set -e; {script}; printf .; read -r line");
        let mut run = world.cage(flags, &script).stdin(Stdio::piped()).start();
        if run
            .child()
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .is_err()
        {
            panic!("{:#?}", run.finish());
        }
        Self(run)
    }

    pub fn release(&mut self) {
        self.0
            .child()
            .stdin
            .take()
            .unwrap()
            .write_all(b"\n")
            .unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        self.release();
        self.0.finish()
    }
}

/// The folders of the project's runs, oldest first.
pub fn runs(world: &World) -> Vec<PathBuf> {
    let listed = world.bare("ls -d ~/.local/state/blindado/projects/*/runs/* 2>/dev/null");
    listed.stdout.lines().map(PathBuf::from).collect()
}

pub fn id(run: &Path) -> &str {
    run.file_name().unwrap().to_str().unwrap()
}
