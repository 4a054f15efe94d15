//! Worktrees, submodules, sparse checkouts, subfolders, and places that are no project.

use crate::support::{Outcome, Run, World, for_each_user};
use crate::{CANARY, DOTENV, assert_hidden, in_each_view};

const WORK: &str = "set -e; echo 1 > new; git add -A; git stash -q; git stash pop -q; git add -A; git commit -qm caged";
const PLANT: &str = r#"git=$(git rev-parse --git-common-dir)
    echo x > "$git/hooks/pre-commit"; git config core.fsmonitor x; echo '[a]b=x' >> "$git/config"; true"#;

fn caged_in(world: &World, folder: &str, view: &str, script: &str) -> Outcome {
    world
        .cage(&[view], script)
        .current_dir(world.path(folder))
        .run()
}

#[track_caller]
fn assert_works_and_stays_protected(world: &World, folder: &str, view: &str) {
    let on_host = |script: &str| world.bare(&format!("cd {folder}; {script}")).stdout;
    let planted = r#"git config --get-regexp 'fsmonitor|a\.b'; cat "$(git rev-parse --git-path hooks/pre-commit)""#;
    caged_in(world, folder, view, WORK).ok();
    assert_eq!(
        on_host("git log -1 --format=%s; git status --porcelain"),
        "caged\n"
    );
    caged_in(world, folder, view, PLANT).ok();
    assert_eq!(on_host(planted), "");
    on_host(PLANT);
    assert_eq!(on_host(planted).lines().count(), 3);
}

#[test]
fn a_linked_worktree() {
    in_each_view(|world, view| {
        world.commit();
        world.write("notes", CANARY);
        world
            .bare("git worktree add -q ../linked; git worktree add -q ../sibling")
            .ok();
        assert_hidden(
            &caged_in(
                world,
                "../linked",
                view,
                "git worktree prune; cat ../project/notes",
            )
            .fails(),
        );
        world.bare("cd ../sibling && git status").ok();
        assert_works_and_stays_protected(world, "../linked", view);
    });
}

#[test]
fn a_submodule() {
    in_each_view(|world, view| {
        world.commit();
        world.bare("git clone -q . ../lib && git -c protocol.file.allow=always submodule -q add ~/lib lib").ok();
        world.write("lib/.env", DOTENV);
        assert_eq!(world.caged(&[view], "cd lib; git add -An").ok().stdout, "");
        world.bare("rm lib/.env").ok();
        assert_works_and_stays_protected(world, "lib", view);
    });
}

#[test]
fn a_subfolder_of_a_sparse_checkout() {
    in_each_view(|world, view| {
        world.write("in/a", "a");
        world.write("out/b", "b");
        world.commit();
        world.bare("git sparse-checkout set --sparse-index in").ok();
        assert_works_and_stays_protected(world, "in", view);
        world.bare("git ls-tree -r HEAD").prints("out/b");
    });
}

#[test]
fn a_forged_pointer_grants_nothing() {
    let world = World::new();
    world.bare(&format!("git init -q ../other && cd ../other && git commit -q --allow-empty -m {CANARY} && git worktree add -q ../real")).ok();
    let forgeries = [
        "echo gitdir: ~/other/.git > .git",
        "echo gitdir: ~/other/.git/worktrees/real > .git",
        "ln -s ~/other/.git .git",
        "git init -q; echo ~/other/.git > .git/commondir",
        "mkdir -p own; echo ~/other/.git > own/commondir; echo $PWD/.git > own/gitdir; \
         echo 'ref: refs/heads/main' > own/HEAD; echo gitdir: own > .git",
    ];
    for forgery in forgeries {
        world
            .bare(&format!("rm -rf .git; {forgery}; git log"))
            .prints(CANARY);
        assert_hidden(&world.caged(&[], "git log; ls ~/other").fails());
    }
}

#[test]
fn what_gits_config_names_is_protected() {
    in_each_view(|world, view| {
        world.write("tools/hooks/pre-commit", "old");
        world.write("shared.cfg", "# old");
        world.write("docs/rules.md", "old");
        world.commit();
        let named = "git config core.hooksPath tools/hooks; git config include.path ../shared.cfg
            git config --add include.path ../absent.cfg; ln -s docs/rules.md CLAUDE.md";
        world.bare(named).ok();
        let files =
            "tools/hooks/pre-commit tools/hooks/pre-push shared.cfg absent.cfg docs/rules.md";
        let plant = format!("for file in {files}; do echo '# new' > $file; done; true");
        let planted = || {
            world
                .bare(&format!("grep -ls new {files}"))
                .stdout
                .lines()
                .count()
        };
        world.caged(&[view], &plant).ok();
        assert_eq!(planted(), 0);
        world.bare(&plant).ok();
        assert_eq!(planted(), 5);
    });
}

#[test]
fn the_home_the_root_and_blindados_own_folders_are_refused() {
    for_each_user(|world| {
        world.configure("");
        for (folder, reason) in [
            ("..", "is your home"),
            ("/", "contains your home"),
            ("../.config", "configuration"),
        ] {
            assert_eq!(
                caged_in(world, folder, "--live", "echo ran")
                    .exits(125)
                    .says(reason)
                    .stdout,
                ""
            );
        }
        world
            .cage(&[], "true")
            .env("XDG_STATE_HOME", world.path("state"))
            .run()
            .exits(125)
            .says("state");
    });
}

#[test]
fn a_mount_in_the_project_needs_the_live_view() {
    for_each_user(|world| {
        world.mkdir("volume");
        world.write("../elsewhere/.env", DOTENV);
        world.write("../elsewhere/plain", "shown");
        rustix::mount::mount_bind(world.path("../elsewhere"), world.path("volume")).unwrap();
        world
            .caged(&["--staged"], "true")
            .exits(125)
            .says("volume")
            .says("--live");
        assert_hidden(
            &world
                .caged(&["--live"], "cat volume/.env volume/plain")
                .ok()
                .prints("shown"),
        );
        rustix::mount::unmount(world.path("volume"), rustix::mount::UnmountFlags::DETACH).unwrap();
    });
}
