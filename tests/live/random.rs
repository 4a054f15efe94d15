//! Seeded steps of an owner and of an agent, in turn, in one project.

use std::ops::Range;

use rustix::process::Signal;

use crate::support::{Dice, Pty, Session, Tree, World, wait_until};
use crate::{LIVE, blindado};

const STEPS: u64 = 24;
/// Commits get the same ids with and without the cage.
const PRELUDE: &str =
    "umask 022; export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
const FILES: [&str; 6] = [
    "a",
    "b",
    "src/c",
    "src/é d",
    "CLAUDE.md",
    ".github/workflows/ci.yml",
];
const HISTORY: &str =
    "git for-each-ref refs/heads refs/stash; git symbolic-ref HEAD; git ls-files -s";

/// A project with two branches, and a colleague's clone that is ahead in a workflow.
fn world() -> World {
    let world = World::new();
    let files = FILES.map(|file| format!("seq 30 > '{file}'")).join("; ");
    let script = format!(
        "set -e; {PRELUDE}; mkdir -p src .github/workflows; {files}; git init -q; git add -A; git commit -qm start
         git branch other; git clone -q . ../colleague; cd ../colleague; echo theirs > .github/workflows/new.yml
         git add -A; git commit -qm theirs; cd - >/dev/null; git fetch -q ../colleague main:theirs"
    );
    world.bare(&script).ok();
    world
}

/// One step, which may well fail. Each line that it writes is marked with `who` and the step's number.
fn step(dice: &mut Dice, who: &str, number: u64) -> String {
    // The agent sees an empty file where its deletion of a protected one waits.
    let (file, ordinary) = (dice.pick(&FILES), dice.pick(&FILES[..4]));
    let mark = format!("{who}-{number}-");
    let step = match dice.below(12) {
        0 | 1 => format!("test -f '{file}' && echo {mark} >> '{file}'"),
        2 | 3 => format!("sed -i '{}a {mark}' '{file}'", 1 + dice.below(28)),
        4 => format!("echo {mark} > new-{number}"),
        5 => format!("mv '{ordinary}' moved-{number}"),
        6 => format!("rm '{ordinary}'"),
        7 => format!("git add -A; git commit -qm {mark}"),
        8 => format!("git commit -q --amend -am {mark}"),
        9 => dice
            .pick(&["git stash -q", "git stash pop -q || git reset -q"])
            .to_owned(),
        10 => format!("git switch -q {}", dice.pick(&["main", "other"])),
        _ => "git pull -q --no-rebase --no-edit . theirs || git merge --abort".to_owned(),
    };
    format!("{PRELUDE}; ({step}) >/dev/null 2>&1; true")
}

fn steps(seed: u64) -> Vec<(bool, String)> {
    let mut dice = Dice(seed);
    let turn = |number| {
        let is_agent = dice.below(2) == 0;
        (
            is_agent,
            step(&mut dice, if is_agent { "agent" } else { "owner" }, number),
        )
    };
    (0..STEPS).map(turn).collect()
}

/// Says yes to each question until the host has what the agent sees of the protected files.
fn agree(world: &World, cage: &mut Session) {
    let protected = "cksum CLAUDE.md .github/workflows/* 2>&1";
    wait_until("the drafts", || {
        for line in blindado(world, "pending --json").stdout.lines() {
            let hold: serde_json::Value = serde_json::from_str(line).unwrap();
            blindado(world, &format!("approve {}", hold["id"].as_str().unwrap()));
        }
        cage.run(&format!(
            "{protected}; grep -c \" $PWD/\" /proc/self/mounts"
        )) == world.bare(protected).stdout + "0\n"
    });
}

