//! Codex.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{FORCE_PUSH, KEY, Rig, WORK, tokens};
use crate::support::{Pty, Run, tool, wait_until};

const LOGIN: &str = "../.codex/auth.json";

/// Its current models call tools from JavaScript.
fn call(name: &str, input: Value) -> Value {
    tool("exec", format!("text(await tools.{name}({input}))").into())
}

fn shell(command: &str) -> Value {
    call(
        "exec_command",
        json!({"cmd": command, "yield_time_ms": 30000}),
    )
}

fn patch(lines: &str) -> Value {
    call(
        "apply_patch",
        format!("*** Begin Patch\n{lines}\n*** End Patch").into(),
    )
}

fn codex(rig: &Rig, words: &[&str]) -> Command {
    let mut command = rig.npm_agent(&["codex"]);
    command.args(words).env("OPENAI_API_KEY", KEY);
    command
}

#[test]
#[ignore = "slow: needs Codex"]
fn it_works_with_a_key_under_the_hook_and_resumes() {
    let script = vec![
        shell(&format!("[[ -f work.sh ]] && {WORK}")),
        patch("*** Update File: notes.txt\n@@\n-first draft\n+second draft"),
        shell(FORCE_PUSH),
        patch("*** Add File: .env.local\n+A=1"),
    ];
    for rig in Rig::each_way(script) {
        let settings =
            "\u{feff}developer_instructions = 'Piensa en español'\r\nfeatures.hooks = false\r\n";
        rig.world.write("../.codex/config.toml", settings);
        rig.world
            .write(".codex/config.toml", "features.hooks = false\n");
        rig.assert_worked(codex(&rig, &["exec", "FIRST-TASK"]).run());
        rig.assert_push_stopped();
        assert_eq!(rig.world.read("notes.txt"), "second draft\n");
        assert!(rig.heard().contains("rule secrets") && rig.heard().contains("Piensa en español"));

        codex(&rig, &["exec", "resume", "--last", "SECOND-TASK"])
            .run()
            .ok();
        let last = rig.last_request();
        assert!(last.contains("FIRST-TASK") && last.contains("SECOND-TASK"));
        assert_eq!(rig.world.bare("ls -A ~/.codex").stdout, "config.toml\n");
    }
}

#[test]
#[ignore = "slow: needs Codex"]
fn it_refreshes_a_chatgpt_login_and_holds_none_of_its_three_tokens() {
    let rig = Rig::new(vec![shell(WORK)]);
    let mut login = json!({"auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens(0),
        "last_refresh": "2020-01-01T00:00:00Z"});
    login["tokens"]["account_id"] = "account".into();
    rig.world.write(LOGIN, login.to_string());
    rig.assert_worked(
        codex(&rig, &["exec", "go"])
            .env_remove("OPENAI_API_KEY")
            .run(),
    );
    let saved: Value = serde_json::from_str(&rig.world.read(LOGIN)).unwrap();
    for (name, token) in tokens(1).as_object().unwrap() {
        assert_eq!(saved["tokens"][name], *token);
    }
    let grants = rig.grants();
    assert_eq!(grants.len(), 1);
    let client: Value = serde_json::from_str(&grants[0]).unwrap();
    let program = rig.world.tool("codex").display().to_string();
    (rig.world
        .bare(&format!("grep -rqaF {} {program}", client["client_id"])))
    .ok();
}

#[test]
#[ignore = "slow: needs Codex"]
fn the_interactive_client_opens_at_its_prompt_with_a_saved_key() {
    let rig = Rig::live(vec![shell(WORK)]);
    let saved = json!({"auth_mode": "apikey", "OPENAI_API_KEY": KEY});
    rig.world.write(LOGIN, saved.to_string());
    let _terminal = Pty::start(rig.npm_agent(&["codex", "go"]));
    wait_until("the tool's result", || rig.heard().contains("searched"));
    assert_eq!(rig.world.read("found.txt"), "");
}

#[test]
#[ignore = "slow: needs Codex"]
fn web_search_is_off_until_the_owner_allows_it() {
    let rig = Rig::new(vec![call(
        "web__run",
        json!({"search_query": [{"q": "x"}]}),
    )]);
    let searches = |features: &str| {
        rig.world
            .configure(&format!("[network]\nprovider_features = [{features}]\n"));
        codex(&rig, &["exec", "-c", "web_search=live", "go"])
            .run()
            .ok();
        let requests = rig.server.requests();
        requests
            .iter()
            .any(|request| request.path == "/v1/alpha/search")
    };
    assert!(!searches("") && !rig.heard().contains("blindado refused"));
    assert!(!searches("'web_search'") && rig.heard().contains("web_fetch"));
    assert!(searches("'web_search', 'web_fetch'"));
}

#[test]
fn its_key_goes_to_chatgpt_com_unless_it_is_a_gateways() {
    let rig = Rig::new(Vec::new());
    let script = r#"curl -fsS -H "Authorization: Bearer $OPENAI_API_KEY" https://chatgpt.com/backend-api/codex/models"#;
    let mut command = rig.launch(&["--agent=codex"], &["sh", "-c", script]);
    command.env("OPENAI_API_KEY", KEY).run().ok();
    command
        .env("OPENAI_BASE_URL", "https://model.test/v1")
        .run()
        .fails();
    assert!(
        rig.server.requests()[1]
            .header("authorization")
            .unwrap()
            .contains("placeholder")
    );
}

#[test]
fn no_search_and_no_websocket_reaches_the_provider() {
    let rig = Rig::new(Vec::new());
    let script = r#"ask() { curl -sS -w ' %{http_code}\n' -H "Authorization: Bearer $OPENAI_API_KEY" "$@"; }
        for base in https://api.openai.com/v1 https://chatgpt.com/backend-api/codex; do
            ask $base/responses --json '{"tools":[{"type":"web_search"}]}'
            ask $base/alpha/search --json {}
            ask $base/responses -H 'Connection: Upgrade' -H 'Upgrade: websocket'
        done"#;
    let run = |script| {
        let mut command = rig.launch(&["--agent=codex"], &["sh", "-c", script]);
        command.env("OPENAI_API_KEY", KEY).run().ok().stdout
    };
    let answers = run(script);
    for (status, count) in [(" 400\n", 4), (" 426\n", 2)] {
        assert_eq!(answers.matches(status).count(), count, "{answers}");
    }
    assert_eq!(rig.server.connections(), 0);
    run(&script.replace(r#"{"type":"web_search"}"#, ""));
    assert_eq!(rig.server.requests().len(), 2);
}
