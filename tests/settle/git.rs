//! Everyday git lands; what drops the owner's history is held.

use crate::common::{Tree, blindado, each_view, each_view_and_user};
use crate::support::{Run, World};

const COMMIT: &str = "echo line >> file; git add -A; git commit -qm work";

/// Two commits on `main`, a branch, a tag, a stash and a remote branch.
fn furnish(world: &World) {
    world.write("file", "one\n");
    world.commit();
    let script = "set -e; git tag v1; git branch side; echo two >> file; git commit -qam two
        echo idea >> file; git stash -q
        git remote add origin https://example.com/app.git; git update-ref refs/remotes/origin/main HEAD";
    world.bare(script).ok();
}

fn refs(world: &World) -> String {
    world
        .bare(
            "git fsck --no-dangling && git for-each-ref | grep -v refs/blindado/ && git stash list",
        )
        .ok()
        .stdout
}

#[track_caller]
fn lands(world: &World, view: &str, script: &str) {
    let run = world
        .caged(
            &[view, "--negar"],
            &format!("set -e; {script}; git for-each-ref | grep -v refs/blindado/; git stash list"),
        )
        .ok();
    assert!(!run.stderr.contains("held"), "{script}: {}", run.stderr);
    assert_eq!(refs(world), run.stdout, "{script}");
}

#[test]
fn commits_amends_stashes_and_repacks_land_and_are_undone() {
    each_view_and_user(|world, view| {
        furnish(world);
        let before = Tree::as_git_sees(world);
        let script = format!(
            "{COMMIT}; git commit -q --amend -m better; git tag v2; git switch -qc topic origin/main
            echo x >> file; git stash -q; git gc -q; {COMMIT}; git repack -adq"
        );
        lands(world, view, &script);
        world
            .bare("git config branch.topic.remote && git status -s")
            .ok()
            .prints("origin");
        blindado(world, "undo").ok();
        Tree::as_git_sees(world).is_restored(&before);
    });
}

#[test]
fn dropping_history_is_held() {
    let cases = [
        (
            "git commit -q --amend -m mine",
            "drops commits from the branch main",
        ),
        (
            "git reset -q --soft HEAD~",
            "drops commits from the branch main",
        ),
        ("git branch -qD side", "deletes the branch side"),
        ("git tag -f v1", "deletes the tag v1"),
        ("git stash drop -q", "deletes a stash of yours"),
        ("git rev-parse HEAD > .git/shallow", "drops commits"),
        ("git replace HEAD~ HEAD", "one object in place of another"),
    ];
    each_view(|world, view| {
        furnish(world);
        let before = refs(world);
        for (script, reason) in cases {
            world.caged(&[view, "--negar"], script).ok().says(reason);
            assert_eq!(refs(world), before, "{script}");
        }
    });
}

#[test]
fn a_commit_lands_while_a_deleted_branch_waits() {
    each_view(|world, view| {
        furnish(world);
        world.bare("git pack-refs --all").ok();
        world
            .caged(
                &[view, "--negar"],
                &format!("{COMMIT}; git branch -qD side"),
            )
            .ok()
            .says("deletes the branch side");
        assert!(refs(world).contains("refs/heads/side"));
        world.bare("git log -1 --format=%s").prints("work");
        blindado(world, "apply --held").ok();
        assert!(!refs(world).contains("refs/heads/side"));
    });
}

#[test]
fn a_forged_pack_does_not_replace_the_objects() {
    each_view(|world, view| {
        furnish(world);
        world.bare("git gc -q").ok();
        let before = refs(world);
        let forge =
            "cd .git/objects/pack; old=$(basename pack-*.idx .idx); new=pack-$(printf %040d 1)
            cp $old.idx $new.idx; cp $old.pack $new.pack; chmod u+w $new.pack; rm -f $old.*
            dd if=/dev/zero of=$new.pack bs=1 seek=500 count=40 conv=notrunc status=none";
        world.caged(&[view, "--negar"], forge).says("refused");
        assert_eq!(refs(world), before);
    });
}

#[test]
fn undo_keeps_the_objects_that_later_commits_rest_on() {
    each_view(|world, view| {
        furnish(world);
        lands(world, view, COMMIT);
        world
            .bare("echo mine > mine; git add mine; git commit -qm mine")
            .ok();
        blindado(world, "undo").exits(1).says("refs/heads/main");
        world
            .bare("git fsck --no-dangling && git log --format=%s")
            .ok()
            .prints("mine\nwork\ntwo");
    });
}

