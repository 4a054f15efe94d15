//! Runs that the release left in each state are shown, applied and undone by the present build.
//!
//! The project is judged by what its owner sees, against the same steps with no cage.

use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Background, Run, World, for_each_user, wait_until};
use crate::{blindado, json, with_the_release};

const PROJECT: &str = r#"
    echo one > edited.txt; echo mine > deleted.txt; echo true > tool.sh; seq 1 100000 > large.txt
    echo '{"scripts": {}}' > package.json; echo target > .gitignore; echo KEY=abcdefgh12345678 > .env
    git init -q; git add -A . ':!.env'; git commit -qm start; mkdir target; echo old > target/out"#;
const ORDINARY: &str = "echo two >> edited.txt; git commit -qm work edited.txt; git branch side
    mkdir -p new/empty; echo new > 'new/año.txt'; ln -s edited.txt link; chmod +x tool.sh
    echo more >> large.txt; echo built > target/out";
const NEEDS_A_YES: &str =
    r#"rm deleted.txt; echo '{"scripts": {"postinstall": "true"}}' > package.json"#;
const LOOK: &str = r"
    find . \( -name .git -o -name 'later*' \) -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort
    git log --format=%s; git branch --format='%(refname) %(subject)'
    git --no-optional-locks status --porcelain --branch -- ':!later*'; git fsck --no-dangling 2>&1";

/// How much of the run's work is in the project.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Nothing,
    Ordinary,
    Everything,
}
use Stage::{Everything, Nothing, Ordinary};

/// What the release does, what the project is then like, and what each later command makes of it.
struct Story {
    view: &'static str,
    release: fn(&World, &str),
    left: Stage,
    then: &'static [(&'static str, Stage)],
}

const ALL_THE_WAY: &[(&str, Stage)] = &[
    ("apply", Ordinary),
    ("apply --held", Everything),
    ("undo", Nothing),
    ("undo", Everything),
];
const BACK_AND_FORTH: &[(&str, Stage)] = &[("undo", Nothing), ("undo", Ordinary)];
const DISCARDED: &[(&str, Stage)] = &[("discard", Ordinary), ("undo", Nothing), ("undo", Ordinary)];

fn applied(world: &World, view: &str) {
    world.caged(&[view], &format!("set -e; {ORDINARY}")).ok();
}

fn everything() -> String {
    format!("set -e; {ORDINARY}; {NEEDS_A_YES}")
}

fn held(world: &World, view: &str) {
    world.caged(&[view], &everything()).ok().says("held");
}

fn under_review(world: &World, view: &str) {
    world.caged(&[view, "--review"], &everything()).ok();
}

fn undone(world: &World, view: &str) {
    applied(world, view);
    blindado(world, "undo").ok();
}

/// A run that has done its work, and waits for a line on its standard input.
fn paused(world: &World, view: &str, script: &str) -> Background {
    let mut command = world.cage(
        &[view],
        &format!("{script}; printf .; read -r line || true"),
    );
    let mut run = command.stdin(Stdio::piped()).start();
    let output = run.child().stdout.as_mut().unwrap();
    output.read_exact(&mut [0]).expect("the run ended early");
    run
}

fn killed(world: &World, view: &str) {
    let mut run = paused(world, view, &everything());
    run.signal(Signal::KILL);
    run.finish().exits(-9);
    wait_until("the cage's end", || last_run(world)["running"] == false);
}

/// The limit on a file's size kills `undo` half way, as it writes the large file.
fn killed_while_undoing(world: &World, view: &str) {
    applied(world, view);
    let undo = world.bare("ulimit -c 0; ulimit -f 200; exec blindado undo");
    undo.exits(-Signal::XFSZ.as_raw());
}

fn stories(view: &'static str) -> Vec<Story> {
    let story = |release, left, then| Story {
        view,
        release,
        left,
        then,
    };
    let mut stories = vec![
        story(applied as fn(&World, &str), Ordinary, BACK_AND_FORTH),
        story(held, Ordinary, &ALL_THE_WAY[1..]),
        story(under_review, Nothing, ALL_THE_WAY),
        story(undone, Nothing, &[("undo", Ordinary), ("undo", Nothing)]),
    ];
    stories.extend(match view {
        "--live" => [
            story(killed, Everything, DISCARDED),
            story(killed, Everything, &ALL_THE_WAY[2..]),
        ],
        _ => [
            story(killed, Nothing, ALL_THE_WAY),
            story(held, Ordinary, DISCARDED),
        ],
    });
    stories
}

/// What the owner sees at each stage, when the steps are made with no cage.
struct Oracle([String; 3]);

impl Oracle {
    fn new() -> Self {
        let world = World::new();
        Self([PROJECT, ORDINARY, NEEDS_A_YES].map(|script| {
            world.bare(&format!("set -e; {script}")).ok();
            look(&world)
        }))
    }

    #[track_caller]
    fn check(&self, world: &World, stage: Stage) {
        let (found, expected) = (look(world), &self.0[stage as usize]);
        let diff = similar::TextDiff::from_lines(expected, &found);
        assert!(
            found == *expected,
            "the project should hold {stage:?} of the run:\n{}",
            diff.unified_diff()
        );
    }
}

