//! The supervisor is killed, or its disk is full.

use std::time::Instant;

use rustix::process::Signal;

use crate::support::{Run, Server, World, for_each_user};
use crate::{READING, next_line, processes, wait_for_no_process};

const STUBBORN: &str = "trap '' HUP TERM PIPE; setsid -f sleep 600; echo; exec sleep 600";

/// The moments are spread over the time that a start takes here.
fn killed_while_starting(moments: u32) {
    for_each_user(|world| {
        world.write("kept", "old");
        let begun = Instant::now();
        let mut whole = world.cage(&[], STUBBORN).start();
        next_line(&mut whole);
        let start = begun.elapsed();
        assert_eq!(processes(world).len(), 4);
        drop(whole);

        for moment in 0..moments {
            let view = ["--staged", "--live"][moment as usize % 2];
            let mut run = world.cage(&[view], STUBBORN).start();
            std::thread::sleep(start * moment / moments);
            run.signal(Signal::KILL);
            wait_for_no_process(world);
        }
        world.caged(&[], "echo new > added").ok();
        assert_eq!(world.read("kept") + &world.read("added"), "oldnew\n");
    });
}

#[test]
fn a_killed_supervisor_takes_its_cage_along() {
    killed_while_starting(10);
}

#[test]
#[ignore = "slow: 600 kills"]
fn a_supervisor_killed_at_any_moment_takes_its_cage_along() {
    killed_while_starting(300);
}

/// With ever more room, the disk runs out at each step of a run in turn.
#[test]
fn however_little_room_the_log_has_nothing_leaves_unlogged_and_nothing_is_lost() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.write("kept", "old");
    let state = world.path("../.local/state");
    world.mkdir(&state);
    let state = state.display();
    let script = "curl -s http://a.test/[1-20] >/dev/null; echo new > kept";
    let flags = [READING, &["--live", "--caches=empty"]].concat();
    for pages in 1.. {
        assert!(pages < 200, "no run succeeds");
        let size = pages * 4096;
        world.admin(&format!(
            "mount -t tmpfs -o size={size},mode=777 none {state}"
        ));
        let before = server.requests().len();
        let outcome = world.caged(&flags, script);
        let sent = server.requests().len() - before;
        let count =
            format!("cat {state}/blindado/projects/*/runs/*/audit.jsonl | grep -c 'GET a.test'");
        let logged: usize = world.bare(&count).stdout.trim().parse().unwrap();
        assert!(sent <= logged, "{sent} sent, {logged} logged: {outcome:#?}");
        let is_whole = outcome.status == 0 && outcome.stderr.is_empty();
        assert!(
            is_whole || outcome.stderr.contains("No space left"),
            "{outcome:#?}"
        );
        // The shell exits with 2 if its write is refused.
        assert!([0, 2, 125].contains(&outcome.status), "{outcome:#?}");

        // With room again, what the run did can be undone.
        world.admin(&format!("mount -o remount,size=64m {state}"));
        if world.read("kept") != "old" {
            world.blindado(&["undo"]).run().ok();
        }
        assert_eq!(world.read("kept"), "old", "{outcome:#?}");
        world.caged(&flags, "true").ok();
        world.admin(&format!("umount -l {state}"));
        if is_whole {
            assert!(sent == 20 && pages > 3);
            break;
        }
    }
}
