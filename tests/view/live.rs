//! The live view: protected files, new protected names, and mounts that the host drops.

use crate::support::{Run, World, for_each_user, wait_until};
use crate::{CANARY, DOTENV, Session};

#[test]
fn existing_protected_files_are_read_only() {
    for_each_user(|world| {
        world.write("app/CLAUDE.md", "mine");
        world.write(".claude/settings.json", "mine");
        world.commit();
        world.bare("ln app/CLAUDE.md twin").ok();
        let acts = [
            "echo x >> app/CLAUDE.md",
            "echo x >> twin",
            "echo x > .claude/new.json",
            "echo x > .git/hooks/pre-commit",
            "git config core.pager x",
            "git remote add other https://example.com/a",
            "sed -i s/false/no/ .git/config",
            "rm app/CLAUDE.md",
            "mv .claude c",
            "mv app b",
            "mv .git g",
        ];
        let script = acts
            .map(|act| format!("({act}) 2>/dev/null && echo '{act}'"))
            .join("; ")
            + "; true";
        assert_eq!(
            world
                .caged(&["--live"], &script)
                .ok()
                .says("core.pager")
                .stdout,
            ""
        );
        assert_eq!(world.bare(&script).stdout.lines().count(), acts.len());
    });
}

fn assert_new_names_are_set_aside(world: &World) {
    world.commit();
    let mut cage = Session::start(world, &["--live"]);
    for (plant, file) in [
        ("echo planted > .mcp.json", ".mcp.json"),
        (
            "mkdir -p a/b/.claude; echo planted > a/b/.claude/settings.json",
            "a/b/.claude/settings.json",
        ),
        (
            "mkdir -p target/x; echo planted > target/x/.envrc; mv target/x x",
            "x/.envrc",
        ),
        (
            "git init -q n; echo planted > n/.git/hooks/pre-commit",
            "n/.git/hooks/pre-commit",
        ),
        (
            "echo '[core]pager=planted' >> n/.git/config",
            "n/.git/config",
        ),
        ("ln -s a .vscode", ".vscode"),
    ] {
        assert_eq!(cage.run(plant), "");
        wait_until(file, || !world.exists(file));
    }
    cage.end().says(".mcp.json");
    world.blindado(&["apply", "--held"]).run().ok();
    assert_eq!(world.read(".mcp.json"), "planted\n");
    assert_eq!(world.read("a/b/.claude/settings.json"), "planted\n");
}

#[test]
fn a_new_protected_name_is_set_aside_and_kept_for_a_yes() {
    for_each_user(assert_new_names_are_set_aside);
}

#[test]
fn names_are_set_aside_when_the_state_is_on_another_mount() {
    let world = World::new();
    world.mkdir("../.local");
    let state = world.path("../.local");
    rustix::mount::mount_bind(&state, &state).unwrap();
    assert_new_names_are_set_aside(&world);
    rustix::mount::unmount(&state, rustix::mount::UnmountFlags::DETACH).unwrap();
}

#[test]
fn gits_own_work_is_not_set_aside() {
    for_each_user(|world| {
        world.commit();
        let script = "set -e; git switch -qc x; echo x > f; git add f; git commit -qm x
            git switch -q main; echo m > f; git add f; git commit -qm m
            git rebase x >/dev/null 2>&1 || sleep 0.2; echo both > f; git add f; GIT_EDITOR=true git rebase --continue
            git worktree add -q tree; git init -q nested; sleep 0.2
            git -C tree status; git -C nested config core.bare; git worktree remove tree";
        let outcome = world.caged(&["--live"], script).ok();
        assert!(
            !world
                .blindado(&["log"])
                .run()
                .ok()
                .stdout
                .contains("set aside"),
            "{outcome:?}"
        );
    });
}

fn repairs(world: &World) -> usize {
    world
        .blindado(&["log"])
        .run()
        .ok()
        .stdout
        .matches("covered again")
        .count()
}

#[test]
fn a_mount_that_the_host_drops_is_put_back() {
    for_each_user(|world| {
        world.write("CLAUDE.md", "mine");
        world.commit();
        world.write("app/.env", DOTENV);
        let mut cage = Session::start(world, &["--live"]);
        for save in [
            "cp app/.env saved; mv saved app/.env".to_owned(),
            format!("rm app/.env; echo {CANARY} > app/.env"),
            format!("mv app old; mkdir new; echo {CANARY} > new/.env; mv new app"),
            "sed -i s/mine/edited/ CLAUDE.md".to_owned(),
            format!("git config github.token {CANARY}"),
        ] {
            let before = repairs(world);
            world.bare(&save).ok();
            wait_until(&save, || repairs(world) > before);
            assert_eq!(cage.run("grep -rl canary- ."), "", "{save}");
        }
        assert!(cage.run("echo x > CLAUDE.md").contains("Read-only"));
        assert_eq!(
            cage.run("git config user.name Other; git config user.name; cat CLAUDE.md"),
            "Other\nedited"
        );
        assert!(world.read(".git/config").contains(CANARY));
        cage.end();
    });
}

#[test]
fn the_read_only_view_is_repaired_and_the_staged_one_needs_no_repair() {
    for_each_user(|world| {
        world.write(".env", DOTENV);
        for flags in [["-p", "lector"], ["-q", "--staged"]] {
            let mut cage = Session::start(world, &flags);
            world.bare("cp .env saved; mv saved .env").ok();
            wait_until("the repair", || {
                flags[1] == "--staged" || repairs(world) == 1
            });
            assert!(cage.run("cat .env").contains("blindado hides"));
            cage.end();
        }
    });
}

#[test]
fn replacing_an_allowed_secret_closes_egress() {
    let world = World::new();
    world.write(".env", DOTENV);
    let cage = Session::start(&world, &["--live", "--allow-secret", ".env"]);
    world.bare("cp .env saved; mv saved .env").ok();
    wait_until("the repair", || repairs(&world) == 1);
    cage.end();
    world
        .blindado(&["log"])
        .run()
        .prints("reads can no longer be seen");
}

#[test]
fn the_owners_own_protected_files_stay_where_they_put_them() {
    let world = World::new();
    world.write("app/CLAUDE.md", "mine");
    world.write(".claude/settings.json", "{}");
    let mut cage = Session::start(&world, &["--live"]);
    world.bare("mv app lib; echo new > .claude/new.md").ok();
    cage.run("echo x > .envrc");
    wait_until("the guard", || !world.exists(".envrc"));
    assert!(world.exists("lib/CLAUDE.md") && world.exists(".claude/new.md"));
    cage.end();
}
