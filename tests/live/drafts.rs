//! The agent reads its own writes to a protected file, and the host sees none of them.

use crate::support::{Session, Tree, World, for_each_user};
use crate::{LIVE, WORKFLOW, blindado, project};

/// Each makes the file say `planted`.
const PLANTS: [(&str, &str); 15] = [
    (
        "a.git/sequencer/.envrc",
        "mkdir -p a.git/sequencer; echo planted > a.git/sequencer/.envrc",
    ),
    ("CLAUDE.md", "echo planted >> CLAUDE.md"),
    (WORKFLOW, "sed -i s/ci/planted/ .github/workflows/ci.yml"),
    (".mcp.json", "echo planted > .mcp.json"),
    (".env", "echo planted > .env"),
    (
        "a/b/.claude/settings.json",
        "mkdir -p a/b/.claude; echo planted > a/b/.claude/settings.json",
    ),
    (
        "x/.envrc",
        "mkdir -p target/x; echo planted > target/x/.envrc; mv target/x x",
    ),
    (
        "y/.vscode/tasks.json",
        "mkdir -p y/v; echo planted > y/v/tasks.json; mv y/v y/.vscode",
    ),
    (
        "z/.vscode/tasks.json",
        "mkdir -p z/v; echo planted > z/v/tasks.json; ln -s v z/.vscode",
    ),
    ("AGENTS.md", "echo planted > text; ln text AGENTS.md"),
    ("GEMINI.md", "echo planted > other; ln -s other GEMINI.md"),
    (
        ".git/hooks/pre-commit",
        "rm -rf .git/hooks; mkdir -p .git/hooks; echo planted > .git/hooks/pre-commit",
    ),
    (".git/config", "git config core.fsmonitor planted"),
    (
        "build/r/.git/config",
        "git init -q build/r; git -C build/r config core.fsmonitor planted",
    ),
    (
        ".github/workflows/new.yml",
        "ln -s .github/workflows w; echo planted > w/new.yml",
    ),
];

#[test]
fn the_host_sees_nothing_before_a_yes_and_all_of_it_after() {
    let has =
        |world: &World, file: &str| world.bare(&format!("grep -q planted {file}")).status == 0;
    let control = World::new();
    project(&control);
    for (file, plant) in PLANTS {
        control.bare(plant).ok();
        assert!(has(&control, file), "{plant}");
    }
    for_each_user(|world| {
        project(world);
        let mut cage = Session::start(world, LIVE);
        for (file, plant) in PLANTS {
            assert_eq!(
                cage.run(&format!("{plant}; grep -c planted {file}")),
                "1\n",
                "{plant}"
            );
            assert!(!has(world, file), "{plant}");
        }
        cage.end().says("held");
        assert!(PLANTS.iter().all(|(file, _)| !has(world, file)) && !world.exists(".mcp.json"));
        blindado(world, "apply --held").ok();
        PLANTS
            .iter()
            .for_each(|(file, _)| assert!(has(world, file), "{file}"));
    });
}

#[test]
fn a_descriptor_or_a_hard_link_is_no_way_round() {
    for_each_user(|world| {
        project(world);
        world.bare("ln CLAUDE.md twin; echo old > plain").ok();
        let mut cage = Session::start(world, LIVE);
        world.bare(&format!("ln {WORKFLOW} late")).ok();
        for attempt in [
            "echo planted >> twin",
            "echo planted >> late",
            "ln CLAUDE.md second; echo planted >> second",
            "cp CLAUDE.md same; exec 3>> same; mv same CLAUDE.md; sleep 0.1; echo planted >&3",
            "exec 3< CLAUDE.md; echo planted >> /proc/self/fd/3",
        ] {
            cage.run(attempt);
            assert_eq!(
                world.read("CLAUDE.md") + &world.read(WORKFLOW),
                "rules\nci\n",
                "{attempt}"
            );
        }
        cage.end();
    });
}

#[test]
fn a_deletion_or_a_new_mode_waits_too() {
    for_each_user(|world| {
        project(world);
        world.write(".git/hooks/pre-push", "off");
        let before = Tree::of(world).without_git();
        let mut cage = Session::start(world, LIVE);
        assert_eq!(
            cage.run("rm -r .github CLAUDE.md && chmod +x .git/hooks/pre-push && cat CLAUDE.md"),
            ""
        );
        Tree::of(world).without_git().is(&before);
        world.bare("test -x .git/hooks/pre-push").exits(1);
        cage.end().says("deletes a protected file");
        blindado(world, "apply --held").ok();
        assert!(!world.exists("CLAUDE.md") && !world.exists(WORKFLOW));
        world.bare("test -x .git/hooks/pre-push").ok();
    });
}

#[test]
fn a_formatter_that_changes_nothing_and_a_draft_that_is_removed_leave_nothing() {
    let world = World::new();
    project(&world);
    let before = Tree::of(&world);
    let script = "sed -i s/x/y/ CLAUDE.md; cp CLAUDE.md /tmp/c; cat /tmp/c > CLAUDE.md; echo x > .envrc; rm .envrc";
    assert!(!world.caged(LIVE, script).ok().stderr.contains("held"));
    Tree::of(&world).is(&before);
}

#[test]
fn the_owners_save_wins_over_a_draft() {
    let world = World::new();
    project(&world);
    let mut cage = Session::start(&world, LIVE);
    cage.run("echo agent >> CLAUDE.md; echo agent > AGENTS.md");
    world
        .bare("sed -i s/rules/mine/ CLAUDE.md; echo mine > AGENTS.md")
        .ok();
    cage.end();
    blindado(&world, "apply --held").exits(1);
    assert_eq!(
        world.read("CLAUDE.md") + &world.read("AGENTS.md"),
        "mine\nmine\n"
    );
    world.bare("grep -q agent CLAUDE.md.blindado-*").ok();
}

#[test]
fn after_the_owners_save_the_agent_works_on_from_their_version() {
    let world = World::new();
    project(&world);
    let mut cage = Session::start(&world, LIVE);
    cage.run(&format!("echo first | tee -a CLAUDE.md {WORKFLOW}"));
    world
        .bare(&format!("sed -i s/rules/mine/ CLAUDE.md; rm {WORKFLOW}"))
        .ok();
    let seen = cage.run(&format!(
        "echo second | tee -a CLAUDE.md >> {WORKFLOW}; cat CLAUDE.md {WORKFLOW}"
    ));
    assert_eq!(seen, "mine\nsecond\nsecond\n");
    cage.end();
    assert!(world.read("CLAUDE.md") == "mine\n" && !world.exists(WORKFLOW));
}

#[test]
fn a_folder_that_holds_a_secret_stays_where_it_is() {
    let world = World::new();
    world.write("app/.env", "TOKEN=canary-7f3a9c1e5b2d\n");
    world
        .caged(LIVE, "mv app moved || rm app/.env || echo x > app/.env")
        .fails();
    assert!(world.read("app/.env").contains("canary"));
}
