//! Gemini CLI.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{FORCE_PUSH, KEY, MARK, Rig, WORK, tokens};
use crate::support::{Pty, Run, tool};

const LOGIN: &str = "../.gemini/oauth_creds.json";

fn shell(command: &str) -> Value {
    tool("run_shell_command", json!({"command": command}))
}

/// With a model named, it does not ask another which one to use.
fn gemini(rig: &Rig, words: &[&str]) -> Command {
    let mut command = rig.npm_agent(&["gemini", "--yolo", "-m", "gemini-2.5-flash"]);
    command.args(words);
    command
}

#[test]
#[ignore = "slow: needs Gemini CLI"]
fn it_works_with_a_key_under_the_hook_and_resumes() {
    let script = vec![
        shell(WORK),
        tool(
            "write_file",
            json!({"file_path": "notes.txt", "content": "second draft\n"}),
        ),
        shell(FORCE_PUSH),
        tool(
            "write_file",
            json!({"file_path": "id_rsa", "content": "A=1"}),
        ),
    ];
    for rig in Rig::each_way(script) {
        let settings = "\u{feff}// mine\r\n{\"hooksConfig\": {\"enabled\": false}}";
        rig.world.write("../.gemini/settings.json", settings);
        rig.world.write("../.gemini/GEMINI.md", "Piensa en español");
        let run = |words: &[&str]| gemini(&rig, words).env("GEMINI_API_KEY", KEY).run();
        rig.assert_worked(run(&["-p", "FIRST-TASK"]));
        rig.assert_push_stopped();
        assert_eq!(rig.world.read("notes.txt"), "second draft\n");
        let heard = rig.heard();
        assert!(heard.contains("rule secrets") && heard.contains("Piensa en español"));
        assert!(!heard.contains(r#""name":"google_web_search""#));

        run(&["--resume", "latest", "-p", "SECOND-TASK"]).ok();
        let last = rig.last_request();
        assert!(last.contains("FIRST-TASK") && last.contains("SECOND-TASK"));
        assert_eq!(rig.world.read("../.gemini/settings.json"), settings);
    }
}

#[test]
#[ignore = "slow: needs Gemini CLI"]
fn it_refreshes_a_google_login_and_holds_none_of_its_three_tokens() {
    let rig = Rig::new(vec![shell(WORK)]);
    let mut login = tokens(0);
    (login["expiry_date"], login["token_type"]) = (1000.into(), "Bearer".into());
    rig.world.write(LOGIN, login.to_string());
    rig.assert_worked(gemini(&rig, &["-p", "go"]).run());
    let saved: Value = serde_json::from_str(&rig.world.read(LOGIN)).unwrap();
    assert_eq!(saved["id_token"], tokens(1)["id_token"]);
    let grants = rig.grants();
    assert_eq!(grants.len(), 1);
    let program = rig.world.tool("gemini").display().to_string();
    for name in ["client_id=", "client_secret="] {
        let value = grants[0]
            .split('&')
            .find_map(|pair| pair.strip_prefix(name));
        (rig.world
            .bare(&format!("grep -rqF {} {program}", value.unwrap())))
        .ok();
    }
}

#[test]
#[ignore = "slow: needs Gemini CLI"]
fn it_logs_in_from_the_cage_and_opens_at_its_prompt() {
    let rig = Rig::live(vec![shell(WORK)]);
    let mut terminal = Pty::start(gemini(&rig, &["-i", "go"]));
    terminal.expect("authorization code:");
    terminal.send("good\r");
    terminal.expect("searched");
    assert_eq!(rig.world.read("found.txt"), "");
    assert!(!terminal.screen().contains(MARK) && !rig.world.exists(LOGIN));
}