fn look(world: &World) -> String {
    world.bare(LOOK).stdout
}

fn lines(world: &World, words: &str) -> Vec<Value> {
    json::parse(&blindado(world, words).ok().stdout)
}

fn last_run(world: &World) -> Value {
    let mut runs = lines(world, "runs --json");
    runs.sort_by_key(|run| run["id"].to_string());
    runs.pop().unwrap()
}

/// The run's entry in the list, its log and, unless it was killed, its changes outside `.git`.
fn shown(world: &World, settled: bool) -> Value {
    let mut changes = Vec::new();
    if settled {
        changes = lines(world, "diff --json");
        changes.retain(|change| change["area"] != "git");
        assert!(changes.len() >= 6, "{changes:#?}");
    }
    blindado(world, "log verify").ok();
    serde_json::json!([last_run(world), lines(world, "log --json"), changes])
}

/// Plays a story. With `between`, the present build makes a run of its own in that view first.
fn play(world: &World, oracle: &Oracle, story: &Story, between: Option<&str>) {
    eprintln!("{}, then {between:?} and {:?}", story.view, story.then);
    world.bare(&format!("set -e; {PROJECT}")).ok();
    let (id, settled, old) = with_the_release(world, || {
        (story.release)(world, story.view);
        let run = last_run(world);
        // The release's `diff` would tidy up after a kill, which is to be the present build's job.
        let unsettled = "ls ~/.local/state/blindado/projects/*/workspace/unsettled";
        let settled = world.bare(unsettled).ok().stdout.is_empty();
        let id = run["id"].as_str().unwrap().to_owned();
        (id, settled, shown(world, settled))
    });
    oracle.check(world, story.left);
    let new = shown(world, settled);
    assert!(json::keeps(&old, &new), "{old:#}\nbecame\n{new:#}");

    if let Some(view) = between {
        world.caged(&[view], "echo later > later.txt").ok();
        oracle.check(world, story.left);
    }
    let diff = blindado(world, &format!("diff {id}")).ok().prints("+two");
    assert!(!diff.stdout.contains("abcdefgh"));
    for (command, stage) in story.then {
        blindado(world, &format!("{command} {id}")).ok();
        oracle.check(world, *stage);
    }
    assert_eq!(world.exists("later.txt"), between.is_some());
}

/// Every other story has a run of the present build between its halves.
fn play_once(view: &'static str) {
    let oracle = Oracle::new();
    let between = [None, Some("--live"), None, Some("--staged"), Some("--live")];
    for (story, between) in stories(view).iter().zip(between.into_iter().cycle()) {
        play(&World::new(), &oracle, story, between);
    }
}

#[test]
fn live_runs_are_applied_and_undone() {
    play_once("--live");
}

#[test]
fn staged_runs_are_applied_and_undone() {
    play_once("--staged");
}

#[test]
#[ignore = "slow: every story, for each user, with and without a later run"]
fn every_run_is_applied_and_undone_whatever_came_after_it() {
    let oracle = Oracle::new();
    for story in ["--live", "--staged"].into_iter().flat_map(stories) {
        for between in [None, Some("--live"), Some("--staged")] {
            for_each_user(|world| play(world, &oracle, &story, between));
        }
    }
}

#[test]
fn an_undo_that_was_killed_is_finished() {
    let (oracle, world) = (Oracle::new(), World::new());
    world.bare(&format!("set -e; {PROJECT}")).ok();
    with_the_release(&world, || killed_while_undoing(&world, "--live"));
    assert!(!oracle.0.contains(&look(&world)));
    blindado(&world, "diff").ok();
    oracle.check(&world, Nothing);
    blindado(&world, "apply").ok();
    oracle.check(&world, Ordinary);
}

#[test]
fn undoing_a_conflict_removes_the_copy_and_keeps_the_owner_s_version() {
    let world = World::new();
    world.write("notes.txt", "first\n");
    with_the_release(&world, || {
        let run = paused(&world, "--staged", "echo agent > notes.txt");
        // The release can miss an edit that comes right after its start.
        std::thread::sleep(std::time::Duration::from_millis(100));
        world.write("notes.txt", "owner\n");
        run.finish().ok().says("conflict");
    });
    assert_eq!(world.bare("cat notes.txt*").ok().stdout, "owner\nagent\n");
    blindado(&world, "undo").ok();
    assert_eq!(world.bare("cat notes.txt*").ok().stdout, "owner\n");
}

#[test]
fn pruning_keeps_the_contents_of_the_runs_that_stay() {
    let world = World::new();
    world.configure("[workspace]\nkeep_runs = 3\nkeep_size = \"1 B\"\n");
    world.write("file", "0\n");
    let write = |number: u32| {
        world
            .caged(&["--live"], &format!("echo {number} > file"))
            .ok()
    };
    let kept = with_the_release(&world, || {
        (1..=3).for_each(|number| drop(write(number)));
        last_run(&world)["id"].as_str().unwrap().to_owned()
    });
    (4..=5).for_each(|number| drop(write(number)));
    world.write("file", "3\n");
    blindado(&world, &format!("undo {kept}")).ok();
    assert_eq!(world.read("file"), "2\n");
}
