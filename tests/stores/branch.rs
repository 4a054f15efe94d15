//! `run --branch`: a checkout of the agent's own, from which only commits come back.

use rustix::process::Signal;

use crate::planted::EVIL;
use crate::support::{Outcome, Run, Session, Tree, World, for_each_user};
use crate::{assert_sound, blindado, commit, furnish, on_host, project};

const PLACE: &str = "git symbolic-ref HEAD; git rev-parse HEAD; cksum .git/index .git/config";

#[track_caller]
fn on_branch(world: &World, name: &str, script: &str) -> Outcome {
    world
        .caged(&["--negar", "--branch", name], &format!("set -e; {script}"))
        .ok()
}

fn log(world: &World, branch: &str) -> String {
    on_host(world, &format!("git log --format=%s {branch} | paste -sd,"))
}

#[test]
fn only_commits_come_back_and_a_second_run_continues() {
    for_each_user(|world| {
        world.write(".gitignore", "node_modules\n*.log\n.env\n");
        world.write("src/old", "old\n");
        furnish(world);
        world.write("node_modules/left-pad/index.js", "dependency\n");
        world.write(".env", "KEY=sk-live-1234567890abcdef\n");
        on_host(
            world,
            "echo uncommitted >> file; echo staged > staged; git add staged",
        );
        let (tree, place) = (Tree::of(world).without_git(), on_host(world, PLACE));
        let script = format!(
            "git status -sb; cat file node_modules/left-pad/index.js; ls -A | xargs; {}
            git mv src lib; rm file; mkdir new; echo x | tee new/left out.log > node_modules/x; git config user.name Agent",
            commit("first")
        );
        let run =
            on_branch(world, "fix/one", &script).says("the commits are on the branch fix/one");
        assert_eq!(
            run.stdout,
            "## fix/one\none\ndependency\n.git .gitignore CLAUDE.md file node_modules src\n"
        );
        assert_eq!(
            log(world, "fix/one"),
            "blindado: what the agent left uncommitted,first,start"
        );
        assert_eq!(
            on_host(world, "git ls-tree -r --name-only fix/one | xargs"),
            ".gitignore CLAUDE.md first lib/old new/left"
        );

        on_branch(
            world,
            "fix/one",
            &format!(
                "git status -s; cat lib/old; test ! -e file; {}",
                commit("second")
            ),
        )
        .prints("old\n");
        assert!(log(world, "fix/one").starts_with("second,blindado"));
        blindado(world, "undo").ok();
        assert!(log(world, "fix/one").starts_with("blindado"));
        Tree::of(world).without_git().is(&tree);
        assert_eq!(on_host(world, PLACE), place);
        assert_sound(world);
    });
}

#[test]
fn the_owners_work_does_not_show_inside() {
    let world = project();
    on_host(
        &world,
        "git switch -qc other; echo a > file; git commit -qam a; git switch -q main; echo b > file; git commit -qam b; ! git merge other",
    );
    let mut cage = Session::start(&world, &["--branch", "topic"]);
    on_host(
        &world,
        &format!(
            "git merge --abort; {}; git gc -q --prune=now; : > .git/index.lock",
            commit("mine")
        ),
    );
    assert_eq!(
        cage.run(&format!("git status -s; ls | xargs; {}", commit("agent"))),
        "CLAUDE.md file\n"
    );
    cage.end();
    assert_eq!(log(&world, "topic"), "agent,b,start");
}

#[test]
fn protected_files_and_rewrites_are_held() {
    let world = project();
    on_branch(&world, "topic", "echo planted > CLAUDE.md").says("commits a change to CLAUDE.md");
    on_branch(
        &world,
        "other",
        &format!("{EVIL}; git reset -q --hard $evil; echo id > .git/hooks/pre-commit"),
    )
    .says("held");
    assert_eq!(
        on_host(&world, "git branch; ls .git/hooks | grep -v sample || true"),
        "* main"
    );
    blindado(&world, "apply --held").ok();
    assert_eq!(
        on_host(&world, "git show other:CLAUDE.md; cat CLAUDE.md"),
        "planted\nrules"
    );
    on_branch(&world, "other", "git reset -q --hard main")
        .says("drops commits from the branch other");
}

