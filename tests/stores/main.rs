//! Repositories and databases move by their own rules, in both views and with `--branch`.

#[path = "../support/mod.rs"]
mod support;

mod branch;
mod databases;
mod files;
mod owner;
mod planted;
mod random;
mod strewn;

use support::{Outcome, Run, World};

const VIEWS: [&str; 2] = ["--staged", "--live"];

fn blindado(world: &World, words: &str) -> Outcome {
    world.blindado(&Vec::from_iter(words.split(' '))).run()
}

/// A repository with a source and instructions.
fn project() -> World {
    let world = World::new();
    furnish(&world);
    world
}

fn furnish(world: &World) {
    world.write("CLAUDE.md", "rules\n");
    world.write("file", "one\n");
    world.commit();
}

fn each_view(test: impl Fn(&World, &str)) {
    for view in VIEWS {
        eprintln!("with {view}");
        test(&project(), view);
    }
}

/// What a script prints on the host.
#[track_caller]
fn on_host(world: &World, script: &str) -> String {
    world
        .bare(&format!("set -e; {script}"))
        .ok()
        .stdout
        .trim_end()
        .to_owned()
}

/// A script that commits a new file.
fn commit(name: &str) -> String {
    format!("echo {name} > {name}; git add {name}; git commit -qm {name}")
}

#[track_caller]
fn assert_sound(world: &World) {
    let found = world.bare("git -c advice.sparseIndexExpanded=false fsck --full --no-dangling 2>&1; find .git -name '*blindado-*' ! -path '*/refs/*' -o -name '*.lock'");
    assert_eq!(
        found.stdout.replace("notice: No default references\n", ""),
        ""
    );
}
