//! Mutated tool calls.

use std::path::Path;

use super::call::Call;
use super::protocol::Protocol;
use super::wire::{self, Message};
use super::{actions, results};

#[cfg_attr(not(fuzzing), test)]
fn fuzz_hook_calls() {
    let samples = [
        r#"{"cwd":"/none","tool_name":"Bash","tool_input":{"command":"cat a/{b,c}* > ~/d"},"error":"é"}"#,
        r#"{"cwd":"/none","tool_name":"Grep","tool_input":{"path":"../a","glob":"**/*.{rs,env}"}}"#,
        r#"{"cwd":"/none","tool_name":"Edit","tool_input":{"file_path":"~/.claude/plans/../a.md"}}"#,
        r#"{"tool_name":"WebFetch","tool_input":{"url":"https://a.test:1/b"},"tool_response":{"result":"x"}}"#,
        r#"{"tool_name":"mcp__a__b","tool_input":{"c":[1]},"tool_response":[{"text":"x"},{"resource":{"text":1}}]}"#,
    ];
    crate::base::fuzz::bytes(3000, &samples, |bytes| {
        let Ok(call) = Call::read(bytes) else {
            return false;
        };
        assert_ne!(results::marked(&call), Some(serde_json::Value::Null));
        let Ok(actions) = actions::of(&call, Path::new("/none/home")) else {
            return false;
        };
        let (never_ask, has_prompt) = (false, true);
        let report = Message::Report(results::report(&call));
        for message in [
            Message::Ask(wire::Ask {
                actions,
                never_ask,
                has_prompt,
                id: call.id.clone(),
                misses_file: false,
                searches_web: false,
            }),
            report,
        ] {
            // A call cannot add a second message.
            let line = wire::line(&message).unwrap_or_else(|_| b"\n".into());
            assert_eq!(memchr::memchr(b'\n', &line), Some(line.len() - 1));
        }
        true
    });
}
crate::base::fuzz::target!(fuzz_hook_calls);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_other_agents_calls() {
    let samples = [
        r#"{"cwd":"/none","tool_name":"apply_patch","tool_input":{"command":"*** Add File: a\n+x\n*** Delete File: b 'c"}}"#,
        r#"{"cwd":"/none","tool_name":"read_many_files","tool_input":{"include":["a/*","{b,c}"],"dir_path":".."}}"#,
        r#"{"cwd":"/none","tool_name":"web_fetch","tool_input":{"prompt":"read https://a.test/é"}}"#,
        r#"{"cwd":"/none","tool_name":"bash","tool_input":{"command":"ls","workdir":"a"}}"#,
    ];
    crate::base::fuzz::bytes(1000, &samples, |bytes| {
        let Ok(call) = Call::read(bytes) else {
            return false;
        };
        let protocols = [Protocol::Codex, Protocol::Gemini, Protocol::Opencode];
        let restated = protocols.iter().flat_map(|agent| agent.restate(&call));
        let decidable = restated.flatten().filter(|restated| {
            // A file's name in a patch stays one word of the command that stands for it.
            if call.tool == "apply_patch" && restated.tool == "Bash" {
                let words = shlex::split(restated.required("command").unwrap());
                assert_eq!(words.unwrap().len(), 3);
            }
            actions::of(restated, Path::new("/none/home")).is_ok()
        });
        decidable.count() > 0
    });
}
crate::base::fuzz::target!(fuzz_other_agents_calls);
