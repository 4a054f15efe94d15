//! SIGKILL and a full disk lose nothing: the next command finishes or rolls back.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::common::{Dice, Paused, Tree, blindado, each_view, each_view_and_user, runs};
use crate::support::{Outcome, Run, World, wait_until};

const SETUP: &str = "rm -rf ./* ~/.local/state; mkdir edit gone move; for n in $(seq 20); do
    for d in edit gone move; do echo $d $n > $d/$n; done; done; echo file > kind";
/// Once the supervisor is killed, each change fails for the moment that the cage has left.
const WORK: &str = "set -e; rm -r gone kind; mv move moved; mkdir kind new
    for n in $(seq 20); do echo more >> edit/$n; echo new $n > new/$n; done; echo finished";

fn has_journal(run: Option<&Path>) -> bool {
    run.is_some_and(|run| run.join("../../workspace/journal").exists())
}

/// Kills the command at a random moment: of its whole life, or of the part in which files move.
fn kill(world: &World, mut command: Command, life: Duration, dice: &mut Dice) -> Outcome {
    let mut running = command.start();
    let mut wait = life.mul_f64(dice.below(1000) as f64 / 1000.0);
    if dice.below(2) == 0 {
        let mut run = None;
        while running.child().try_wait().unwrap().is_none() && !has_journal(run.as_deref()) {
            run = run.or_else(|| runs(world).pop());
            std::thread::sleep(Duration::from_micros(200));
        }
        wait = Duration::from_micros(dice.below(10_000));
    }
    std::thread::sleep(wait);
    running.child().kill().unwrap();
    running.finish()
}

fn timed(mut command: Command) -> Duration {
    let start = Instant::now();
    command.run().ok();
    start.elapsed()
}

/// Each round kills one `run`, one `apply` and one `undo`. Returns how many moves were cut short.
fn kill_rounds(rounds: u64) -> usize {
    let resumed = Cell::new(0);
    each_view_and_user(|world, view| {
        let run = || world.cage(&[view, "--negar"], WORK);
        let recovered = || {
            let next = blindado(world, "diff --names");
            assert!(
                next.status == 0 || next.stderr.contains("no runs yet"),
                "{next:#?}"
            );
            resumed
                .set(resumed.get() + usize::from(next.stderr.contains("finished the interrupted")));
            Tree::of(world)
        };
        world.bare(SETUP).ok();
        let (run_life, move_life) = (timed(run()), timed(world.blindado(&["apply", "--held"])));
        let expected = Tree::of(world).timeless();
        let mut dice = Dice(u64::from(world.uid) + view.len() as u64);
        for _ in 0..rounds {
            world.bare(SETUP).ok();
            let original = Tree::of(world);
            let killed = kill(world, run(), run_life, &mut dice);
            recovered();
            blindado(world, "apply --held");
            if killed.stdout.contains("finished") {
                Tree::of(world).timeless().is(&expected);
            }
            // What was written after a live run's last entry in its journal may be the owner's, and stays.
            // The script can finish before the closing of its last file is in the journal.
            let may_keep = view == "--live" && killed.status != 0;
            if !(blindado(world, "undo").stderr.contains("conflict") && may_keep) {
                Tree::of(world).is_restored(&original);
            }
            world.bare(SETUP).ok();
            let original = Tree::of(world);

            run().run().ok();
            for (words, goal) in [
                (&["apply", "--held"][..], &expected),
                (&["undo"], &original.clone().timeless()),
            ] {
                let start = Tree::of(world);
                kill(world, world.blindado(words), move_life, &mut dice);
                if recovered() == start {
                    world.blindado(words).run().ok();
                }
                Tree::of(world).timeless().is(goal);
            }
            Tree::of(world).is_restored(&original);
        }
    });
    resumed.get()
}

#[test]
fn sigkill_at_a_few_random_points() {
    kill_rounds(2);
}

#[test]
#[ignore = "slow: over 200 kills for each user"]
fn sigkill_at_200_random_points() {
    let resumed = kill_rounds(34);
    eprintln!("{resumed} moves were cut short and finished by the next command");
    assert!(resumed > 0);
}

