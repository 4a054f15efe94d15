//! An agent that the owner adds with one file: the example of docs/agents.md.

use crate::rig::{KEY, Rig, WORK};
use crate::support::Run;

const FILE: &str = "../.config/blindado/agents/scout.toml";
const SCOUT: &str = r#"#!/bin/sh -e
echo run >> "$SCOUT_HOME/history"
cat "$SCOUT_HOME/history" "$SCOUT_HOME/settings.json"
ask() { curl -sS -H "Authorization: Bearer $SCOUT_API_KEY" https://model.test/v1/$1 --json "$2"; }
ask chat/completions "{\"model\": \"$SCOUT_MODEL\", \"messages\": [\"$(head -1 /etc/scout/rules.md)\"]}"
eval "$1"
"#;

fn example() -> String {
    let page = include_str!("../../docs/agents.md");
    let (_, rest) = page
        .split_once("```toml\n# ~/.config/blindado/agents/scout.toml")
        .unwrap();
    rest.split("```")
        .next()
        .unwrap()
        .replace("api.example.com", "model.test")
}

#[test]
fn one_file_gives_an_agent_its_model_key_state_and_rules() {
    let rig = Rig::new(Vec::new());
    rig.world.write("scout", SCOUT);
    rig.world.bare("chmod +x scout").ok();
    rig.world.write(
        "../.scout/settings.json",
        format!(r#"{{"city": "Bogotá", "apiKey": "{KEY}"}}"#),
    );
    rig.world
        .write(FILE, format!("\u{feff}{}", example().replace('\n', "\r\n")));
    let scout = |then: &str| {
        let mut command = rig.launch(&[], &["./scout", then]);
        command
            .envs([("SCOUT_API_KEY", KEY), ("SCOUT_MODEL", "large")])
            .run()
    };
    rig.assert_worked(
        scout(WORK)
            .prints("done")
            .prints("Bogotá")
            .prints(r#""telemetry": false"#),
    );
    assert!(rig.heard().contains("large") && !rig.world.exists("../.scout/history"));

    scout("ask files {}")
        .prints("run\nrun\n")
        .prints("blindado refused");
    assert_eq!(rig.server.requests().len(), 2);
}

#[test]
fn the_owners_file_takes_the_place_of_a_built_in_one_and_the_projects_does_not() {
    let rig = Rig::new(Vec::new());
    let home = || {
        rig.world
            .caged(&["--agent=codex"], "echo $CODEX_HOME $SCOUT_HOME")
            .ok()
    };
    for folder in ["agents", ".blindado/agents", ".config/blindado/agents"] {
        rig.world.write(format!("{folder}/codex.toml"), example());
    }
    home().prints(".codex\n");
    rig.world.write(FILE.replace("scout", "codex"), example());
    assert!(!home().prints(".scout\n").stdout.contains(".codex"));
}

#[test]
fn a_mistake_in_the_file_is_named_and_nothing_starts() {
    let rig = Rig::new(Vec::new());
    let run = || {
        rig.world
            .caged(&["--agent=scout"], "touch started")
            .exits(125)
    };
    run()
        .says("there is no agent `scout`")
        .says("agents/scout.toml");
    for (right, wrong, message) in [
        ("routes =", "rutes =", "unknown field `rutes`"),
        ("POST /chat", "/chat", "must be a method and a path"),
        ("https://", "https://me:pw@", "holds a credential"),
        ("SCOUT_MODEL", "SCOUT_API_KEY", "`pass` names the key"),
        ("\".scout\"", "\"../other\"", "below the home"),
        ("\"prompts\"", "\"../.ssh\"", "a name in the state folder"),
        (
            "/etc/scout/rules.md",
            "/etc/passwd",
            "must be /etc/FOLDER/NAME",
        ),
        ("{rules}", "{hook}", "names no `hook`"),
    ] {
        rig.world.write(FILE, example().replace(right, wrong));
        run().says("scout.toml").says(message);
    }
    assert!(!rig.world.exists("started"));
}
