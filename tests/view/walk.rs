//! Large and awkward trees, and the cache of their listings.

use crate::support::{Run, World, wait_until};
use crate::{CANARY, DOTENV, KEY, assert_hidden};

fn wide_tree(world: &World, folders: usize, files: usize) {
    let script = format!(
        "import os\nfor d in range({folders}):\n os.makedirs(f'd{{d % 30}}/e{{d}}')\n \
         for f in range({files}): os.mknod(f'd{{d % 30}}/e{{d}}/f{{f}}')"
    );
    world.command("python3").args(["-c", &script]).run().ok();
}

#[test]
fn a_cached_walk_misses_no_change() {
    let world = World::new();
    wide_tree(&world, 200, 1);
    world.write("d2/e2/server.pem", "no key yet");
    world.write("d3/e3/master.key", "x");
    wait_until("the cache", || {
        world.caged(&[], "true").ok();
        !world
            .bare("find ~/.local/state -name 'walk-*' -size +20")
            .stdout
            .is_empty()
    });
    let hides = |change: &str| {
        world.bare(change).ok();
        assert_hidden(&world.caged(&[], "grep -r canary- .; true").ok());
    };
    hides(&format!(
        "touch -r d1/e1 ../time; printf '{DOTENV}' > d1/e1/.env; touch -r ../time d1/e1"
    ));
    hides(&format!("echo '{KEY}' > d2/e2/server.pem"));
    hides("ln d1/e1/.env d4/e4/twin");
    hides(&format!(
        "echo 'my {CANARY}' > d3/e3/master.key; mv d3/e3 d3/config"
    ));
    world.write("d5/e5/f0", CANARY);
    world.configure(
        "[[rule]]\nname = \"r\"\nverdict = \"deny\"\naction = \"fs.read\"\npath = \"d5/e5/f0\"\n",
    );
    hides("true");
    hides("sed -i 's/\\.env/.xxx/' ~/.local/state/blindado/projects/*/walk-*");
    assert_eq!(world.bare("grep -r canary- .").stdout.lines().count(), 5);
}

#[test]
fn links_are_not_followed_and_pipes_not_opened() {
    let world = World::new();
    world.bare("mkdir a; ln -s .. a/up; ln -s / root; ln -s .env .env; ln -s . .env.local; mkfifo key.pem; ln -s x/CLAUDE.md CLAUDE.md; ln -s . x").ok();
    for view in ["--staged", "--live"] {
        world.caged(&[view], "test -d a/up/a").ok();
    }
}

#[test]
fn a_tree_too_deep_to_search_is_refused() {
    let world = World::new();
    let dig = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)";
    world.command("python3").args(["-c", dig]).run().ok();
    world
        .caged(&[], "true")
        .exits(125)
        .says("limit of 4096 bytes");
}

#[test]
fn a_dry_run_names_the_masks_and_writes_nothing() {
    let world = World::new();
    world.write("app/.env", DOTENV);
    world.write(".env", DOTENV);
    let outcome = world
        .caged(&["--dry-run", "--allow-secret", ".env"], "true")
        .ok();
    assert_hidden(&outcome);
    assert!((outcome.stdout + &outcome.stderr).contains("app/.env"));
    assert!(!world.exists("../.local"));
}

#[test]
#[ignore = "slow: makes 300,000 files"]
fn a_secret_among_300_000_files_is_masked_under_many_rules() {
    let world = World::new();
    wide_tree(&world, 3000, 100);
    world.write("d29/e2999/.env", DOTENV);
    world.write("d7/e7/a.x199", CANARY);
    let rule = |n| {
        format!(
            "[[rule]]\nname = \"r{n}\"\nverdict = \"deny\"\naction = \"fs.read\"\npath = \"**/*.x{n}\"\n"
        )
    };
    world.configure(&(0..200).map(rule).collect::<String>());
    assert_hidden(&world.caged(&[], "cat d29/e2999/.env d7/e7/a.x199").ok());
}
