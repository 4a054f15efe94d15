//! The link to an editor, with a stand-in that speaks the protocol of Claude Code's extensions.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::accept_hdr;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::rig::{Rig, enter, subscription};
use crate::support::{World, tool, wait_until};

const TOKEN: &str = "editor-REALVALUE";

/// Accepts every diff. Returns the calls that it gets.
fn editor(world: &World) -> Arc<Mutex<Vec<Value>>> {
    let lock = json!({"pid": std::process::id(), "workspaceFolders": [world.project], "ideName": "Visual Studio Code",
        "transport": "ws", "authToken": TOKEN});
    world.write("../.claude/ide/40404.lock", lock.to_string());
    let (listener, calls) = (
        TcpListener::bind("127.0.0.1:40404").unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let (seen, project) = (calls.clone(), world.project.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            #[allow(clippy::result_large_err, reason = "the library chooses the type")]
            let check = |request: &Request, response: Response| {
                assert_eq!(request.headers()["x-claude-code-ide-authorization"], TOKEN);
                Ok(response)
            };
            let Ok(mut socket) = accept_hdr(stream, check) else {
                continue;
            };
            while let Ok(frame) = socket.read() {
                let message: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
                let (params, text) = (
                    &message["params"],
                    |text: &Value| json!({"type": "text", "text": text}),
                );
                let result = match (
                    message["method"].as_str().unwrap_or(""),
                    params["name"].as_str(),
                ) {
                    ("initialize", _) => {
                        json!({"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}},
                        "serverInfo": {"name": "editor", "version": "1"}})
                    }
                    ("tools/list", _) => {
                        let names = [
                            "openDiff",
                            "close_tab",
                            "closeAllDiffTabs",
                            "getDiagnostics",
                            "executeCode",
                        ];
                        json!({"tools": names.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))})
                    }
                    (_, Some("openDiff")) => {
                        json!({"content": [text(&"FILE_SAVED".into()), text(&"edited in the editor\n".into())]})
                    }
                    _ => json!({"content": [text(&"[]".into())]}),
                };
                seen.lock().unwrap().push(params.clone());
                let mut answers = Vec::from_iter(
                    message
                        .get("id")
                        .map(|id| json!({"jsonrpc": "2.0", "id": id, "result": result})),
                );
                if params["name"] == "close_tab" {
                    let place = |line| json!({"line": line, "character": 3});
                    answers.extend([("notes.txt", "SELECTED-TEXT"), (".env", "SELECTED-SECRET")].map(|(file, text)| {
                        let selection = json!({"text": text, "filePath": project.join(file), "selection": {"start": place(0), "end": place(1)}});
                        json!({"jsonrpc": "2.0", "method": "selection_changed", "params": selection})
                    }));
                }
                answers
                    .iter()
                    .for_each(|answer| drop(socket.send(answer.to_string().into())));
            }
        }
    });
    calls
}

#[test]
fn diffs_and_selections_pass_and_nothing_runs_in_the_editor() {
    let world = World::new();
    let calls = editor(&world);
    let script = [
        json!({"type": "text", "text": "REPLY"}),
        tool(
            "Write",
            json!({"file_path": world.path("notes.txt"), "content": "the agent's\n"}),
        ),
        json!({"type": "text", "text": "WRITTEN"}),
        tool(
            "ToolSearch",
            json!({"query": "select:mcp__ide__executeCode"}),
        ),
        tool("mcp__ide__executeCode", json!({"code": "1"})),
        crate::support::bash("sh search.sh"),
    ];
    let rig = Rig::of(world, move |request| subscription(&script, request));
    rig.settings(json!({"permissions": {"allow": ["Bash", "mcp__ide__executeCode"]}}));
    let mut terminal = rig.interactive(&[
        ("CLAUDE_CODE_SSE_PORT", "40404"),
        ("TERM_PROGRAM", "vscode"),
    ]);
    terminal.expect("REPLY");
    wait_until("the link", || calls.lock().unwrap().len() >= 3);
    enter(&mut terminal, "write");
    terminal.expect("WRITTEN");
    assert_eq!(rig.world.read("notes.txt"), "edited in the editor\n");
    enter(&mut terminal, "go on");
    wait_until("the search", || rig.last_turn().contains("searched"));
    let heard = rig.last_turn();
    assert!(
        heard.contains("SELECTED-TEXT") && !heard.contains("SELECTED-SECRET"),
        "{heard}"
    );
    assert!(heard.contains("the editor only shows diffs"), "{heard}");
    assert!(
        calls
            .lock()
            .unwrap()
            .iter()
            .all(|call| call["name"] != "executeCode")
    );
    assert_eq!(rig.world.read("found.txt"), "");
}