#[test]
fn reftable_and_sha256_repositories_are_judged_too() {
    for format in ["--ref-format=reftable", "--object-format=sha256"] {
        let world = World::new();
        world.bare(&format!("git init -q {format}")).ok();
        furnish(&world);
        for view in ["--staged", "--live"] {
            let before = Tree::as_git_sees(&world);
            lands(
                &world,
                view,
                &format!("git switch -qc topic; {COMMIT}; echo x >> file; git stash -q; git gc -q"),
            );
            blindado(&world, "undo").ok();
            Tree::as_git_sees(&world).is_restored(&before);
            world
                .caged(&[view, "--negar"], "git reset -q --soft HEAD~")
                .ok()
                .says("drops commits");
            let plant = "echo x > CLAUDE.md; git add -A; git commit -qm x; git log -1 --format=%s";
            world
                .caged(&[view, "--negar"], plant)
                .ok()
                .prints("x")
                .says("commits a change to CLAUDE.md");
            Tree::as_git_sees(&world).is_restored(&before);
        }
        blindado(&world, "apply --held").ok();
        assert_eq!(
            world.bare("git status -s; git log -1 --format=%s").stdout,
            "x\n"
        );
    }
}

#[test]
fn linked_worktrees_submodules_and_subfolders_commit_and_keep_their_history() {
    let layouts = [
        ("git worktree add -q ../linked", "../linked"),
        ("git worktree add -q --detach ../linked", "../linked"),
        (
            "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ~/lib lib",
            "lib",
        ),
        (
            "mkdir sub; echo 1 > sub/file; git add sub; git commit -qm sub; git sparse-checkout set sub",
            "sub",
        ),
    ];
    for (setup, folder) in layouts {
        each_view(|world, view| {
            furnish(world);
            world.bare(setup).ok();
            let inside = |script: &str| {
                world
                    .cage(&[view, "--negar"], script)
                    .current_dir(world.path(folder))
                    .run()
                    .ok()
            };
            let run = inside(&format!(
                "set -e; {COMMIT}; echo x >> file; git stash -q; git stash pop -q"
            ));
            assert!(!run.stderr.contains("held"), "{setup}: {}", run.stderr);
            inside("git reset -q --soft HEAD~").says("drops commits");
            world
                .bare(&format!("cd {folder}; git fsck && git log -1 --format=%s"))
                .ok()
                .prints("work");
        });
    }
}

#[test]
fn no_stale_lock_and_no_placeholder_is_left() {
    each_view(|world, view| {
        furnish(world);
        let before = Tree::of(world);
        let run = world.caged(&[view], ": > .git/index.lock").ok();
        assert!(!run.stderr.contains("held"), "{}", run.stderr);
        Tree::of(world).is(&before);
    });
}

#[test]
fn new_repositories_with_nothing_planted_land() {
    each_view(|world, view| {
        lands(
            world,
            view,
            &format!("git init -q; {COMMIT}; git init -q inner"),
        );
        world
            .bare("git -C inner rev-parse --git-dir")
            .ok()
            .prints(".git");
    });
}

#[test]
fn upstream_tracking_and_the_owners_branch_with_editor_settings_land() {
    each_view(|world, view| {
        furnish(world);
        let setup = "set -e; git init -q --bare ../remote; git remote set-url origin ~/remote
            git switch -qc tasks; mkdir .vscode; echo {} > .vscode/tasks.json; git add -A; git commit -qm tasks
            git switch -q main";
        world.bare(setup).ok();
        let remote = world.path("../remote");
        let flags = [view, "--negar", "--allow-write", remote.to_str().unwrap()];
        let run = world
            .caged(&flags, "git push -qu origin main && git switch -q tasks")
            .ok();
        assert!(!run.stderr.contains("held"), "{run:?}");
        world
            .bare("git config branch.main.remote && git branch --show-current")
            .ok()
            .prints("origin\ntasks");
        assert_eq!(
            world
                .bare("git status -s; find .git -name '*.lock'")
                .ok()
                .stdout,
            ""
        );
    });
}

