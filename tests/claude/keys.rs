//! Gateways and keys in Claude Code's own settings, and providers that stop a run.

use serde_json::json;

use crate::rig::{Rig, reply, search};
use crate::support::{Model, Request, Run};

const KEY: &str = "sk-ant-api03-REALVALUE-0123456789abcdefghijklmnop";

fn takes(is_owners: fn(&Request) -> bool) -> Rig {
    Rig::new(
        move |request| match is_owners(request) || !request.path.contains("/v1/messages") {
            true => Model::answer(&search(), request),
            false => reply(401, json!({"error": {"message": "no"}})),
        },
    )
}

#[test]
fn a_gateway_in_the_settings_gets_its_token_and_its_headers() {
    let rig = takes(|request| {
        let headers = ["host", "authorization", "cf-aig-authorization", "x-team"]
            .map(|name| request.header(name));
        headers
            == [
                "gateway.test",
                "Bearer gate-REALVALUE",
                "Bearer edge-REALVALUE",
                "searched",
            ]
            .map(Some)
    });
    let settings = json!({"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/llm", "ANTHROPIC_AUTH_TOKEN": "gate-REALVALUE",
        "ANTHROPIC_CUSTOM_HEADERS": "CF-AIG-Authorization: Bearer edge-REALVALUE\nX-Team: searched"}});
    rig.world.write(
        "../.claude/settings.json",
        format!("\u{feff}{settings:#}").replace('\n', "\r\n"),
    );
    rig.assert_clean(rig.caged("").run());

    rig.settings(json!({}));
    rig.assert_clean(
        rig.caged("")
            .arg("--settings")
            .arg(settings.to_string())
            .run(),
    );
}

#[test]
fn a_helper_runs_on_the_host_and_a_console_login_is_lent() {
    let rig = takes(|request| request.header("x-api-key") == Some(KEY));
    rig.world.write("../vault", KEY);
    rig.settings(json!({"apiKeyHelper": "cat ~/vault"}));
    rig.assert_clean(rig.caged("").run());

    rig.script("key.sh", "touch ~/ran");
    rig.settings(json!({"apiKeyHelper": "~/project/key.sh"}));
    rig.caged("").run().exits(125).says("the cage can change");
    assert!(!rig.world.exists("../ran"));

    rig.world
        .bare("rm ~/.claude/settings.json ~/.claude/.credentials.json")
        .ok();
    rig.world
        .write("../.claude.json", json!({"primaryApiKey": KEY}).to_string());
    rig.assert_clean(rig.caged("").run());
}

#[test]
fn a_provider_that_is_not_brokered_or_not_trusted_stops_the_run() {
    let rig = Rig::playing(search());
    for (name, reason) in [
        ("CLAUDE_CODE_USE_MANTLE", "not brokered"),
        ("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("CLAUDE_CODE_USE_FOUNDRY", "ANTHROPIC_FOUNDRY_RESOURCE"),
    ] {
        rig.caged("")
            .env(name, "1")
            .run()
            .exits(125)
            .says(name)
            .says(reason);
    }
    rig.world.write(
        ".claude/settings.json",
        r#"{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test"}}"#,
    );
    rig.caged("").run().exits(125).says("blindado trust");
    assert_eq!(rig.server.connections(), 0);
    rig.world
        .bare("blindado trust -y")
        .ok()
        .prints("gateway.test");
    rig.assert_clean(rig.caged("").run());
    let turn = rig
        .server
        .requests()
        .into_iter()
        .rfind(|request| request.path.starts_with("/v1/messages"));
    assert_eq!(turn.unwrap().header("host"), Some("gateway.test"));
}

#[test]
fn the_other_agents_keys_are_found_in_their_own_files() {
    let rig = takes(|_| true);
    let post = |agent: &str, script: &str| {
        rig.launch(&format!("--agent {agent}"), &["sh", "-c", script])
            .run()
    };
    let assert_sent = |header: &str, value: &str| {
        assert_eq!(
            rig.server.requests().pop().unwrap().header(header),
            Some(value)
        );
    };
    rig.world.write("../.gemini/.env", "\u{feff}export GEMINI_API_KEY='g-REALVALUE'\r\nGOOGLE_GEMINI_BASE_URL=https://gateway.test\r\n");
    let gemini = "curl -s -H \"x-goog-api-key: $GEMINI_API_KEY\" --json {} $GOOGLE_GEMINI_BASE_URL/v1beta/models/m:countTokens";
    post("gemini", gemini).ok();
    assert_sent("x-goog-api-key", "g-REALVALUE");
    rig.world.write(
        "../.gemini/settings.json",
        r#"{"security": {"auth": {"selectedType": "vertex-ai"}}}"#,
    );
    post("gemini", gemini).exits(125).says("Vertex AI");

    let aider = "curl -s -H \"x-api-key: $ANTHROPIC_API_KEY\" --json {} https://api.anthropic.com/v1/messages";
    rig.world
        .write(".env", format!("ANTHROPIC_API_KEY={KEY}\n"));
    post("aider", aider).ok();
    assert_sent("x-api-key", KEY);
    rig.world.bare("git add .env").ok();
    post("aider", aider).says("can reach no model");

    rig.world
        .write("../.codex/config.toml", "model_provider = 'amazon-bedrock'");
    post("codex", "true").exits(125).says("amazon-bedrock");
    rig.world.write(
        "../.config/opencode/opencode.json",
        r#"{"model": "github-copilot/m"}"#,
    );
    post("opencode", "true").exits(125).says("github-copilot");
}
