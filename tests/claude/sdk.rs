//! The real Agent SDK, through the shipped wrapper.

use serde_json::json;

use crate::rig::{Rig, subscription};
use crate::support::{Run, Server, World, bash, tool};

#[test]
fn edits_are_on_disk_with_the_result_and_holds_reach_the_program() {
    for answer in ["no", "yes"] {
        let world = World::new();
        let script = [
            tool(
                "Write",
                json!({"file_path": world.path("notes.txt"), "content": "written"}),
            ),
            tool("ToolSearch", json!({"query": "select:mcp__own__ping"})),
            tool("mcp__own__ping", json!({})),
            bash("sh send.sh"),
        ];
        world.write("send.sh", "curl -s -d REPORT http://gateway.test/notes");
        world.write("../sdk.mjs", include_str!("sdk.mjs"));
        let (rig, notes) = (
            Rig::of(world, move |request| subscription(&script, request)),
            Server::hello("127.0.0.1:80"),
        );
        rig.script(
            "../bin/blindado-claude",
            include_str!("../../packaging/blindado-claude"),
        );
        let sdk = rig
            .world
            .tool("claude-sdk/node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs");
        let flags = Rig::pins().join(" ") + " -p publicador --allow-host gateway.test";
        let mut program = rig.command("node");
        program
            .arg("../sdk.mjs")
            .arg(sdk)
            .arg(rig.world.path("../bin/blindado-claude"))
            .arg(answer);
        let outcome = program.env("BLINDADO_FLAGS", flags).run().ok();
        outcome
            .prints("asked Write")
            .prints("on disk: written")
            .prints("asked blindado")
            .prints("REPORT");
        assert!(rig.last_turn().contains("PONG"));
        assert_eq!(notes.requests().len(), usize::from(answer == "yes"));
    }
}
