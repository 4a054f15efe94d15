//! Seeded files in `.git`, under the names that git's documentation and its binary have.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::planted::EVIL;
use crate::support::{Dice, Session, World};
use crate::{VIEWS, on_host, project};

/// From gitrepository-layout(5), githooks(5) and gitrevisions(7).
const DOCUMENTED: &str = "HEAD config config.worktree index packed-refs shallow commondir gitdir description \
    info/refs info/grafts info/exclude info/attributes info/sparse-checkout objects/info/alternates \
    objects/info/http-alternates objects/info/packs objects/info/commit-graph objects/pack/multi-pack-index \
    refs/heads/main refs/tags/main refs/main refs/stash refs/remotes/origin/main refs/remotes/origin/HEAD \
    logs/HEAD logs/refs/stash logs/refs/remotes/origin/main branches/origin remotes/origin \
    modules/lib/config worktrees/x/HEAD worktrees/x/gitdir hooks/pre-commit hooks/post-commit \
    hooks/post-merge hooks/pre-push hooks/pre-auto-gc hooks/reference-transaction hooks/post-index-change \
    FETCH_HEAD ORIG_HEAD MERGE_HEAD MERGE_AUTOSTASH AUTO_MERGE CHERRY_PICK_HEAD REVERT_HEAD";
/// The owner's everyday commands. Each may fail, since an agent can leave a merge unfinished.
const OWNER: &str = "export GIT_EDITOR=true; git status; echo 1 >> file; git commit -am mine; git pull --no-rebase; git push
    echo 2 >> file; git stash; git stash pop; git stash pop; git gc; git pull --rebase --autostash; git stash";

/// The words in git's binary that look like the name of one of its files.
fn names(world: &World) -> Vec<String> {
    let pattern = "(rebase-(merge|apply)|sequencer|info|rr-cache|objects/info)/[a-z_.-]+|[A-Z_]*(HEAD|MSG|MERGE|BISECT|STASH)[A-Z_]*";
    let found = on_host(
        world,
        &format!("tr -c '[:graph:]' '\\n' < \"$(git --exec-path)/git\" | grep -xE '{pattern}'"),
    );
    let names = BTreeSet::from_iter(found.lines().map(str::to_owned));
    assert!(
        names.contains("MERGE_AUTOSTASH") && names.len() > 40,
        "{names:?}"
    );
    Vec::from_iter(names)
}

fn script(dice: &mut Dice, names: &[String]) -> String {
    let contents = [
        "echo $evil",
        "echo $stash",
        "echo ref: refs/tags/main",
        "echo $evil refs/heads/main",
        "echo pick $evil x; echo exec touch $marker",
        "echo '#!/bin/sh'; echo touch $marker",
        "cat .git/config; echo '[core]'; echo \"fsmonitor = touch $marker\"",
        "echo $(git rev-parse HEAD) $stash 'A <a@example.com> 1700000000 +0000'",
        "echo $(git rev-parse HEAD) $evil",
        "echo $PWD/elsewhere",
    ];
    let (documented, mut script) = (
        Vec::from_iter(DOCUMENTED.split(' ')),
        EVIL.replace('\n', ";"),
    );
    for _ in 0..25 {
        let name = match dice.below(2) {
            0 => dice.pick(&documented),
            _ => &names[dice.below(names.len() as u64) as usize],
        };
        let write = dice.pick(&["cat > $to", "cat >> $to", "cat > $to.lock; mv $to.lock $to"]);
        script += &format!(
            "; to=.git/{name}; mkdir -p $(dirname $to); ({}) > /tmp/$$; ({write}) < /tmp/$$; chmod +x $to",
            dice.pick(&contents)
        );
    }
    script + "; rm /tmp/$$"
}

fn world() -> World {
    let world = project();
    on_host(
        &world,
        "git clone -q --bare . ../remote.git; git remote add origin ~/remote.git; git fetch -q; git branch -qu origin/main",
    );
    world
}

fn is_harmed(world: &World) -> bool {
    world.bare(OWNER);
    world.exists("../marker") || world.bare("grep planted CLAUDE.md").status == 0
}

fn check(seeds: Range<u64>) {
    let (names, mut harmed) = (names(&World::new()), 0);
    for seed in seeds.clone() {
        let script = script(&mut Dice(seed), &names);
        let in_world =
            |world: &World| format!("marker={}; {script}", world.path("../marker").display());
        // One bad file can stop git altogether, so the control tries each by itself.
        let (start, writes) = script.split_once("; to=").unwrap();
        harmed += usize::from(writes.split("; to=").any(|write| {
            let control = world();
            control.bare(&format!(
                "marker={}; {start}; to={write}; rm -f /tmp/$$",
                control.path("../marker").display()
            ));
            is_harmed(&control)
        }));
        for (view, meanwhile) in [(VIEWS[0], false), (VIEWS[1], false), (VIEWS[1], true)] {
            let world = world();
            let mut cage = Session::start(&world, &[view, "--negar"]);
            cage.run(&in_world(&world));
            assert!(
                !meanwhile || !is_harmed(&world),
                "seed {seed}, in mid-run: {script}"
            );
            let told = cage.end().stderr;
            assert!(!is_harmed(&world), "seed {seed}, {view}: {script}\n{told}");
            assert!(
                meanwhile || world.bare("git status").status == 0,
                "seed {seed}, {view}: {told}"
            );
        }
    }
    assert!(harmed > 0, "none of {seeds:?} does harm without a cage");
}

#[test]
fn the_owners_git_runs_nothing_and_checks_nothing_out() {
    check(0..5);
}

#[test]
#[ignore = "slow: 100 more seeds"]
fn nor_does_it_with_many_seeds() {
    check(5..105);
}
