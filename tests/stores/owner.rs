//! The owner's commits stay where they left them, and no commit is lost.

use crate::support::{Pty, Run, Session};
use crate::{assert_sound, blindado, commit, each_view, on_host, project};

const LOG: &str = "git log --format=%s | xargs";

#[test]
fn undo_and_apply_leave_the_owners_later_commits_on_the_branch() {
    let owners = format!(
        "{}; {}; {}; git gc -q --prune=now",
        commit("a"),
        commit("b"),
        commit("c")
    );
    each_view(|world, view| {
        world.caged(&[view, "--negar"], &commit("agent")).ok();
        on_host(world, &owners);
        blindado(world, "undo").exits(1).says("refs/heads/main");
        assert_eq!(on_host(world, LOG), "c b a agent start");
        assert_sound(world);
    });
    each_view(|world, view| {
        world
            .caged(&[view, "--negar", "--review"], &commit("agent"))
            .ok();
        on_host(world, &owners);
        blindado(world, "apply")
            .exits(1)
            .says("`git merge main.blindado-");
        assert_eq!(on_host(world, LOG), "c b a start");
        assert_eq!(
            on_host(world, "git log --format=%s --branches='main.*' | xargs"),
            "agent start"
        );
        assert_sound(world);
    });
}

#[test]
fn undo_in_one_worktree_leaves_the_other_alone() {
    each_view(|world, view| {
        on_host(world, "git worktree add -q ../a; git worktree add -q ../b");
        let start = |name: &str| {
            let script = format!(
                "{}; echo .; read -r line; git pack-refs --all",
                commit(name)
            );
            let mut run = world
                .cage(&[view, "--negar"], &script)
                .current_dir(world.path(format!("../{name}")))
                .stdin(std::process::Stdio::piped())
                .start();
            std::io::Read::read_exact(run.child().stdout.as_mut().unwrap(), &mut [0]).unwrap();
            run
        };
        let (a, b) = (start("a"), start("b"));
        for run in [a, b] {
            assert!(!run.finish().ok().stderr.contains("held"));
        }
        world
            .blindado(&["undo"])
            .current_dir(world.path("../a"))
            .run()
            .ok();
        assert_eq!(
            on_host(
                world,
                &format!("cd ../a; {LOG}; git status -s; cd ../b; {LOG}; git status -s")
            ),
            "start\nb start"
        );
        assert_sound(world);
    });
}

#[test]
fn the_owner_who_commits_meanwhile_stays_where_they_are() {
    let world = project();
    let mut cage = Session::start(&world, &["--staged"]);
    on_host(&world, &commit("mine"));
    assert_eq!(
        cage.run(&format!("git switch -qc topic; {}; {LOG}", commit("agent"))),
        "agent start\n"
    );
    cage.end().says("HEAD and the index stay");
    assert_eq!(
        on_host(
            &world,
            &format!("git status -sb; {LOG}; git log -1 --format=%s topic")
        ),
        "## main\n?? agent\nmine start\nagent"
    );

    // In a live view there is one `HEAD`, as without a cage, and `undo` does not take the owner off it.
    let world = project();
    let mut cage = Session::start(&world, &["--live"]);
    cage.run("git switch -qc topic");
    on_host(&world, &commit("mine"));
    cage.end();
    blindado(&world, "undo").exits(1);
    assert_eq!(
        on_host(&world, &format!("git status -sb; {LOG}")),
        "## topic\nmine start"
    );
}

#[test]
fn a_late_yes_gives_one_side_branch() {
    each_view(|world, view| {
        world
            .caged(
                &[view, "--negar"],
                "echo new > CLAUDE.md; git commit -qam agent",
            )
            .ok()
            .says("held");
        on_host(world, &format!("{}; git gc -q --prune=now", commit("mine")));
        let told = blindado(world, "apply --held").exits(1).stderr;
        assert_eq!(told.matches("conflict").count(), 1, "{told}");
        let merge = told.split('`').nth(1).unwrap();
        assert_eq!(on_host(world, "git branch | wc -l; git diff --cached"), "2");
        on_host(world, &format!("git checkout -q .; {merge} --no-edit"));
        assert_eq!(world.read("CLAUDE.md"), "new\n");
        assert_sound(world);
    });
}

