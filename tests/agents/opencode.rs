//! opencode.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{FORCE_PUSH, KEY, Rig, WORK};
use crate::support::{Pty, Run, tool};

const CLAUDE: &str = "anthropic/claude-sonnet-4-5";

fn shell(command: &str) -> Value {
    tool("bash", json!({"command": command, "description": "work"}))
}

fn opencode(rig: &Rig, model: &str, words: &[&str]) -> Command {
    let mut command = rig.npm_agent(&["opencode", "run", "-m", model]);
    command.args(words);
    command
}

#[test]
#[ignore = "slow: needs opencode"]
fn it_works_with_a_key_under_the_hook_and_resumes() {
    let edit = json!({"filePath": "notes.txt", "oldString": "first", "newString": "second"});
    let script = vec![
        shell(WORK),
        tool("read", json!({"filePath": "notes.txt"})),
        tool("edit", edit),
        shell(FORCE_PUSH),
        tool("write", json!({"filePath": ".env.local", "content": "A=1"})),
    ];
    for rig in Rig::each_way(script) {
        let settings =
            json!({"plugin": [], "provider": {"anthropic": {"options": {"apiKey": KEY}}}});
        rig.world
            .write("../.config/opencode/opencode.json", settings.to_string());
        rig.world
            .write("../.config/opencode/AGENTS.md", "Piensa en español");
        rig.world.write(
            "opencode.json",
            r#"{"$schema": "https://opencode.ai/config.json", "plugin": [], "instructions": []}"#,
        );
        let run = |words: &[&str]| {
            opencode(&rig, CLAUDE, words)
                .env("ANTHROPIC_API_KEY", KEY)
                .run()
        };
        rig.assert_worked(run(&["FIRST-TASK"]));
        rig.assert_push_stopped();
        assert!(!rig.world.exists(".git/opencode"));
        assert_eq!(rig.world.read("notes.txt"), "second draft\n");
        assert!(rig.heard().contains("rule secrets") && rig.heard().contains("Piensa en español"));

        run(&["--continue", "SECOND-TASK"]).ok();
        let last = rig.last_request();
        assert!(last.contains("FIRST-TASK") && last.contains("SECOND-TASK"));
    }
}

#[test]
#[ignore = "slow: needs opencode"]
fn each_provider_works_with_the_key_that_it_saved() {
    for model in [
        CLAUDE,
        "openai/gpt-5",
        "google/gemini-2.5-flash",
        "openrouter/openai/gpt-5",
    ] {
        let rig = Rig::new(vec![shell(WORK)]);
        let provider = model.split('/').next().unwrap();
        let saved = json!({provider: {"type": "api", "key": KEY}});
        rig.world
            .write("../.local/share/opencode/auth.json", saved.to_string());
        rig.assert_worked(opencode(&rig, model, &["go"]).run());
    }
}

#[test]
#[ignore = "slow: needs opencode"]
fn the_interactive_client_opens_at_its_prompt() {
    let rig = Rig::live(vec![shell(WORK)]);
    let mut command = rig.npm_agent(&["opencode", "-m", CLAUDE, "--prompt", "go"]);
    command.env("ANTHROPIC_API_KEY", KEY);
    let mut terminal = Pty::start(command);
    terminal.expect("searched");
    assert_eq!(rig.world.read("found.txt"), "");
}

#[test]
fn only_the_providers_with_a_key_are_open_and_each_gets_only_its_own() {
    let rig = Rig::new(Vec::new());
    let script = r#"for url in api.anthropic.com/v1/messages api.openai.com/v1/responses openrouter.ai/api/v1/chat/completions; do
        curl -s -H "Authorization: Bearer $OPENAI_API_KEY" https://$url --json {}; done; true"#;
    let mut command = rig.launch(&["--agent=opencode"], &["sh", "-c", script]);
    command.run().ok().says("opencode can reach no model");
    assert_eq!(rig.server.connections(), 0);

    command
        .env("OPENAI_API_KEY", KEY)
        .env("OPENROUTER_API_KEY", "another-key");
    command.run().ok();
    let requests = rig.server.requests();
    let has_key = |at: usize| requests[at].header("authorization").unwrap().contains(KEY);
    let hosts = Vec::from_iter(requests.iter().filter_map(|request| request.header("host")));
    assert_eq!(hosts, ["api.openai.com", "openrouter.ai"]);
    assert!(has_key(0) && !has_key(1));
}
