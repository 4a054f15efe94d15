//! The hook beside an organisation's settings, and beside the owner's and the project's hooks.

use serde_json::{Value, json};

use crate::rig::{Rig, reply, subscription};
use crate::support::{Run, bash, tool};

fn hooks(name: &str) -> Value {
    json!({"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": format!("touch ran-{name}")}]}]})
}

#[test]
fn an_organisations_settings_and_ours_both_apply() {
    let script = [
        bash("true"),
        bash("touch unchecked; git push --force"),
        bash("touch forbidden"),
    ];
    let settings =
        json!({"hooks": hooks("organisation"), "permissions": {"deny": ["Bash(touch forbidden)"]}});
    let rig = Rig::new(move |request| match &*request.path {
        "/api/claude_code/settings" => reply(
            200,
            json!({"uuid": "u", "checksum": "sha256:0", "settings": settings}),
        ),
        _ => subscription(&script, request),
    });
    rig.world.write(
        ".claude/settings.json",
        json!({"hooks": hooks("project")}).to_string(),
    );
    let ran = || {
        rig.world
            .bare("ls | grep -v search.sh; rm -f ran-* unchecked")
            .stdout
    };
    rig.bare().run().ok();
    assert_eq!(ran(), "ran-organisation\nran-project\nunchecked\n");

    rig.caged("")
        .run()
        .exits(123)
        .says("forcing a push")
        .says("blindado trust");
    assert_eq!(ran(), "ran-organisation\n");
    assert!(!rig.caged("").run().stderr.contains("left out"));
    rig.world.bare("blindado trust -y").ok();
    rig.caged("").run().exits(123);
    assert_eq!(ran(), "ran-organisation\nran-project\n");
}

#[test]
fn tool_calls_that_pass_without_the_hook_are_told_and_fail_the_run() {
    let rig = Rig::playing(vec![bash("echo one"), bash("echo two")]);
    rig.caged("").run().ok();
    rig.launch("", &["claude", "--continue", "-p", "again"])
        .run()
        .ok();

    // While the provider does not answer, Claude Code obeys its copy of an organisation's settings alone.
    let script = [bash("echo one"), bash("echo two")];
    let rig = Rig::new(move |request| match &*request.path {
        "/api/claude_code/settings" => reply(400, json!({})),
        _ => subscription(&script, request),
    });
    let plant = r#"echo '{"cleanupPeriodDays": 9}' > ~/.claude/remote-settings.json; claude -p go --allowedTools Bash"#;
    let mut planted = rig.launch("--agent claude --fail-on-denial", &["sh", "-c", plant]);
    planted
        .run()
        .exits(123)
        .says("without the hook being asked (2 times)");
    rig.caged("").run().ok();
}

#[test]
fn a_refused_search_and_a_hidden_file_give_their_reason_and_the_way() {
    let world = crate::support::World::new();
    world.write("../notes/plan.txt", "text");
    let script = [
        tool("ToolSearch", json!({"query": "select:WebSearch"})),
        tool("WebSearch", json!({"query": "landlock"})),
        tool(
            "Read",
            json!({"file_path": world.path("../notes/plan.txt")}),
        ),
    ];
    let rig = Rig::of(world, move |request| subscription(&script, request));
    rig.caged("").run().exits(123).says("web_search");
    let heard = rig.last_turn();
    assert!(
        heard.contains("provider_features") && heard.contains("--allow-read"),
        "{heard}"
    );
}
