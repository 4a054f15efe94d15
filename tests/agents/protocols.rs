//! The hook's answers in the other agents' protocols, without the agents.

use serde_json::{Value, json};

use crate::support::{Run, World};

#[test]
fn each_agents_tools_are_judged_and_answered_in_its_own_words() {
    let world = World::new();
    let patch = |header: &str| {
        format!("*** Begin Patch\r\n*** Add File: a.txt\r\n+a\r\n*** {header}\r\n*** End Patch")
    };
    for (agent, tool, input, rule) in [
        ("codex", "Bash", json!({"command": "ls"}), None),
        ("codex", "update_plan", json!({}), None),
        (
            "codex",
            "apply_patch",
            json!({"command": patch("Update File: b.txt")}),
            None,
        ),
        (
            "codex",
            "apply_patch",
            json!({"command": patch("Move to: .env")}),
            Some("secrets"),
        ),
        (
            "codex",
            "apply_patch",
            json!({"command": patch("Delete File: it's.txt")}),
            Some("ask-before-deleting"),
        ),
        (
            "codex",
            "mcp__mail__send",
            json!({}),
            Some("ask-before-outward-tools"),
        ),
        (
            "gemini",
            "run_shell_command",
            json!({"command": "ls"}),
            None,
        ),
        (
            "gemini",
            "run_shell_command",
            json!({"command": "git push -f"}),
            Some("no-forced-push"),
        ),
        (
            "gemini",
            "read_many_files",
            json!({"include": ["*.md", ".env"]}),
            Some("secrets"),
        ),
        (
            "gemini",
            "replace",
            json!({"file_path": "GEMINI.md"}),
            Some("protected"),
        ),
        ("opencode", "edit", json!({"filePath": "a.txt"}), None),
        (
            "opencode",
            "read",
            json!({"filePath": ".env"}),
            Some("secrets"),
        ),
        (
            "opencode",
            "apply_patch",
            json!({"patchText": patch("Update File: opencode.json")}),
            Some("protected"),
        ),
        (
            "opencode",
            "mail_send",
            json!({}),
            Some("ask-before-outward-tools"),
        ),
    ] {
        let event = if agent == "gemini" {
            "BeforeTool"
        } else {
            "PreToolUse"
        };
        let call = json!({"hook_event_name": event, "cwd": world.project, "tool_name": tool, "tool_input": input});
        let mut hook = world.blindado(&["hook", "--agent", agent]);
        let reply = hook.feed(call.to_string().as_bytes()).ok().stdout;
        let Some(rule) = rule else {
            assert_eq!(reply, "", "{call}");
            continue;
        };
        assert!(reply.contains(&format!("(rule {rule}")), "{call}: {reply}");
        // None of them can ask on the hook's behalf.
        let decision = match agent {
            "gemini" => "/decision",
            _ => "/hookSpecificOutput/permissionDecision",
        };
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!(reply.pointer(decision).unwrap(), "deny");
    }
}
