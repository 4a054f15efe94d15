//! aider. Its model calls no tools: it writes edits and commands into its answer.

use std::process::Command;

use serde_json::json;

use crate::dialects::json_reply;
use crate::rig::{KEY, Rig, WORK};
use crate::support::{Run, Server};

const EDIT: &str =
    "notes.txt\n```\n<<<<<<< SEARCH\nfirst draft\n=======\nsecond draft\n>>>>>>> REPLACE\n```\n";

fn rig() -> Rig {
    Rig::new(vec![json!({"type": "text", "text": EDIT})])
}

/// It runs `WORK` as the project's tests, after its edit.
fn aider(rig: &Rig, model: &str) -> Command {
    let packages = rig.world.tool("aider").display().to_string();
    let program = format!("{packages}/bin/aider");
    let mut command = rig.launch(
        &["--allow-read", &packages, "--env=PYTHONPATH"],
        &[&program],
    );
    command.args([
        "--model",
        model,
        "--edit-format=diff",
        "--yes-always",
        "--no-show-model-warnings",
    ]);
    command.args([
        "--auto-test",
        "--test-cmd",
        WORK,
        "--message=go",
        "notes.txt",
    ]);
    command.env("PYTHONPATH", packages);
    command
}

#[test]
#[ignore = "slow: needs aider"]
fn it_commits_in_each_view() {
    for rig in Rig::each_way(vec![json!({"type": "text", "text": EDIT})]) {
        rig.assert_worked(
            aider(&rig, "openai/gpt-4o")
                .env("OPENAI_API_KEY", KEY)
                .run(),
        );
        rig.world
            .bare("git show HEAD:notes.txt")
            .prints("second draft");
    }
}

#[test]
#[ignore = "slow: needs aider"]
fn it_edits_tests_and_commits_with_each_provider() {
    for (model, variable) in [
        ("openai/gpt-4o", "OPENAI_API_KEY"),
        ("gemini/gemini-2.5-flash", "GEMINI_API_KEY"),
        ("openrouter/openai/gpt-4o", "OPENROUTER_API_KEY"),
        ("deepseek/deepseek-chat", "DEEPSEEK_API_KEY"),
        ("anthropic/claude-sonnet-4-5", "ANTHROPIC_API_KEY"),
    ] {
        eprintln!("{model}");
        let rig = rig();
        let settings = format!(
            "openai-api-key: {KEY}\r\napi-key:\r\n  - gemini={KEY}\r\nchat-language: Quechua\r\n"
        );
        rig.world.write("../.aider.conf.yml", settings);
        rig.assert_worked(aider(&rig, model).env(variable, KEY).run());
        assert!(rig.heard().contains("Quechua"));
        rig.world
            .bare("git show HEAD:notes.txt")
            .prints("second draft");
    }
}

#[test]
#[ignore = "slow: needs aider"]
fn it_reaches_an_ollama_on_the_host() {
    let rig = rig();
    let reply =
        json!({"model": "m", "done": true, "message": {"role": "assistant", "content": EDIT}});
    let ollama = Server::start("127.0.0.1:11434", move |_| json_reply(200, reply.clone()));
    let mut command = aider(&rig, "ollama_chat/m");
    command
        .env("OLLAMA_API_BASE", "http://127.0.0.1:11434")
        .run()
        .ok();
    assert_eq!(rig.world.read("notes.txt"), "second draft\n");
    assert!(
        ollama
            .requests()
            .iter()
            .any(|request| request.text().contains("Owner rules"))
    );
}

#[test]
fn a_key_in_the_query_reaches_google_in_the_header_and_only_the_owners() {
    let rig = rig();
    let script = "for key in $GEMINI_API_KEY theirs; do curl -sS --json {} \
        \"https://generativelanguage.googleapis.com/v1beta/models/m:generateContent?key=$key&alt=sse\"; done";
    let mut command = rig.launch(&["--agent=aider"], &["sh", "-c", script]);
    command
        .env("GEMINI_API_KEY", KEY)
        .run()
        .prints("candidates")
        .prints("not the owner's");
    let [request] = &rig.server.requests()[..] else {
        panic!("{:?}", rig.server.requests());
    };
    assert!(request.path.ends_with(":generateContent?alt=sse"));
    assert_eq!(request.header("x-goog-api-key"), Some(KEY));
}
