//! What the owner, or another run, changed meanwhile is never overwritten.

use crate::common::{Paused, Tree, VIEWS, blindado, each_view, id, runs};
use crate::support::{World, for_each_user};

#[test]
fn an_edit_during_a_staged_run_keeps_both_versions() {
    for_each_user(|world| {
        world.bare("echo start > both; echo start > doomed").ok();
        let run = Paused::after(
            world,
            &["-q"],
            "echo agent > both; echo agent > new; echo agent > alone; rm doomed",
        );
        world
            .bare("echo owner > both; echo owner > new; echo owner > doomed")
            .ok();
        let owners = Tree::of(world);
        run.finish().ok().says("conflict: you changed both");
        blindado(world, "apply --held")
            .exits(1)
            .says("doomed meanwhile, so it stays as it is");
        world
            .bare("cat both new doomed both.blindado-* new.blindado-* alone")
            .prints("owner\nowner\nowner\nagent\nagent\nagent\n");
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&owners);
    });
}

#[test]
fn undo_keeps_later_edits_and_can_itself_be_undone() {
    each_view(|world, view| {
        world.bare("echo start > a; echo start > b").ok();
        world
            .caged(
                &[view],
                "echo agent > a; echo agent > b; mkdir d; echo agent > d/new",
            )
            .ok();
        world.bare("echo owner > a; echo owner > d/mine").ok();
        let edited = Tree::of(world);
        blindado(world, "undo")
            .exits(1)
            .says("conflict: you changed a");
        world
            .bare("cat a a.blindado-* b d/*")
            .prints("owner\nstart\nstart\nowner\n");
        blindado(world, "undo").ok();
        Tree::of(world).is_restored(&edited);
    });
}

#[test]
fn git_status_on_the_host_is_no_conflict_and_a_commit_there_is_one() {
    let world = World::new();
    world.write("file", "one\n");
    world.commit();
    let run = Paused::after(&world, &[], "echo a > a; git add a; git commit -qm agent");
    world.bare("touch -d @1000000000 file; git status").ok();
    assert!(!run.finish().ok().stderr.contains("conflict"));
    assert_eq!(world.bare("git status -s").ok().stdout, "");

    let run = Paused::after(&world, &[], "echo b > b; git add b; git commit -qm second");
    world
        .bare("echo c > c; git add c; git commit -qm owner")
        .ok();
    run.finish().ok().says("`git merge main.blindado-");
    world
        .bare("git fsck && git branch --format='%(subject)'")
        .ok()
        .prints("owner\nsecond\n");
}

#[test]
fn two_runs_at_once_lose_nothing() {
    for (first, second) in [
        (VIEWS[0], VIEWS[0]),
        (VIEWS[0], VIEWS[1]),
        (VIEWS[1], VIEWS[1]),
    ] {
        for_each_user(|world| {
            world.write("shared", "start\n");
            let work = |name| {
                format!(
                    "echo {name} >> shared; for n in $(seq 40); do echo {name} $n > {name}$n; done"
                )
            };
            let mut both = [
                Paused::after(world, &[first], &work("one")),
                Paused::after(world, &[second], &work("two")),
            ];
            blindado(world, "undo").exits(2).says("has not ended yet");
            both.iter_mut().for_each(Paused::release);
            both.into_iter().for_each(|run| drop(run.0.finish().ok()));
            world
                .bare("cat one* two* | sort -u | wc -l; cat shared*")
                .prints("80\n")
                .prints("\none\n")
                .prints("\ntwo\n");
            for run in runs(world).iter().rev() {
                blindado(world, &format!("undo {}", id(run)));
            }
            world
                .bare("grep -Lx -e one -e two shared* | xargs cat; ls one* two* | wc -l")
                .prints("start\n")
                .prints("0\n");
        });
    }
}

#[test]
fn the_owners_edits_to_protected_files_are_no_part_of_a_live_run() {
    for_each_user(|world| {
        for file in [
            "CLAUDE.md",
            "AGENTS.md",
            ".idea/workspace.xml",
            ".idea/linked",
        ] {
            world.write(file, "old\n");
        }
        world.bare("ln .idea/linked twin").ok();
        let script = "echo agent > work; echo agent > twin || true";
        let run = Paused::after(world, &["--live", "--negar"], script);
        let saves = "echo mine > CLAUDE.md; sed -i s/old/mine/ .idea/workspace.xml
            sed -i s/old/mine/ AGENTS.md; sed -i s/old/mine/ AGENTS.md";
        world.bare(saves).ok();
        let said = run.finish().ok().stderr;
        assert!(!said.contains(".md") && !said.contains(".idea"), "{said}");
        assert_eq!(
            world.read("AGENTS.md") + &world.read(".idea/linked"),
            "mine\nold\n"
        );
        blindado(world, "undo").ok();
        assert!(!world.exists("work"));
        assert_eq!(
            world.read("CLAUDE.md") + &world.read(".idea/workspace.xml"),
            "mine\nmine\n"
        );
    });
}
