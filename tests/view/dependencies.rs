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
