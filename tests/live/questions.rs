//! The question about drafts, at the owner's terminal.

use crate::support::{Pty, World, for_each_user, wait_until};
use crate::{LIVE, blindado, project, question};

const EDIT: &str =
    "echo edited >> CLAUDE.md; echo new > .envrc; read -r line; cat CLAUDE.md; echo finished";

fn asked(world: &World) -> usize {
    blindado(world, "log --json")
        .ok()
        .stdout
        .matches(r#""event":"asked""#)
        .count()
}

#[test]
fn one_question_shows_a_burst_and_a_yes_lands_at_once() {
    for_each_user(|world| {
        project(world);
        let script = format!("{EDIT}; git add -A; git commit -qm edits");
        let mut terminal = Pty::start(world.cage(LIVE, &script));
        let code = question(&mut terminal, "+edited");
        assert!(terminal.screen().contains("creates .envrc"));
        assert_eq!(world.read("CLAUDE.md") + &world.read(".envrc"), "rules\n");
        terminal.send(&format!("{code}\r"));
        wait_until("the landing", || {
            world.read("CLAUDE.md") + &world.read(".envrc") == "rules\nedited\nnew\n"
        });
        terminal.send("\r");
        assert_eq!((terminal.wait(), asked(world)), (0, 1));
        assert_eq!(
            world.bare("git status -s; git log -1 --format=%s").stdout,
            "edits\n"
        );
        blindado(world, "undo").ok();
        assert!(world.read("CLAUDE.md") == "rules\n" && !world.exists(".envrc"));
    });
}

#[test]
fn a_no_shows_the_agent_the_owners_file_again() {
    let world = World::new();
    project(&world);
    let mut terminal = Pty::start(world.cage(LIVE, EDIT));
    question(&mut terminal, "+edited");
    terminal.send("deny\r");
    wait_until("the answer", || {
        !world.exists(".envrc") && blindado(&world, "log").stdout.matches("said no").count() == 2
    });
    terminal.send("\r");
    terminal.expect("rules\r\nfinished");
    assert_eq!(
        (terminal.wait(), world.bare("git status -s").stdout),
        (0, String::new())
    );
}

#[test]
fn later_leaves_it_to_the_closing_question() {
    let world = World::new();
    project(&world);
    let mut terminal = Pty::start(world.cage(LIVE, EDIT));
    question(&mut terminal, "+edited");
    terminal.send("later\r");
    wait_until("the answer", || {
        blindado(&world, "pending --json").stdout.is_empty()
    });
    terminal.send("\r");
    terminal.expect("[d]iff:");
    assert_eq!(world.read("CLAUDE.md"), "rules\n");
    terminal.send("y\r");
    assert_eq!(
        (terminal.wait(), world.read("CLAUDE.md")),
        (0, "rules\nedited\n".to_owned())
    );
}

#[test]
fn a_yes_covers_only_what_the_question_showed() {
    let world = World::new();
    project(&world);
    let script = "echo first >> CLAUDE.md; until [ -e go ]; do sleep 0.02; done; echo second >> CLAUDE.md; read -r line";
    let mut terminal = Pty::start(world.cage(LIVE, script));
    let stale = question(&mut terminal, "+first");
    world.write("go", "");
    let code = question(&mut terminal, "+second");
    if stale != code {
        terminal.send(&format!("{stale}\r"));
    }
    assert_eq!(world.read("CLAUDE.md"), "rules\n");
    terminal.send(&format!("{code}\r"));
    wait_until("the landing", || {
        world.read("CLAUDE.md") == "rules\nfirst\nsecond\n"
    });
}

#[test]
fn a_draft_behind_one_that_landed_is_applied_and_undone_with_it() {
    let world = World::new();
    project(&world);
    let mut terminal = Pty::start(world.cage(
        LIVE,
        "echo first >> CLAUDE.md; read -r line; echo second >> CLAUDE.md",
    ));
    let code = question(&mut terminal, "+first");
    terminal.send(&format!("{code}\r"));
    wait_until("the landing", || world.read("CLAUDE.md").contains("first"));
    terminal.send("\r");
    terminal.expect("[d]iff:");
    terminal.send("y\r");
    terminal.wait();
    for expected in [
        "rules\nfirst\nsecond\n",
        "rules\n",
        "rules\nfirst\nsecond\n",
    ] {
        assert_eq!(world.read("CLAUDE.md"), expected);
        blindado(&world, "undo").ok();
    }
}

#[test]
fn hooks_a_remote_and_a_submodule_take_one_question_each() {
    let husky = "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo 'exit 0' > .husky/_/pre-commit";
    for (script, check) in [
        (husky, "test -s $(git config core.hooksPath)/pre-commit"),
        (
            "git remote add other https://example.com/a",
            "git remote get-url other",
        ),
        (
            "git -c protocol.file.allow=always submodule -q update --init",
            "git -C lib log -1 && test -s lib/code",
        ),
    ] {
        let world = World::new();
        project(&world);
        let submodule = "set -e; git init -q origin; cd origin; echo x > code; git add -A; git commit -qm x; cd ..
            echo origin > .git/info/exclude; git config -f .gitmodules submodule.lib.path lib
            git config -f .gitmodules submodule.lib.url $PWD/origin; mkdir lib; git add .gitmodules
            git update-index --add --cacheinfo 160000,$(git -C origin rev-parse HEAD),lib; git commit -qm lib";
        world.bare(submodule).ok();
        let mut terminal = Pty::start(world.cage(LIVE, &format!("set -e; {script}; read -r line")));
        let code = question(&mut terminal, "protected files");
        terminal.send(&format!("{code}\r"));
        wait_until(check, || world.bare(check).status == 0);
        terminal.send("\r");
        assert_eq!(
            (terminal.wait(), asked(&world)),
            (0, 1),
            "{}",
            terminal.screen()
        );
        world.bare(check).ok();
    }
}

#[test]
#[ignore = "slow: needs husky"]
fn npm_ci_with_real_husky_takes_one_question() {
    let world = World::new();
    project(&world);
    world.write("package.json", r#"{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky-9.1.7.tgz"}}"#);
    world.write(".husky/pre-commit", "touch ../checked\n");
    let husky = world.tool("husky/node_modules/husky");
    world
        .bare(&format!(
            "npm pack {} && npm install --offline --package-lock-only --ignore-scripts",
            husky.display()
        ))
        .ok();
    let mut terminal = Pty::start(world.cage(LIVE, "npm ci --offline --no-audit && read -r line"));
    let code = question(&mut terminal, "protected files");
    terminal.send(&format!("{code}\r"));
    wait_until("the hooks", || {
        world
            .bare("git config core.hooksPath && test -s .husky/_/pre-commit -a -s .husky/_/h")
            .status
            == 0
    });
    terminal.send("\r");
    assert_eq!(
        (terminal.wait(), asked(&world)),
        (0, 1),
        "{}",
        terminal.screen()
    );
    world
        .bare("git commit -q --allow-empty -m x && test -e ../checked")
        .ok();
}
