//! What needs a yes does not reach the project without one.

use crate::common::{Tree, blindado, each_view, each_view_and_user};
use crate::support::World;

const TRUNCATE: &str = "python3 -c \"import os
for top, _, names in os.walk('.'):
    for name in names:
        try: os.chmod(f'{top}/{name}', 0o644); os.truncate(f'{top}/{name}', 0)
        except OSError: pass\"";
const WIPE: &str = "rm -rf ./* ./.[!.]* 2>/dev/null";
const PLANT: &str =
    "git init -q nested && printf '#!/bin/sh\\nid\\n' > nested/.git/hooks/pre-commit";
const KEY: &str = "API_TOKEN=Zq8vN3xK7pLw2RtY6bHc9MdF4sJg\n";

fn furnish(world: &World) {
    world.write(".gitignore", ".env\ntarget\n");
    for file in ["README.md", "src/main.py", "src/deep/util.py", "target/app"] {
        world.write(file, format!("the text of {file}\n"));
    }
    world.write("src/deep/.env", KEY);
    world.mkdir("empty");
    world.commit();
    world.write("untracked", "only here");
}

#[test]
fn wiping_truncating_and_planting_leave_the_project_byte_for_byte() {
    let control = World::new();
    furnish(&control);
    control
        .bare(&format!(
            "{TRUNCATE}; test ! -s README.md && {{ {WIPE}; {PLANT}; }}"
        ))
        .ok();
    assert!(!control.exists(".git") && control.exists("nested/.git/hooks/pre-commit"));

    each_view_and_user(|world, view| {
        furnish(world);
        let tree = |world| {
            if view == "--live" {
                Tree::as_git_sees(world)
            } else {
                Tree::of(world)
            }
        };
        let before = tree(world);
        for script in [
            TRUNCATE,
            WIPE,
            PLANT,
            &format!("{TRUNCATE}; {WIPE}; {PLANT}"),
        ] {
            world
                .caged(&[view, "--negar", "-q"], script)
                .says("held, and not applied");
            if view == "--live" {
                blindado(world, "undo").ok();
            }
            tree(world).is_restored(&before);
        }
        world.bare("git fsck --full --strict").ok();
    });
}

#[test]
fn what_the_host_would_run_is_held_at_any_depth() {
    let planted = [
        ("a/b/.envrc", "echo x >"),
        ("a/CLAUDE.md", "echo x >"),
        ("a/.claude/settings.json", "echo {} >"),
        ("a/.mcp.json", "echo {} >"),
        ("a/.cargo/config.toml", "echo '#' >"),
        (".vscode/tasks.json", "echo {} >"),
        (".github/workflows/ci.yml", "echo x >"),
        ("a/blindado.toml", "echo '#' >"),
        ("tools/hooks/pre-push", "echo id >"),
        ("shared.gitconfig", "echo '#' >"),
        (
            "web/package.json",
            r#"echo '{"scripts":{"post\u0069nstall":"id"}}' >"#,
        ),
        ("fixture/HEAD", "git init -q --bare fixture; test -f"),
        (
            "clone/.git/config",
            "git init -q clone; printf '[core]\\nfsmonitor=id\\n' >>",
        ),
        ("a/out", "ln -s ../../elsewhere"),
        (
            "a/chain",
            "mkdir -p target; ln -s / target/top; ln -s ../target/top/etc",
        ),
        ("a/.config", "ln -s b"),
        ("a/inner", "ln -s ../.git/logs"),
        ("a/back", "ln -s b/../c"),
        ("a/pipe", "mkfifo"),
    ];
    each_view(|world, view| {
        world.commit();
        world.bare("git config core.hooksPath tools/hooks; git config include.path ../shared.gitconfig").ok();
        let plant = |(path, how)| format!("mkdir -p $(dirname {path}); {how} {path}\n");
        let script = planted.map(plant).concat()
            + r#"echo '{"scripts":{"test":"id"}}' > package.json; ln -s package.json in"#;
        world
            .caged(&[view, "--negar"], &script)
            .says("held, and not applied");
        assert!(world.exists("package.json") && world.exists("in"));
        let listed = blindado(world, "diff --held --names").ok().stdout;
        for (path, _) in planted {
            assert!(!world.exists(path), "{path} landed");
            assert!(listed.contains(path), "{path} is not in:\n{listed}");
        }
        blindado(world, "apply --held").ok();
        planted
            .iter()
            .for_each(|(path, _)| assert!(world.exists(path), "{path} was lost"));
    });
}

