//! The questions at a terminal.

use crate::common::{blindado, each_view};
use crate::support::{Pty, World};

fn asked(world: &World, view: &str, script: &str) -> Pty {
    world.bare("echo 1 > a; echo 2 > b").ok();
    let mut terminal = Pty::start(world.cage(&[view], script));
    terminal.expect("a: deletes your file");
    terminal.expect("[d]iff:");
    terminal
}

#[test]
fn one_answer_settles_everything() {
    each_view(|world, view| {
        for (answer, kept) in [
            ("\n", true),
            ("no\n", true),
            ("\x04", true),
            ("y\x03", true),
            ("yes\n", false),
        ] {
            let mut terminal = asked(world, view, "rm a b; date +%N > c; exit 7");
            assert!(world.exists("c"));
            terminal.send(answer);
            assert_eq!(terminal.wait(), 7);
            assert_eq!(
                (world.exists("a"), world.exists("b")),
                (kept, kept),
                "{answer:?}"
            );
        }
    });
}

#[test]
fn file_by_file_after_a_look_at_the_diff() {
    each_view(|world, view| {
        let mut terminal = asked(world, view, "rm a b");
        for (answer, then) in [
            ("d\n", "-2"),
            ("", "[d]iff:"),
            ("f\n", "hold the rest:"),
            ("y\n", "hold the rest:"),
            ("n\n", "held"),
        ] {
            terminal.send(answer);
            terminal.expect(then);
        }
        assert_eq!(terminal.wait(), 0);
        assert!(!world.exists("a") && world.exists("b"));
        blindado(world, "apply --held").ok();
        assert!(!world.exists("b"));
    });
}

#[test]
fn keys_typed_ahead_do_not_answer() {
    let world = World::new();
    world.write("a", "1");
    let mut terminal = Pty::start(world.cage(&["--staged"], "rm a; echo ready; read -r line"));
    terminal.expect("ready");
    // While the test holds the project's lock, the run waits between the cage's end and its question.
    let run = &crate::common::runs(&world)[0];
    let lock = std::fs::File::open(run.join("../../workspace")).unwrap();
    lock.lock().unwrap();
    terminal.send("\n");
    terminal.expect("waiting for another");
    terminal.send("y\n");
    terminal.expect("y\r\n");
    lock.unlock().unwrap();
    terminal.expect("[d]iff:");
    terminal.send("n\n");
    assert_eq!(terminal.wait(), 0);
    assert!(world.exists("a"));
}

#[test]
fn old_build_output_is_saved_up_to_a_limit() {
    let world = World::new();
    world.configure("[workspace]\nsnapshot_limit = \"100 kB\"\n");
    world.write("source", "old".repeat(100_000));
    for (flags, size, is_kept) in [
        (&["--live"][..], 300_000, false),
        (&["--live"], 50_000, true),
        (&["--live", "--snapshot=all"], 300_000, true),
        (&["--live", "--snapshot=sources"], 50_000, false),
    ] {
        world.write("target/big", "x".repeat(size));
        world
            .caged(flags, "echo new >> source; echo new > target/big")
            .ok();
        let undone = blindado(&world, "undo").exits(i32::from(!is_kept));
        assert_eq!(
            undone.stderr.contains("target/big: no copy of it was kept"),
            !is_kept
        );
        assert_eq!(
            (
                world.read("source").len(),
                world.read("target/big").len() == size
            ),
            (300_000, is_kept)
        );
    }
}