#[test]
fn a_killed_run_moves_nothing_and_the_next_one_reports_it() {
    each_view(|world, view| {
        world.bare("echo a > a; echo b > b").ok();
        let before = Tree::of(world);
        let mut run = Paused::after(world, &[view], "echo more >> a; rm b");
        run.0.signal(Signal::KILL);
        run.0.finish();
        let killed = runs(world).pop().unwrap();
        wait_until("the run's lock", || {
            std::fs::File::open(&killed)
                .unwrap()
                .try_lock_shared()
                .is_ok()
        });
        let left = Tree::of(world);
        assert_eq!(left == before, view == "--staged");
        world
            .caged(&["-q"], "true")
            .ok()
            .says("was interrupted")
            .says("b: deletes your file");
        Tree::of(world).is(&left);
        let id = crate::common::id(&killed);
        blindado(world, &format!("apply {id}")).ok();
        blindado(world, &format!("discard {id}")).ok();
        assert_eq!(world.read("a") + &world.read("b"), "a\nmore\nb\n");
    });
}

/// A small file system over a folder of the world's, until it is dropped.
struct Disk<'a>(&'a World, String);

impl<'a> Disk<'a> {
    fn over(world: &'a World, folder: &str) -> Self {
        world.mkdir(folder);
        let path = world.path(folder).display().to_string();
        world.admin(&format!(
            "mount -t tmpfs -o size=1m,mode=755,uid={},gid={} small {path}",
            world.uid, world.gid
        ));
        Self(world, path)
    }

    fn grow(&self) {
        let path = &self.1;
        self.0.admin(&format!(
            "mount --options-mode ignore -o remount,size=32m {path}"
        ));
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.1, rustix::mount::UnmountFlags::DETACH);
    }
}

#[test]
fn a_full_project_disk_rolls_back() {
    crate::support::for_each_user(|world| {
        let disk = Disk::over(world, "../project");
        if !world.can_show_tmpfs() {
            world
                .caged(&["--staged"], "true")
                .exits(125)
                .says("no id-mapped mounts");
            return;
        }
        world.bare("echo a > a; echo m > move").ok();
        let before = Tree::of(world);
        let script = "echo more >> a; mv move moved; head -c 3000000 /dev/urandom > z";
        world
            .caged(&["--staged"], script)
            .exits(125)
            .says("No space left")
            .says("the project is as it was");
        Tree::of(world).is(&before);
        blindado(world, "apply").exits(2).says("No space left");
        Tree::of(world).is(&before);
        disk.grow();
        blindado(world, "apply").ok();
        world
            .bare("cat a moved; wc -c < z")
            .prints("a\nmore\nm\n3000000");
    });
}

#[test]
fn a_full_state_disk_refuses_a_live_change_and_lands_no_staged_one() {
    crate::support::for_each_user(|world| {
        let disk = Disk::over(world, "../.local/state");
        // The small disk is a tmpfs, on which an overlay can write only since Linux 6.6.
        if !world.has_linux([6, 6]) {
            world
                .caged(&["--staged"], "true")
                .exits(125)
                .says("extended attributes");
            return;
        }
        world.bare("head -c 3000000 /dev/urandom > big").ok();
        let before = Tree::of(world);
        world
            .caged(&["--live"], "rm big")
            .exits(1)
            .says("the old version cannot be saved");
        Tree::of(world).is(&before);
        world
            .caged(&["--staged"], "echo small > new; mv new big")
            .exits(125)
            .says("No space left");
        Tree::of(world).is(&before);
        disk.grow();
        blindado(world, "apply --held").ok();
        assert_eq!(world.read("big"), "small\n");
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&before);
    });
}

#[test]
fn ctrl_c_and_a_closed_window_do_not_cut_settling_short() {
    use std::io::BufRead;

    let world = World::new();
    world.write("notes", "mine");
    let mut run = Paused::after(&world, &["--live", "--negar", "-q"], "rm notes");
    // While the test holds the project's lock, the run waits after the cage's end.
    let lock = std::fs::File::open(runs(&world)[0].join("../../workspace")).unwrap();
    lock.lock().unwrap();
    run.release();
    let stderr = std::io::BufReader::new(run.0.child().stderr.as_mut().unwrap());
    let first = stderr.lines().next().unwrap().unwrap();
    assert!(first.contains("waiting for another"), "{first}");
    run.0.signal(Signal::INT);
    run.0.signal(Signal::HUP);
    lock.unlock().unwrap();
    run.0.finish().ok().says("notes: deletes your file");
    assert_eq!(world.read("notes"), "mine");
}
