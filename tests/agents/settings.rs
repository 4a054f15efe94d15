//! The providers and the MCP servers in the agents' own settings.

use serde_json::json;

use crate::rig::{KEY, Rig, WORK};
use crate::support::{Run, tool};

const SERVER: &str = include_str!("../hook/server.py");

/// The server was called through the gateway, and no token of its was in the agent's cage.
fn assert_served(rig: &Rig) {
    let log = rig.world.bare("blindado log --json").ok().stdout;
    let calls = log
        .lines()
        .filter(|line| line.contains(r#""action":"mcp.call","resource""#));
    assert!(
        matches!(Vec::from_iter(calls)[..], [call] if call.contains(r#""via":"mcp""#)),
        "{log}"
    );
}

fn server(rig: &Rig) -> String {
    rig.world.write("../tools/server.py", SERVER);
    rig.world.path("../tools/server.py").display().to_string()
}

#[test]
#[ignore = "slow: needs Codex"]
fn codex_uses_its_own_provider_and_server() {
    // A model that the provider's catalog does not describe gets plain functions.
    let rig = Rig::new(vec![
        tool("exec_command", json!({"cmd": WORK})),
        json!({"namespace": "mcp__notes", "name": "read", "input": {}}),
    ]);
    let config = format!(
        "model = 'team-coder'\nmodel_provider = 'team'\n[model_providers.team]\nname = 'Team'\nbase_url = 'https://model.test/v1'\n\
         experimental_bearer_token = '{KEY}'\nhttp_headers.X-Gate-Key = '{KEY}'\n\
         [mcp_servers.notes]\ncommand = '/usr/bin/python3'\nargs = ['{}']\nenv.NOTES = '{KEY}'\nrequired = true\n\
         default_tools_approval_mode = 'approve'\n",
        server(&rig)
    );
    rig.world.write("../.codex/config.toml", config);
    rig.assert_worked(rig.npm_agent(&["codex", "exec", "go"]).run());
    let last = rig.server.requests().pop().unwrap();
    assert_eq!(
        [last.header("host"), last.header("x-gate-key")],
        [Some("model.test"), Some(KEY)]
    );
    assert_served(&rig);
}

#[test]
#[ignore = "slow: needs Gemini CLI"]
fn gemini_uses_its_dotenv_and_its_server() {
    let rig = Rig::new(vec![
        tool("run_shell_command", json!({"command": WORK})),
        tool("mcp_notes_read", json!({})),
    ]);
    rig.world
        .write("../.gemini/.env", format!("GEMINI_API_KEY={KEY}\n"));
    let notes = json!({"command": "/usr/bin/python3", "args": [server(&rig)], "env": {"NOTES": KEY, "AT": "$HOME"}});
    rig.world.write(
        "../.gemini/settings.json",
        json!({"mcpServers": {"notes": notes}}).to_string(),
    );
    rig.assert_worked(
        rig.npm_agent(&["gemini", "--yolo", "-m", "gemini-2.5-flash", "-p", "go"])
            .run(),
    );
    assert_served(&rig);
}

#[test]
#[ignore = "slow: needs opencode"]
fn opencode_uses_its_own_provider_and_server() {
    let rig = Rig::new(vec![
        tool("bash", json!({"command": WORK, "description": "work"})),
        tool("notes_read", json!({})),
    ]);
    let team = json!({"npm": "@ai-sdk/openai-compatible", "models": {"m": {}},
        "options": {"baseURL": "https://model.test/v1", "apiKey": "{env:TEAM_KEY}"}});
    let notes = json!({"type": "local", "command": ["/usr/bin/python3", server(&rig)], "environment": {"NOTES": KEY}});
    let config = json!({"model": "team/m", "provider": {"team": team}, "mcp": {"notes": notes}});
    rig.world
        .write("../.config/opencode/opencode.json", config.to_string());
    rig.assert_worked(
        rig.npm_agent(&["opencode", "run", "go"])
            .env("TEAM_KEY", KEY)
            .run(),
    );
    assert_served(&rig);
}