#[test]
fn commits_survive_a_switch_and_a_kill() {
    let world = project();
    on_branch(
        &world,
        "a",
        &format!("git switch -qc own; {}", commit("own")),
    );
    assert_eq!(log(&world, "a"), "own,start");
    on_branch(
        &world,
        "b",
        &format!(
            "{}; git switch -qc side HEAD~; {}",
            commit("b"),
            commit("side")
        ),
    )
    .says("kept as refs/blindado/");
    assert_eq!(
        log(&world, "b") + " " + &log(&world, "--glob=refs/blindado"),
        "b,start side,start"
    );

    let mut cage = Session::start(&world, &["--branch", "c"]);
    cage.run("echo left > left");
    cage.0.signal(Signal::KILL);
    cage.0.finish();
    blindado(&world, "apply").ok();
    assert_eq!(on_host(&world, "git show c:left"), "left");
}

#[test]
fn what_cannot_work_is_said() {
    let world = project();
    for (flags, reason) in [
        (&["--branch", "main"][..], "is checked out"),
        (&["--branch", "main/x"], "beside refs/heads/main"),
        (&["--branch", "a b"], "not a name"),
        (&["--branch", "a", "-p", "lector"], "may edit"),
    ] {
        world.caged(flags, "true").exits(125).says(reason);
    }
    World::new()
        .caged(&["--branch", "a"], "true")
        .exits(125)
        .says("needs a git repository");
    on_branch(&world, "idle", "true").says("no commit for the branch idle");
    assert_eq!(on_host(&world, "git branch"), "* main");
}

#[test]
fn worktrees_submodules_reftables_and_tracked_secrets_work() {
    let layouts = [
        ("git worktree add -q ../linked", "../linked", "true"),
        (
            "rm -r .git/logs; git refs migrate --ref-format=reftable",
            ".",
            "true",
        ),
        (
            "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ~/lib lib; git commit -qm lib",
            ".",
            "test -f lib/file",
        ),
        (
            "echo KEY=sk-live-1234567890abcdef > .env; git add .env; git commit -qm key",
            ".",
            "! grep sk- .env",
        ),
    ];
    for (setup, folder, check) in layouts {
        let world = project();
        on_host(&world, setup);
        let script = format!(
            "set -e; {check}; git status -s; echo x > x; git add -A; git commit -qm x; echo y > y"
        );
        let run = world
            .cage(&["--negar", "--branch", "topic"], &script)
            .current_dir(world.path(folder))
            .run()
            .ok();
        assert_eq!(
            run.stdout + &on_host(&world, "git diff --name-only main topic | xargs"),
            "x y",
            "{setup}: {}",
            run.stderr
        );
        assert_sound(&world);
    }
}

#[test]
fn ten_at_once_give_ten_branches_while_the_owner_commits() {
    let world = project();
    let start = |number| {
        let script = format!(
            "set -e; {}; echo left > left-{number}",
            commit(&format!("agent-{number}"))
        );
        world
            .cage(&["--negar", "--branch", &format!("job/{number}")], &script)
            .start()
    };
    let mut runs: Vec<_> = (0..10).map(start).collect();
    let mut commits = 0;
    while runs
        .iter_mut()
        .any(|run| run.child().try_wait().unwrap().is_none())
    {
        commits += 1;
        on_host(
            &world,
            &format!("{}; sleep 0.1", commit(&format!("owner-{commits}"))),
        );
    }
    for (number, run) in runs.into_iter().enumerate() {
        run.finish().ok().says("the commits are on the branch");
        let own = on_host(
            &world,
            &format!("git diff --name-status main...job/{number} | xargs"),
        );
        assert_eq!(own, format!("A agent-{number} A left-{number}"));
    }
    assert_eq!(
        on_host(&world, "git status -s; git rev-list --count main"),
        (commits + 1).to_string()
    );
    assert_sound(&world);
}
