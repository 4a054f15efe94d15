//! What the agent installs: shown if it runs by itself, or kept in the cage.

use crate::in_each_view;
use crate::support::Run;

const INSTALL: &str = r#"mkdir -p node_modules/new .venv/lib/python3/site-packages
    echo '{"scripts": {"postinstall": "true"}}' > node_modules/new/package.json
    echo 'import os' > .venv/lib/python3/site-packages/a.pth"#;

#[test]
fn an_install_lands_and_what_runs_by_itself_is_named() {
    in_each_view(|world, view| {
        world.write("package.json", "{}");
        world
            .caged(&[view], INSTALL)
            .ok()
            .says("runs by itself: node_modules/new/package.json")
            .says("a.pth");
        world
            .blindado(&["diff"])
            .run()
            .ok()
            .prints("a.pth, whenever Python starts");
        assert!(world.exists("node_modules/new/package.json"));
    });
}

#[test]
fn dependencies_in_the_cage_last_there_and_never_reach_the_host() {
    in_each_view(|world, view| {
        world.write("package.json", "{}");
        world.write("requirements.txt", "");
        world.write("node_modules/old/index.js", "owner's");
        world.blindado(&["init"]).run().ok();
        world.caged(&[view], &format!("set -e; cat node_modules/old/*; rm -r node_modules/old; {INSTALL}; echo work > source")).ok().prints("owner's");
        assert!(world.exists("source") && world.exists("node_modules/old/index.js"));
        assert!(!world.exists("node_modules/new") && !world.exists(".venv/lib"));
        world
            .caged(&["-p", "lector"], "touch node_modules/reader; true")
            .ok();
        let listed = world.caged(&[view], "ls node_modules; ls .venv").ok();
        assert_eq!(listed.stdout, "new\nlib\n");
    });
}

#[test]
fn python_leaves_no_bytecode_in_the_project() {
    in_each_view(|world, view| {
        world.write("shop.py", "");
        world
            .caged(&[view], "/usr/bin/python3 -c 'import shop'")
            .ok();
        assert!(!world.exists("__pycache__"));
        world
            .bare("/usr/bin/python3 -c 'import shop'; test -d __pycache__")
            .ok();
    });
}

#[test]
fn a_new_packages_dependencies_wait_and_the_owners_install_renews_the_copy() {
    in_each_view(|world, view| {
        world.write("package.json", "{}");
        world.write("node_modules/.package-lock.json", "one");
        let flags = [view, "--dependencies=cage"];
        let install = "mkdir -p new/node_modules/a; echo x > new/node_modules/a/index.js; echo y > node_modules/caged";
        world.caged(&flags, install).says("held");
        assert!(!world.exists("new/node_modules/a/index.js"));
        world.write("node_modules/.cache/a", "");
        world.caged(&flags, "cat node_modules/caged").ok();
        world.write("node_modules/.package-lock.json", "two");
        world
            .caged(&flags, "cat node_modules/.package-lock.json")
            .ok()
            .prints("two")
            .says("made anew");
        world
            .caged(&flags, "rm -rf node_modules && ls -A node_modules | wc -l")
            .ok()
            .prints("0");
        assert!(world.exists("node_modules/.package-lock.json"));
    });
}

#[test]
fn a_link_cannot_stand_in_for_a_folder_that_the_host_trusts() {
    in_each_view(|world, view| {
        world.commit();
        let names = ["__pycache__", ".venv", "node_modules"];
        let plant = format!(
            "mkdir other; for name in {}; do ln -s other $name; done",
            names.join(" ")
        );
        world.caged(&[view], &plant).says("held");
        assert!(names.iter().all(|name| !world.path(name).is_symlink()));
    });
}

#[test]
fn a_source_that_an_install_script_only_compiles_is_edited_freely() {
    in_each_view(|world, view| {
        world.write(
            "package.json",
            r#"{"scripts": {"prepare": "tsup src/index.ts && node tools/after.js"}}"#,
        );
        world.write("src/index.ts", "old\n");
        world.write("tools/after.js", "old\n");
        world.caged(&[view], "echo new | tee -a src/index.ts tools/after.js");
        assert_eq!(
            [world.read("src/index.ts"), world.read("tools/after.js")],
            ["old\nnew\n", "old\n"]
        );
    });
}

#[test]
fn rewriting_an_agents_own_file_or_one_committed_with_other_line_ends_is_no_loss() {
    in_each_view(|world, view| {
        world.write(".gitattributes", "*.txt text eol=crlf\n");
        world.write("committed.txt", "some words of the owner's\r\n".repeat(9));
        world.commit();
        world.caged(&[view], "seq 100 > own").ok();
        world
            .caged(&[view], "seq 200 300 | tee own > committed.txt")
            .ok();
        assert!(
            ["own", "committed.txt"]
                .iter()
                .all(|name| world.read(name).starts_with("200"))
        );
    });
}
