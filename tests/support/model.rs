//! A scripted model behind the Messages API, and real Claude Code pointed at it.

use std::process::Command;

use serde_json::{Value, json};

use super::{Request, Server, World, respond};

/// A step of a script: the model calls this tool.
pub fn tool(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "name": name, "input": input})
}

pub fn bash(command: &str) -> Value {
    tool("Bash", json!({"command": command}))
}

pub struct Model {
    pub server: Server,
}

impl Model {
    pub const KEY: &str = "sk-ant-api03-FAKE0123456789abcdefghijklmnopqrstuvwxyz";
    pub const CLAUDE: &str = "claude/node_modules/.bin/claude";

    /// Plays one step a turn, and then says "done".
    pub fn start(script: Vec<Value>) -> Self {
        Self {
            server: Server::start("127.0.0.1:0", move |request| Self::answer(&script, request)),
        }
    }

    pub fn answer(script: &[Value], request: &Request) -> Vec<u8> {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let Some(messages) = body["messages"]
            .as_array()
            .filter(|_| !request.path.contains("count_tokens"))
        else {
            return respond(
                404,
                "application/json",
                if request.method == "HEAD" { "" } else { "{}" },
            );
        };
        let turn = messages
            .iter()
            .filter(|message| message["role"] == "assistant")
            .count();
        let has_tools = body["tools"]
            .as_array()
            .is_some_and(|tools| !tools.is_empty());
        let mut block = script
            .get(turn)
            .filter(|_| has_tools)
            .cloned()
            .unwrap_or(json!({"type": "text", "text": "done"}));
        let calls = block["type"] == "tool_use";
        if calls {
            block["id"] = json!(format!("toolu_{turn}"));
        }
        let stop = if calls { "tool_use" } else { "end_turn" };
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        // Claude Code merges messages that share an id.
        let mut message = json!({"id": format!("msg_{}", messages.len()), "type": "message", "role": "assistant",
            "model": body["model"], "content": [], "stop_reason": null, "usage": usage});
        if body["stream"] != true {
            (message["content"], message["stop_reason"]) = (json!([block]), json!(stop));
            return respond(200, "application/json", message.to_string());
        }
        let delta = if calls {
            json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut block["input"], json!({})).to_string()})
        } else {
            json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
        };
        let events = [
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
            json!({"type": "message_stop"}),
        ];
        let frames = events.map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap()
            )
        });
        respond(200, "text/event-stream", frames.concat())
    }

    /// Gives a command this model's address and a fake key.
    pub fn point(&self, command: &mut Command) {
        command.env("ANTHROPIC_API_KEY", Self::KEY).env(
            "ANTHROPIC_BASE_URL",
            format!("http://{}", self.server.address),
        );
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    }

    /// Claude Code with every prompt of its own off: in a cage with these flags, or bare.
    pub fn claude(&self, world: &World, flags: Option<&[&str]>) -> Command {
        let claude = world.tool(Self::CLAUDE);
        let mut command = match flags {
            Some(flags) => {
                let mut command = world.blindado(&["run"]);
                command.args(flags).arg("--").arg(claude);
                command
            }
            None => world.command(claude),
        };
        command.args(["-p", "go", "--dangerously-skip-permissions"]);
        self.point(&mut command);
        command
    }

    /// The bodies of all requests: whatever the agent told its model.
    pub fn heard(&self) -> String {
        self.server.requests().iter().map(Request::text).collect()
    }
}