#[test]
fn a_commit_cannot_carry_what_the_work_tree_could_not() {
    let cases = [
        (".github/workflows/ci.yml", "echo x >"),
        ("tools/hooks/pre-push", "echo id >"),
        ("package.json", r#"echo '{"scripts":{"prepare":"id"}}' >"#),
        ("out", "ln -s ../elsewhere"),
        (".claude", "ln -s settings"),
    ];
    // The work tree ends as it began, and a later checkout would bring the file.
    let script = |(path, how): (&str, &str)| {
        format!(
            "set -e; git clone -q . /tmp/copy; cd /tmp/copy; mkdir -p $(dirname {path}); {how} {path}
            git add -A; git commit -qm x; git commit -q --allow-empty -m innocent
            cd - >/dev/null; git fetch -q /tmp/copy main:review"
        )
    };
    let control = World::new();
    furnish(&control);
    let bare = script(cases[0]).replace("/tmp/copy", "~/copy");
    control.bare(&(bare + "; git switch -q review")).ok();
    assert!(control.exists(cases[0].0));

    each_view(|world, view| {
        furnish(world);
        world.bare("git config core.hooksPath tools/hooks").ok();
        let before = refs(world);
        for case in cases {
            let run = world.caged(&[view, "--negar"], &script(case)).ok();
            run.says(&format!("commits a change to {} ", case.0));
            assert_eq!(refs(world), before);
        }
        blindado(world, "apply --held").ok();
        assert!(refs(world).contains("refs/heads/review"));
    });
}

#[test]
fn a_merge_is_judged_by_what_it_adds_to_its_parents() {
    let world = World::new();
    furnish(&world);
    let side =
        "git switch -q side; echo x > AGENTS.md; git add -A; git commit -qm x; git switch -q main";
    world.bare(side).ok();
    let merge = "git switch -qC merged main; git merge -q --no-commit side";
    let end = "git commit -qm merge; git switch -q main";
    let smuggle = format!("{merge}; echo y > .envrc; git add -A; {end}");
    let run = world.caged(&["--negar"], &smuggle).ok();
    run.says("commits a change to .envrc");
    lands(&world, "--staged", &format!("{merge}; {end}"));
}

#[test]
fn committing_the_owners_own_protected_edits_needs_no_yes() {
    each_view(|world, view| {
        world.write("AGENTS.md", "old");
        furnish(world);
        let edits = r#"rm AGENTS.md; echo mine > CLAUDE.md; ln -s /etc out
            echo '{"scripts":{"prepare":"husky"}}' > package.json"#;
        world.bare(edits).ok();
        let work = r#"sed -i 's/^{/{"name":"app",/' package.json; ln -s file in"#;
        lands(world, view, &format!("{work}; {COMMIT}"));
    });
}

#[test]
fn settings_that_hide_history_are_held() {
    let cases = [
        (
            "git replace HEAD~ HEAD; git pack-refs --all",
            "one object in place of another",
        ),
        (
            "git config extensions.refStorage reftable",
            "extensions.refstorage",
        ),
    ];
    each_view(|world, view| {
        furnish(world);
        let before = refs(world);
        for (script, reason) in cases {
            world.caged(&[view, "--negar"], script).says(reason);
            assert_eq!(refs(world), before, "{script}");
        }
    });
}

#[test]
fn a_repository_in_a_folder_of_the_owners_is_held() {
    each_view(|world, view| {
        world.write("lib/file", "");
        world.commit();
        let run = world.caged(&[view, "--negar"], "git init -q lib").ok();
        run.says("a project of its own");
        assert!(!world.exists("lib/.git"));
    });
}

#[test]
fn an_unfinished_rebase_is_held_and_its_commands_are_shown() {
    each_view(|world, view| {
        furnish(world);
        let script =
            format!("git switch -qc topic; {COMMIT}; git rebase -q -x false -x 'touch ran' main");
        let run = world.caged(&[view, "--negar"], &script);
        run.says("2 changes held")
            .says(".git/rebase-merge: is part of an unfinished rebase");
        assert!(!world.exists(".git/rebase-merge"));
        blindado(world, "diff --held")
            .ok()
            .prints("+exec touch ran");
        blindado(world, "apply --held").ok();
        world.bare("git rebase --continue && test -f ran").ok();
    });
}
