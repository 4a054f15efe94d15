//! The hook, the owner rules and `install`, as Claude Code and the owner meet them.

mod caged;
mod calls;
mod install;
#[path = "../support/mod.rs"]
mod support;
mod table;

use std::process::Command;

use serde_json::{Value, json};
use support::{Outcome, Run, World};

fn call(world: &World, tool: &str, input: Value) -> Value {
    json!({"hook_event_name": "PreToolUse", "cwd": world.project, "tool_name": tool, "tool_input": input})
}

fn shell_call(world: &World, command: &str) -> Value {
    call(world, "Bash", json!({"command": command}))
}

fn reply(outcome: Outcome) -> Value {
    let reply = serde_json::from_str::<Value>(&outcome.ok().stdout);
    reply.unwrap_or_default()["hookSpecificOutput"].take()
}

/// "ask", "deny", or "" when the hook prints nothing.
#[track_caller]
fn verdict(hook: &mut Command, call: &Value) -> String {
    let outcome = hook.feed(call.to_string().as_bytes()).ok();
    if outcome.stdout.is_empty() {
        return String::new();
    }
    let reply = reply(outcome);
    assert_eq!(reply["hookEventName"], "PreToolUse");
    reply["permissionDecision"].as_str().unwrap().to_owned()
}
