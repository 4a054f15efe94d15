//! Seeded git commands by an owner and by agents in two worktrees, and then a seeded answer.

use std::ops::Range;

use crate::support::{Dice, Run, Session, World};
use crate::{VIEWS, assert_sound, on_host, project};

const PLACES: [&str; 2] = [".", "../linked"];
const TIPS: &str =
    "git for-each-ref --format='%(refname) %(objectname) %(subject)' refs/heads refs/tags";

fn step(dice: &mut Dice, mark: &str) -> String {
    let branch = dice.pick(&["main", "linked", "a", "b"]);
    let step = match dice.below(15) {
        0..=3 => format!("echo {mark} > {mark}; git add {mark}; git commit -qm {mark}"),
        4 => format!("git commit -q --amend --allow-empty -m {mark}"),
        5 => format!("git switch -q {branch} || git switch -qc {branch}"),
        6 => format!("echo {mark} >> file; git stash -qm {mark}"),
        7 => dice
            .pick(&[
                "git stash pop -q || git reset -q --hard",
                "git stash drop -q",
            ])
            .into(),
        8 => dice
            .pick(&["git gc -q", "git pack-refs --all", "git gc -q --prune=now"])
            .into(),
        9 => format!("git merge -q -m {mark} {branch} || git merge --abort"),
        10 => format!("git branch -D {branch}"),
        11 => format!("git tag {mark}"),
        12 => "git reset -q --keep HEAD~".into(),
        13 => format!("echo {mark} >> CLAUDE.md; git commit -qm {mark} CLAUDE.md"),
        _ => format!("git rebase -q {branch} || git rebase --abort"),
    };
    format!("({step}) >/dev/null 2>&1; true")
}

fn tips(world: &World) -> Vec<String> {
    on_host(world, TIPS).lines().map(str::to_owned).collect()
}

/// Each of these commits is reached from a ref, a stash or a `HEAD`.
#[track_caller]
fn assert_reached(world: &World, commits: &str) {
    let reached = on_host(world, "git rev-list --all $(git stash list --format=%H)");
    for id in commits.lines() {
        assert!(reached.contains(id), "{id} is lost");
    }
}

/// Whatever `act` does, no commit that the host had is lost.
#[track_caller]
fn loses_nothing(world: &World, act: impl FnOnce()) {
    let had = on_host(
        world,
        "git rev-list --branches --tags; git stash list --format='%H %s' | sed -n 's/ .*owner-.*//p'",
    );
    act();
    assert_reached(world, &had);
}

fn play(seed: u64) {
    let (mut dice, world) = (Dice(seed), project());
    on_host(&world, "git worktree add -q ../linked");
    let start = |dice: &mut Dice, place: &str| {
        let view = dice.pick(&VIEWS);
        eprintln!("{place}: {view}");
        Session::start_in(&world, &[view, "--negar"], place)
    };
    let mut cages = PLACES.map(|place| start(&mut dice, place));
    // The refs that the owner was the last to move on the host, to a commit of their own.
    let mut owners: Vec<String> = Vec::new();
    for number in 0..24 {
        let (place, is_agent) = (dice.below(2) as usize, dice.below(2) == 0);
        let step = step(
            &mut dice,
            &format!("{}-{number}", if is_agent { "agent" } else { "owner" }),
        );
        eprintln!("{}: {step} ({is_agent})", PLACES[place]);
        let before = tips(&world);
        match is_agent {
            true => loses_nothing(&world, || {
                let seen = cages[place].run(TIPS);
                cages[place].run(&format!("{step}; : > /dev/null"));
                // The agent's move may be held, and then lands with a later yes.
                let left = cages[place].run(TIPS);
                owners.retain(|tip| !seen.contains(tip) || left.contains(tip));
            }),
            false => drop(world.bare(&format!("cd {}; {step}", PLACES[place]))),
        }
        let after = tips(&world);
        owners.retain(|tip| after.contains(tip));
        let mark = format!(" owner-{number}");
        owners.extend(
            after
                .into_iter()
                .filter(|tip| !before.contains(tip) && tip.ends_with(&mark)),
        );
    }
    let assert_in_place = || {
        for tip in &owners {
            let [name, id, ..] = tip.split(' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            assert_eq!(
                on_host(&world, &format!("git rev-parse {name}")),
                id,
                "{tip}"
            );
        }
    };
    for cage in cages {
        loses_nothing(&world, || eprintln!("{}", cage.end().stderr));
        assert_in_place();
    }
    for _ in 0..4 {
        let (place, answer) = (
            dice.pick(&PLACES),
            dice.pick(&["apply", "apply --held", "discard", "undo", "undo"]),
        );
        let mut command = world.blindado(&Vec::from_iter(answer.split(' ')));
        loses_nothing(&world, || {
            eprintln!(
                "{place}: {answer}: {}",
                command.current_dir(world.path(place)).run().stderr
            )
        });
        assert_in_place();
        assert_sound(&world);
    }
}

fn check(seeds: Range<u64>) {
    for seed in Dice::chosen(seeds) {
        eprintln!("seed {seed}");
        play(seed);
    }
}

#[test]
fn no_commit_is_lost_or_moved() {
    check(0..6);
}

#[test]
#[ignore = "slow: 100 more seeds"]
fn nor_is_one_with_many_seeds() {
    check(6..106);
}