fn with_every_yes(seed: u64) {
    let (control, world) = (world(), world());
    world.configure("[approvals]\nwait = true\n");
    let mut cage = Session::start(&world, LIVE);
    for (is_agent, step) in steps(seed) {
        eprintln!("agent {is_agent}: {}", &step[PRELUDE.len()..]);
        control.bare(&step);
        if is_agent {
            cage.run(&step);
            agree(&world, &mut cage);
        } else {
            world.bare(&step);
        }
        assert_eq!(world.bare(HISTORY).stdout, control.bare(HISTORY).stdout);
    }
    eprintln!("{}", cage.end().stderr);
    blindado(&world, "apply --held").ok();
    Tree::of(&world)
        .without_git()
        .timeless()
        .is(&Tree::of(&control).without_git().timeless());
    assert_eq!(world.bare(HISTORY).stdout, control.bare(HISTORY).stdout);
}

/// The owner's marks in the work tree, and the owner's commits that a ref reaches. While the agent's first
/// stash waits for a yes, `refs/stash` is a placeholder that names some commit of theirs.
fn owners_work(world: &World) -> Vec<String> {
    let script = "grep -ro --exclude-dir=.git 'owner-[0-9]*-' .; git log --exclude=refs/stash --all --format='%H %s' --grep=^owner-";
    world
        .bare(script)
        .stdout
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Whatever the owner's work was when the agent stopped, it is there after `undo`. If the agent had moved a
/// file or replaced a commit of theirs, it may be back where the owner had it.
#[track_caller]
fn assert_kept(world: &World, kept: &[String]) {
    let now = owners_work(world).join("\n") + &world.bare("git log --all -p --format=").stdout;
    for line in kept {
        let mark = &line[line.find("owner-").unwrap()..];
        assert!(now.contains(mark), "{line} is gone");
    }
    assert_eq!(
        world
            .bare("git fsck --no-dangling 2>&1 | grep -v ^notice")
            .stdout,
        ""
    );
}

fn with_any_end(seed: u64) {
    let world = world();
    world.write(".git/info/exclude", "build\n");
    world.mkdir("build");
    let script = "until [ -e build/end ]; do if [ -e build/step ]; then . build/step; rm build/step; fi; sleep 0.01; done";
    let mut terminal = Pty::start(world.cage(LIVE, script));
    let mut last = Vec::new();
    for (is_agent, step) in steps(seed) {
        eprintln!("agent {is_agent}: {}", &step[PRELUDE.len()..]);
        if is_agent {
            world.write("../step", step);
            world.bare("mv ../step build/step").ok();
            wait_until("the step", || !world.exists("build/step"));
            last.clear();
        } else {
            let before = owners_work(&world);
            world.bare(&step);
            let after = owners_work(&world);
            last.retain(|line| after.contains(line));
            last.extend(after.into_iter().filter(|line| !before.contains(line)));
        }
    }
    let kept = owners_work(&world);
    match seed % 3 {
        0 => terminal.signal(Signal::KILL),
        1 => terminal.signal(Signal::HUP),
        _ => world.write("build/end", ""),
    }
    wait_until("the end", || {
        terminal.send("n\r");
        !blindado(&world, "runs").stdout.contains("running")
    });
    for command in ["diff --names", "discard", "undo"] {
        eprintln!("{command}: {:?}", blindado(&world, command));
        let now = owners_work(&world);
        assert!(
            last.iter().all(|line| now.contains(line)),
            "{last:?} is not all in {now:?}"
        );
    }
    assert_kept(&world, &kept);
}

fn check(seeds: Range<u64>, test: fn(u64)) {
    for seed in Dice::chosen(seeds) {
        eprintln!("seed {seed}");
        test(seed);
    }
}

#[test]
fn with_a_yes_to_each_question_the_result_is_that_of_no_cage() {
    check(0..4, with_every_yes);
}

#[test]
fn however_the_run_ends_the_owners_work_stays() {
    check(0..9, with_any_end);
}

#[test]
#[ignore = "slow: 60 more seeds"]
fn many_seeds_with_every_yes() {
    check(4..64, with_every_yes);
}

#[test]
#[ignore = "slow: 150 more seeds"]
fn many_seeds_with_any_end() {
    check(9..159, with_any_end);
}
