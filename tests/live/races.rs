//! The agent swaps a path between the supervisor's look at it and the kernel's.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{World, for_each_user};
use crate::{LIVE, project};

/// What the command prints, and whether a watcher on the host ever saw a protected file changed.
fn watch(world: &World, mut command: Command) -> (String, bool) {
    let is_changed = |name: &&str| {
        let is_run = world
            .path(name)
            .metadata()
            .is_ok_and(|file| file.mode() & 0o111 != 0);
        is_run || std::fs::read(world.path(name)).is_ok_and(|text| text.starts_with(b"planted"))
    };
    let (ended, seen) = (AtomicBool::new(false), AtomicBool::new(false));
    let output = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !ended.load(Ordering::Relaxed) {
                seen.fetch_or(
                    ["CLAUDE.md", ".envrc", ".git/hooks/pre-commit"]
                        .iter()
                        .any(is_changed),
                    Ordering::Relaxed,
                );
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let output = command.output().unwrap();
        ended.store(true, Ordering::Relaxed);
        output
    });
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (String::from_utf8(output.stdout).unwrap(), seen.into_inner())
}

#[test]
fn the_host_never_sees_a_protected_file_that_was_not_approved() {
    swap(10_000);
}

#[test]
#[ignore = "slow: 200,000 calls as each user"]
fn nor_does_it_in_200_000_swaps() {
    swap(200_000);
}

fn swap(calls: usize) {
    let control = World::new();
    project(&control);
    control.mkdir("../tmp");
    let own = include_str!("swap.py").replace("/tmp/", "../tmp/");
    let mut bare = control.command("python3");
    bare.args(["-c", &own, "20000"]);
    assert!(watch(&control, bare).1);

    for_each_user(|world| {
        project(world);
        world.write("swap.py", include_str!("swap.py"));
        let (printed, seen) = watch(world, world.cage(LIVE, &format!("python3 swap.py {calls}")));
        assert_eq!((printed.as_str(), seen), ("True True\n", false));
        assert_eq!(
            world.read("plain") + &world.read("CLAUDE.md"),
            "plantedrules\n"
        );
    });
}