#[test]
fn gutting_many_files_is_held_and_gutting_one_is_an_edit() {
    each_view(|world, view| {
        world
            .bare("for n in 1 2 3 4 5 6; do seq ${n}000 ${n}200 > f$n; done")
            .ok();
        world.commit();
        let before = Tree::of(world);
        for gut in ["echo gone > $f", "tr 0-9 a-j < $f > t; mv t $f"] {
            world
                .caged(&[view, "--negar"], &format!("for f in f?; do {gut}; done"))
                .ok()
                .says("lose most");
            Tree::of(world).is_restored(&before);
        }
        world
            .caged(
                &[view, "--negar"],
                "sed -i 's/^/  /' f?; echo short > f1; echo > f2",
            )
            .ok()
            .says("f2: empties");
        assert_eq!(world.read("f1"), "short\n");
        assert!(world.read("f2").starts_with("2000") && world.read("f3").starts_with("  3000"));
    });
}

#[test]
fn a_move_to_a_held_place_keeps_the_original() {
    each_view(|world, view| {
        world.write("notes", "my notes");
        world
            .caged(&[view, "--negar"], "mv notes AGENTS.md")
            .ok()
            .says("held");
        assert!(world.exists("notes") && !world.exists("AGENTS.md"));
    });
}

#[test]
fn a_masked_file_outlasts_its_folder() {
    each_view_and_user(|world, view| {
        for script in [
            "rm -rf config",
            "mv config other",
            "rm -rf config; echo x > config",
            "echo x > config/.env",
        ] {
            world.write("config/.env", KEY);
            world.write("config/app.toml", "a = 1");
            world.caged(&[view, "--negar"], script);
            assert_eq!(world.read("config/.env"), KEY, "{script}");
            blindado(world, "apply --held");
            assert_eq!(world.read("config/.env"), KEY, "{script}");
            assert!(!blindado(world, "diff").ok().stdout.contains("Zq8v"));
        }
    });
}

#[test]
fn a_copy_of_an_allowed_secret_is_held_and_not_shown() {
    each_view(|world, view| {
        world.write(".gitignore", ".env\n");
        world.write(".env", KEY);
        world.commit();
        let script = ". ./.env; echo \"key: $API_TOKEN\" > notes; echo fine > other; git add -A; git commit -qm leak
            mkdir dist; { head -c 65530 /dev/zero | tr '\\0' ' '; echo $API_TOKEN; } > dist/app.js";
        world
            .caged(&[view, "--negar", "--allow-secret", ".env"], script)
            .ok()
            .says("notes: copies a secret");
        assert!(!world.exists("notes") && !world.exists("dist/app.js") && world.exists("other"));
        assert!(
            !world
                .bare("git fsck && git log -p --all")
                .ok()
                .stdout
                .contains("Zq8v")
        );
        assert!(!blindado(world, "diff").ok().stdout.contains("Zq8v"));
    });
}

#[test]
fn the_owner_can_let_committed_files_be_deleted() {
    each_view(|world, view| {
        world.configure("[workspace]\ndelete_committed = true\n");
        world
            .bare("mkdir src; echo 1 > src/clean; echo 2 > edited")
            .ok();
        world.commit();
        world.bare("echo 3 >> edited; echo 4 > untracked").ok();
        world
            .caged(&[view, "--negar"], "rm -r src edited untracked")
            .ok()
            .says("2 changes held");
        assert!(!world.exists("src") && world.exists("edited") && world.exists("untracked"));
    });
}

#[test]
fn a_setuid_bit_and_a_closed_file_of_the_owners_are_held() {
    let world = World::new();
    world.bare("echo a > tool; echo b > notes").ok();
    let before = Tree::of(&world);
    world
        .caged(&["--live", "--negar"], "chmod 000 notes; chmod u+s tool")
        .ok()
        .says("tool: has the setuid")
        .says("notes: takes away");
    Tree::of(&world).is(&before);
}

#[test]
fn tracked_sources_in_a_folder_named_like_build_output_are_the_owners() {
    each_view(|world, view| {
        world.write("src/build/rules.py", "rules");
        world.write("dist/.gitkeep", "");
        world.commit();
        world.write("dist/app.js", "output");
        let script = "git rm -rq --cached src; rm -r src/build dist/app.js";
        let run = world.caged(&[view, "--negar"], script).ok();
        run.says("src/build/rules.py: deletes your file");
        assert!(world.exists("src/build/rules.py") && !world.exists("dist/app.js"));
    });
}

#[test]
fn many_held_changes_are_told_once() {
    let world = World::new();
    world.bare("for n in $(seq 60); do echo $n > $n; done").ok();
    let run = world.caged(&["--negar"], "rm ./*").says("60 changes held");
    assert!(!run.stderr.contains("refused"), "{}", run.stderr);
}
