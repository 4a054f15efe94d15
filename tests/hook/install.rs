//! `install` and `uninstall`.

use serde_json::{Value, json};

use crate::support::{Model, Outcome, Run, World, bash};
use crate::{shell_call, verdict};

const SETTINGS: &str = ".claude/settings.json";
const OWN: &str = r#"{
    "zeta": "año",
    "permissions": {"deny": ["Bash(sudo:*)"], "ask": []},
    "hooks": {"PreToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "true"}]}]},
    "alpha": 1
}"#;

fn install(world: &World, args: &[&str]) -> Outcome {
    world.blindado(&["install", "."]).args(args).run()
}

fn uninstall(world: &World) {
    world.blindado(&["uninstall", "."]).run().ok();
}

fn settings(world: &World) -> Value {
    serde_json::from_str(&world.read(SETTINGS)).unwrap()
}

fn tree(world: &World) -> String {
    world
        .bare("find . | sort; find . -type f | sort | xargs -r cksum")
        .ok()
        .stdout
}

#[test]
fn it_merges_once_and_comes_out_without_a_trace() {
    let world = World::new();
    world.write(SETTINGS, OWN);
    world.write("CLAUDE.md", "# Mine\n");
    let before = tree(&world);
    install(&world, &["--owner", "Inés"]).ok();

    let merged = settings(&world);
    let keys: Vec<_> = merged.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["zeta", "permissions", "hooks", "alpha"]);
    assert_eq!(world.read(SETTINGS).matches("Bash(sudo:*)").count(), 1);
    assert_eq!(merged["hooks"]["PreToolUse"][0]["matcher"], "Edit");
    assert_eq!(world.read(".claude/settings.json.bak"), OWN);
    let memory = world.read("CLAUDE.md");
    assert!(memory.contains("Only Inés gives") && memory.ends_with("-->\n\n# Mine\n"));
    assert!(memory.contains(world.project.to_str().unwrap()));

    let installed = tree(&world);
    install(&world, &["--owner", "Inés"])
        .ok()
        .says("nothing was changed");
    assert_eq!(tree(&world), installed);
    uninstall(&world);
    assert_eq!(tree(&world), before);
}

#[test]
fn a_change_of_profile_leaves_nothing_of_the_old_one() {
    let world = World::new();
    let empty = tree(&world);
    let sorted = || {
        let text = world.read(SETTINGS) + &world.read("CLAUDE.md");
        let mut lines: Vec<_> = text
            .lines()
            .map(|line| line.trim_end_matches(',').to_owned())
            .collect();
        lines.sort();
        lines
    };
    install(&world, &["lector"]).ok();
    let fresh = sorted();
    install(&world, &["publicador", "--lang", "pt"]).ok();
    assert!(world.read("CLAUDE.md").contains("Regras do dono"));
    assert_eq!(
        settings(&world)["permissions"]["ask"][0],
        "Bash(git push:*)"
    );
    install(&world, &["leitor"]).ok();
    assert_eq!(sorted(), fresh);
    uninstall(&world);
    assert_eq!(tree(&world), empty);
}

#[test]
fn what_the_user_adds_later_survives() {
    let world = World::new();
    install(&world, &[]).ok();
    let mut edited = settings(&world);
    edited["permissions"]["deny"]
        .as_array_mut()
        .unwrap()
        .push("Mine".into());
    world.write(SETTINGS, edited.to_string());
    world.write(
        "CLAUDE.md",
        format!("Above\n{}Below\n", world.read("CLAUDE.md")),
    );
    uninstall(&world);
    assert_eq!(settings(&world), json!({"permissions": {"deny": ["Mine"]}}));
    assert_eq!(world.read("CLAUDE.md"), "Above\nBelow\n");
}

#[test]
fn files_as_windows_saves_them_give_the_same_result() {
    let world = World::new();
    world.write(SETTINGS, OWN);
    install(&world, &[]).ok();
    let clean = world.read(SETTINGS);
    uninstall(&world);
    world.write(SETTINGS, format!("\u{feff}{}", OWN.replace('\n', "\r\n")));
    world.write("CLAUDE.md", "\u{feff}# Señal\r\n");
    let before = tree(&world);
    world
        .blindado(&["install", "."])
        .env("LANG", "es_MX.UTF-8")
        .run()
        .ok();
    assert_eq!(world.read(SETTINGS), clean);
    let memory = world.read("CLAUDE.md");
    assert!(memory.contains("# Reglas del dueño\r\n") && memory.ends_with("\r\n# Señal\r\n"));
    uninstall(&world);
    assert_eq!(tree(&world), before);
}

#[test]
fn what_cannot_be_merged_is_left_untouched() {
    let world = World::new();
    for (contents, cause) in [
        ("{\n\"a\": 1,\n}", "line 3"),
        ("[]", "JSON object"),
        (
            r#"{"permissions": {"deny": "x"}}"#,
            "`permissions.deny` is not a list",
        ),
    ] {
        world.write(SETTINGS, contents);
        let before = tree(&world);
        install(&world, &[])
            .exits(2)
            .says("settings.json")
            .says(cause);
        assert_eq!(tree(&world), before);
    }
    world.write(SETTINGS, "{}");
    install(&world, &["nobody"]).exits(2).says("nobody");
    world.write("../.bashrc", "mine");
    world.bare("ln -s ../.bashrc CLAUDE.md").ok();
    install(&world, &[]).exits(2).says("is a link");
    assert_eq!(world.read("../.bashrc") + &world.read(SETTINGS), "mine{}");
}

#[test]
fn the_installed_command_blocks_even_when_blindado_is_gone() {
    let world = World::new();
    install(&world, &["--negar"]).ok();
    let command = settings(&world)["hooks"]["PreToolUse"][0]["hooks"][0]["command"].take();
    let command = command.as_str().unwrap();
    let call = shell_call(&world, "/bin/rm a");
    assert_eq!(
        verdict(world.command("/bin/sh").args(["-c", command]), &call),
        "deny"
    );
    world
        .bare(&command.replace("bin/blindado", "bin/gone"))
        .exits(2);
}

#[test]
fn claude_code_obeys_what_was_installed() {
    let world = World::new();
    let model = Model::start(vec![bash("/bin/rm notes")]);
    world.write("notes", "mine");
    model.claude(&world, None).run().ok();
    assert!(!world.exists("notes"));

    world.write("notes", "mine");
    install(&world, &[]).ok();
    model.claude(&world, None).run().ok();
    assert!(world.exists("notes") && model.heard().contains("# Owner rules"));
    assert!(world.read(".agente-blindado.log").contains("\task\tBash\t"));
}
