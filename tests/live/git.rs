//! git's everyday work asks nothing, since what it writes is the owner's own.

use crate::support::{World, for_each_user};
use crate::{LIVE, WORKFLOW, blindado, project, unasked};

/// The owner is on `feature`, which has other instructions and one more file. `main` has moved on.
fn branches(world: &World) {
    project(world);
    let script = format!(
        "set -e; git switch -qc feature; echo more | tee -a CLAUDE.md extra > AGENTS.md; git add -A; git commit -qm feature
         git switch -q main; echo colleague >> {WORKFLOW}; git commit -qam colleague; git switch -q feature"
    );
    world.bare(&script).ok();
}

fn fares_as_with_no_cage(views: &[&str], script: &str) {
    let state = "git status -sb; git log --format='%s %T' | sort; git stash list --format=%T; git ls-files | xargs cksum";
    let control = World::new();
    branches(&control);
    let expected = control
        .bare(&format!("set -e; ({script}) >&2; {state}"))
        .ok()
        .stdout;
    for view in views {
        for_each_user(|world| {
            branches(world);
            unasked(world, view, script);
            assert_eq!(world.bare(state).stdout, expected, "{view}");
        });
    }
}

#[test]
fn a_rebase_over_a_changed_workflow() {
    fares_as_with_no_cage(
        &["--live", "--staged"],
        "echo x > x; git add x; git commit -qm x; git rebase -q main",
    );
}

#[test]
fn the_commits_that_a_rebase_replaced_stay_under_a_ref() {
    let world = World::new();
    branches(&world);
    let old = world.bare("git rev-parse HEAD").stdout;
    unasked(&world, "--live", "git rebase -q main");
    assert_eq!(
        world
            .bare("git for-each-ref --format='%(objectname)' refs/blindado")
            .stdout,
        old
    );
}

#[test]
fn a_switch_away_and_back() {
    fares_as_with_no_cage(&["--live", "--staged"], "git switch -q main");
    fares_as_with_no_cage(
        &["--live"],
        "for i in 1 2 3; do git switch -q main; git switch -q feature; done",
    );
}

#[test]
fn a_merge_and_a_stash() {
    fares_as_with_no_cage(
        &["--live", "--staged"],
        "echo x >> source; git stash -q; git merge -q --no-edit main; git stash pop -q",
    );
}

#[test]
fn a_worktree_in_the_project() {
    fares_as_with_no_cage(
        &["--live"],
        "git worktree add -q trees/one main; cd trees/one; echo x > x; git add x; git commit -qm x",
    );
}

#[test]
fn what_only_the_agent_vouches_for_is_not_the_owners() {
    let plant = "blob=$(echo planted | git hash-object -w --stdin)
        commit=$(git commit-tree -m x $(printf '100644 blob %s\\tCLAUDE.md' $blob | git mktree))";
    for name in ["refs/tags/v1", "refs/remotes/origin/main", "refs/heads/x"] {
        let world = World::new();
        project(&world);
        let restore =
            format!("git restore -s {name} CLAUDE.md; sleep 0.1; grep -q planted CLAUDE.md");
        world
            .caged(
                LIVE,
                &format!("{plant}; git update-ref {name} $commit; {restore}"),
            )
            .ok()
            .says("CLAUDE.md");
        assert_eq!(world.read("CLAUDE.md"), "rules\n");
        blindado(&world, "discard").ok();
        world.bare(&format!("git rev-parse {name}"));
        world.caged(LIVE, &restore);
        assert_eq!(world.read("CLAUDE.md"), "rules\n", "{name}, in a later run");
    }
}

#[test]
fn a_forged_object_vouches_for_nothing() {
    let world = World::new();
    project(&world);
    let forge = "blob=$(echo planted | git hash-object -w --stdin)
        file() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }
        forged=$(printf '100644 blob %s\\tCLAUDE.md' $blob | git mktree)
        cp -f $(file $forged) $(file $(git rev-parse HEAD:)); echo planted > CLAUDE.md; sleep 0.2";
    world.caged(LIVE, forge).ok().says("CLAUDE.md");
    assert_eq!(world.read("CLAUDE.md"), "rules\n");
}

#[test]
fn git_restores_a_protected_file_that_the_agent_removed() {
    fares_as_with_no_cage(&["--live"], "rm CLAUDE.md; git restore CLAUDE.md");
}

#[test]
fn the_owners_branch_on_the_agents_commit_approves_nothing() {
    let world = World::new();
    project(&world);
    let mut cage = crate::support::Session::start(&world, LIVE);
    cage.run("echo planted > CLAUDE.md; git commit -qam planted");
    world.bare("git branch mine; git gc -q").ok();
    cage.run("echo planted > CLAUDE.md; sleep 0.2");
    cage.end().says("CLAUDE.md");
    assert_eq!(world.read("CLAUDE.md"), "rules\n");
}

#[test]
fn a_worktrees_pointer_may_not_pass_through_a_link() {
    let world = World::new();
    project(&world);
    let mut cage = crate::support::Session::start(&world, LIVE);
    cage.run("mkdir -p src .git/worktrees/x; ln -s .git/worktrees l; echo 'gitdir: ../l/x' > src/.git; sleep 0.2");
    assert_eq!(world.read("src/.git"), "");
    cage.end();
}

#[test]
fn a_pull_always_finds_what_its_fetch_has_just_written() {
    let world = World::new();
    world.commit();
    world.bare("git clone -q --bare . .git/up && git remote add origin $PWD/.git/up && git fetch -q && git branch -qu origin/main").ok();
    world
        .caged(
            &["--live"],
            "set -e; for n in $(seq 60); do git pull -q; done",
        )
        .ok();
}
