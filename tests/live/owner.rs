//! What the owner does while the agent runs is never held, put back or undone.

use rustix::process::Signal;

use crate::support::{Session, Tree, World, for_each_user};
use crate::{LIVE, blindado, project};

const HISTORY: &str =
    "git for-each-ref; git reflog; git status --porcelain; git fsck --no-dangling 2>&1";

#[test]
fn an_amend_a_commit_and_a_pull_stay() {
    for_each_user(|world| {
        project(world);
        let colleague = "git clone -q . ../other; cd ../other; echo theirs > AGENTS.md; git add -A; git commit -qm theirs";
        world.bare(colleague).ok();
        let cage = Session::start(world, LIVE);
        let work = "set -e; git pull -q ../other; git commit -q --amend -m amended; rm CLAUDE.md
            git commit -qam mine; echo mine > CLAUDE.local.md; git config core.pager less";
        world.bare(work).ok();
        let (tree, history) = (Tree::of(world).without_git(), world.bare(HISTORY).stdout);
        assert!(!cage.end().stderr.contains("held"));
        blindado(world, "undo").ok().says("changed nothing");
        Tree::of(world).without_git().is(&tree);
        assert_eq!(world.bare(HISTORY).stdout, history);
    });
}

#[test]
fn diff_and_undo_cover_the_agents_changes_alone() {
    for_each_user(|world| {
        project(world);
        let mut cage = Session::start(world, LIVE);
        cage.run("mkdir new; echo agent > new/agents");
        world.write("new/owners", "mine");
        cage.end();
        assert_eq!(
            blindado(world, "diff --names").stdout,
            "added    new/agents  (applied)\n"
        );
        blindado(world, "undo").ok();
        assert!(world.exists("new/owners") && !world.exists("new/agents"));
    });
}

/// Lets the agent and the owner edit `source` in turn, and then undoes the run.
fn edit_in_turn(world: &World, edits: &[&str]) -> crate::support::Outcome {
    project(world);
    let mut cage = Session::start(world, LIVE);
    for (turn, edit) in edits.iter().enumerate() {
        match turn % 2 {
            0 => assert_eq!(cage.run(edit), ""),
            _ => drop(world.bare(edit).ok()),
        }
    }
    cage.end();
    blindado(world, "undo")
}

#[test]
fn undo_takes_the_agents_part_out_of_a_shared_file() {
    let edits = [
        "sed -i s/^1$/agent/ source",
        "echo owner >> source",
        "sed -i s/^10$/agent/ source",
        "sed -i s/^5$/owner/ source",
    ];
    for turns in 2..=4 {
        let world = World::new();
        edit_in_turn(&world, &edits[..turns]).ok();
        let text = world.read("source");
        assert_eq!(
            (text.matches("agent").count(), text.matches("owner").count()),
            (0, turns / 2),
            "{text}"
        );
        assert!(text.starts_with("1\n") && text.contains("\n10\n"), "{text}");
        blindado(&world, "undo").ok();
        let text = world.read("source");
        assert_eq!(
            (text.matches("agent").count(), text.matches("owner").count()),
            (turns.div_ceil(2), turns / 2),
            "{text}"
        );
    }
}

#[test]
fn both_versions_stay_where_the_edits_meet() {
    let edits = [
        "sed -i 1s/.*/agent/ source",
        "sed -i 1s/.*/owner/ source",
        "echo agent >> source",
    ];
    for turns in [2, 3] {
        let world = World::new();
        edit_in_turn(&world, &edits[..turns])
            .exits(1)
            .says("conflict");
        world
            .bare("set -e; (echo owner; seq 2 20) | cmp - source; seq 20 | cmp - source.blindado-*")
            .ok();
    }
}

#[test]
fn undo_does_not_bring_back_what_the_owner_moved() {
    let world = World::new();
    edit_in_turn(&world, &["echo agent >> source", "mv source moved"]).exits(1);
    assert!(!world.exists("source") && world.read("moved").contains("agent"));
}

#[test]
fn a_file_that_both_have_open_is_left_to_the_owner() {
    let world = World::new();
    project(&world);
    let script = "exec 3>> source; echo agent >&3; until [ -e go ]; do :; done; exec 3>&-";
    let mut run = crate::support::Run::start(&mut world.cage(LIVE, script));
    crate::support::wait_until("the write", || world.read("source").contains("agent"));
    // Both close the file before the supervisor can read of either.
    run.signal(Signal::STOP);
    world.bare("echo owner >> source; : > go; sleep 0.3").ok();
    run.signal(Signal::CONT);
    run.finish();
    blindado(&world, "undo").exits(1);
    assert!(world.read("source").contains("owner"));
}

#[test]
fn a_commit_on_top_of_the_agents_survives_undo() {
    let world = World::new();
    project(&world);
    let mut cage = Session::start(&world, LIVE);
    cage.run("git switch -qc agent; echo a > a; git add a; git commit -qm agent");
    world
        .bare("echo o > o; git add o; git commit -qm owner")
        .ok();
    cage.end();
    blindado(&world, "undo");
    let state = world.bare("git log --format=%s; git fsck --no-dangling 2>&1; git status -s; find .git -name '*blindado*'");
    assert_eq!(state.stdout, "owner\nagent\nstart\n D a\n");
}

#[test]
fn after_a_kill_the_journal_still_tells_the_two_apart() {
    for_each_user(|world| {
        project(world);
        let mut cage = Session::start(world, LIVE);
        cage.run("echo agent > agents; rm source; echo planted > .envrc; sleep 0.1");
        world.write("during", "mine");
        cage.0.signal(Signal::KILL);
        cage.0.finish();
        world.write("after", "mine");
        blindado(world, "undo").ok().says("interrupted");
        assert_eq!(world.bare("git status -s").stdout, "?? after\n?? during\n");
    });
}

#[test]
fn contents_that_were_deleted_from_the_state_are_saved_afresh() {
    let world = World::new();
    project(&world);
    world
        .bare("head -c 5000000 /dev/urandom > large; cp large ../large")
        .ok();
    world.caged(LIVE, "touch source large").ok();
    world
        .bare("cd ~/.local/state/blindado/projects/*; rm -r workspace/contents runs/*/pack")
        .ok();
    world
        .caged(LIVE, "rm source large")
        .ok()
        .says("deletes your file");
    world
        .bare("seq 20 | cmp - source && cmp large ../large")
        .ok();
}

#[test]
fn what_a_server_of_the_owners_writes_is_not_the_agents() {
    use std::io::Write;
    let world = World::new();
    world.write("log", "first\n");
    let mut server = std::fs::File::options()
        .append(true)
        .open(world.path("log"))
        .unwrap();
    let mut cage = Session::start(&world, LIVE);
    cage.run(": <> log");
    server.write_all(b"second\n").unwrap();
    cage.end();
    blindado(&world, "undo");
    assert_eq!(world.read("log"), "first\nsecond\n");
}