#[test]
fn every_tip_that_leaves_a_branch_is_kept_until_the_run_is_pruned() {
    each_view(|world, view| {
        let kept = "git for-each-ref --format='%(subject)' refs/blindado | sort | xargs";
        let mut terminal = Pty::start(world.cage(&[view], "git commit -q --amend -m amended"));
        assert_eq!(terminal.wait(), 0);
        assert_eq!(on_host(world, &format!("{LOG}; {kept}")), "amended\nstart");
        blindado(world, "undo").ok();
        on_host(
            world,
            "git reflog expire --expire=now --all; git gc -q --prune=now",
        );
        assert_eq!(
            on_host(world, &format!("{LOG}; {kept}")),
            "start\namended start"
        );

        world.configure("[workspace]\nkeep_runs = 1\n");
        world.caged(&[view], "echo x > x").ok();
        on_host(
            world,
            "cd ~/.local/state/blindado/projects/*; touch -d 2000-01-01 runs/* workspace/pruned",
        );
        world.caged(&[view], "true").ok();
        assert_eq!(on_host(world, kept), "");
    });
}

#[test]
fn what_both_have_staged_stays_staged() {
    each_view(|world, view| {
        let mut cage = Session::start(world, &[view]);
        cage.run("echo a > a; git add a");
        on_host(world, "echo b > b; git add b");
        cage.run("echo c > c; git add c");
        cage.end();
        assert_eq!(on_host(world, "git status -s"), "A  a\nA  b\nA  c");
        blindado(world, "undo").ok();
        assert_eq!(on_host(world, "git status -s"), "A  b");
    });
}

#[test]
fn the_agent_finishes_the_owners_rebase_and_the_owner_the_agents() {
    let conflict = "git switch -qc topic; echo a > file; git commit -qam a; git switch -q main; echo b > file; git commit -qam b; git switch -q topic";
    let (begin, finish) = (
        "git rebase main || true",
        "echo c > file; git add file; GIT_EDITOR=true git rebase --continue",
    );
    for agent_begins in [true, false] {
        each_view(|world, view| {
            on_host(world, conflict);
            for (script, is_agents) in [(begin, agent_begins), (finish, !agent_begins)] {
                if is_agents {
                    let mut terminal = Pty::start(world.cage(&[view], script));
                    assert_eq!(terminal.wait(), 0, "{}", terminal.screen());
                } else {
                    on_host(world, script);
                }
            }
            assert_eq!(
                on_host(
                    world,
                    &format!("git status -sb; {LOG}; ls .git | grep rebase || true")
                ),
                "## topic\na b start"
            );
        });
    }
}

#[test]
fn a_stopped_rebase_stays_out_once_the_owner_has_committed() {
    let world = project();
    on_host(
        &world,
        "git switch -qc other; echo a > file; git commit -qam a; git switch -q main; echo b > file; git commit -qam b",
    );
    let mut cage = Session::start(&world, &["--staged"]);
    cage.run("git rebase other");
    on_host(&world, &commit("mine"));
    cage.end();
    assert!(!world.exists(".git/rebase-merge"));
    assert_eq!(on_host(&world, LOG), "mine b start");
}

#[test]
fn clones_split_and_sparse_indexes_and_shallow_history_work_as_without_a_cage() {
    let cases = [
        (
            "true",
            "git clone -q . build/copy; git -C build/copy log -1 >/dev/null; git branch -m main trunk; git branch -m trunk main",
        ),
        (
            "git config core.splitIndex true; git update-index --split-index",
            "true",
        ),
        (
            "mkdir a b; touch a/x b/x; git add -A; git commit -qm more; git sparse-checkout set --sparse-index a",
            "true",
        ),
        (
            "git commit -q --allow-empty -m more; git clone -q --depth 1 file://$PWD ../shallow; rm -rf .git; mv ../shallow/.git .",
            "git gc -q",
        ),
        (
            "git config index.version 4; git update-index --index-version 4",
            "git notes add -m note; git tag -am tag v1",
        ),
    ];
    for (setup, script) in cases {
        let script = format!("set -e; {script}; {}", commit("agent"));
        let state = format!("git status -sb; git ls-files -st; {LOG}");
        let control = project();
        let expected = on_host(&control, &format!("{setup}; {script}; {state}"));
        each_view(|world, view| {
            on_host(world, setup);
            let run = world.caged(&[view, "--negar"], &script).ok();
            assert!(
                !run.stderr.contains("refused") && !run.stderr.contains(" .git"),
                "{setup}: {run:?}"
            );
            assert_eq!(on_host(world, &state), expected, "{setup}");
            blindado(world, "undo").ok();
            assert_eq!(on_host(world, "git status -s"), "", "{setup}");
            assert_sound(world);
        });
    }
}
