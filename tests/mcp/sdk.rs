//! The official SDK's clients and reference servers, through the gateway.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::client::{Client, text};
use crate::support::{Background, Run, World, wait_until};

const EVERYTHING: &str = "mcp/node_modules/.bin/mcp-server-everything";

fn node(world: &World, script: &str) -> Command {
    let mut command = world.command("node");
    command.env("NODE_PATH", world.tool("mcp/node_modules"));
    command.arg(world.home.join("scripts").join(script));
    command
}

fn sdk_world() -> World {
    let world = World::new();
    world.write("../scripts/tour.cjs", include_str!("fixtures/tour.cjs"));
    world.write(
        "../scripts/stateless.cjs",
        include_str!("fixtures/stateless.cjs"),
    );
    world
}

fn listening(mut command: Command) -> Background {
    let server = command.start();
    wait_until("the server", || {
        TcpStream::connect("127.0.0.1:3001").is_ok()
    });
    server
}

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&command.run().ok().stdout).unwrap()
}

/// Pins the server that `flags` name, and tours it.
fn assert_tour_is_as_direct(world: &World, flags: &[&str]) {
    let direct = report(node(world, "tour.cjs").arg(world.tool(EVERYTHING)));
    assert_eq!(direct["seen"]["progress"]["progress"], 1);
    assert_eq!(direct["seen"]["cancelled"], true);
    world
        .blindado(&["mcp", "pin", "--yes"])
        .args(flags)
        .run()
        .ok();
    let through = report(
        node(world, "tour.cjs")
            .args(["blindado", "mcp"])
            .args(flags),
    );
    assert_eq!(through["seen"], direct["seen"]);
    for (tool, part) in [
        ("echo", "¡hola!"),
        ("trigger-sampling-request", "sampled by the client"),
        ("get-roots-list", "root-of-client"),
    ] {
        let marked = through["texts"][tool].as_str().unwrap();
        assert!(
            marked.contains(part) && marked.contains("OUTSIDE DATA"),
            "{marked}"
        );
    }
}

#[test]
fn the_reference_server_is_the_same_through_stdio() {
    let world = sdk_world();
    let (tools, server) = (world.tools.to_str().unwrap(), world.tool(EVERYTHING));
    assert_tour_is_as_direct(
        &world,
        &["--allow-read", tools, "--", server.to_str().unwrap()],
    );
}

#[test]
fn the_reference_server_is_the_same_through_http() {
    let world = sdk_world();
    let mut server = world.command(world.tool(EVERYTHING));
    server.arg("streamableHttp");
    let _server = listening(server);
    assert_tour_is_as_direct(&world, &["--url", "http://127.0.0.1:3001/mcp"]);
}

#[test]
fn the_filesystem_server_reads_the_project_but_not_its_secrets() {
    let world = World::new();
    world.write("notes.txt", "plain notes");
    world.write(".env", "KEY=hunter2hunter2");
    let server = world.tool("mcp/node_modules/.bin/mcp-server-filesystem");
    let read = |client: &mut Client, name| {
        client.call("read_text_file", json!({"path": world.path(name)}))
    };
    let mut bare = world.command(&server);
    bare.arg(".");
    assert!(text(&read(&mut Client::connect(bare), ".env")).contains("hunter2"));

    let mut gateway = world.blindado(&["mcp", "--project", "read", "--allow-read"]);
    gateway.arg(&world.tools).arg("--").arg(server).arg(".");
    let mut client = Client::connect(gateway);
    assert!(text(&read(&mut client, "notes.txt")).contains("plain notes"));
    assert!(!read(&mut client, ".env").to_string().contains("hunter2"));
}

#[test]
fn the_revision_without_a_handshake_works_on_both_transports() {
    let world = sdk_world();
    let mut server = node(&world, "stateless.cjs");
    server.args(["http", "3001"]);
    let _server = listening(server);
    let (script, modules) = (
        world.path("../scripts/stateless.cjs"),
        world.tool("mcp/node_modules"),
    );
    world.configure(&format!(
        "[mcp.servers.near]\ncommand = 'node'\nargs = [{script:?}, 'stdio']\n\
         env.NODE_PATH = {modules:?}\nallow_read = [{script:?}, {modules:?}]\n\
         [mcp.servers.far]\nurl = 'http://127.0.0.1:3001/mcp'\n"
    ));
    world.write(
        "rules",
        "deny:\n  name = no-wiping\n  tool = wipe\n  reason = \"Never wipe.\"\n",
    );
    world.blindado(&["mcp", "pin", "--yes"]).run().ok();
    for name in ["near", "far"] {
        let gateway = [
            "client", "blindado", "mcp", "--policy", "rules", "--name", name,
        ];
        let seen = report(node(&world, "stateless.cjs").args(gateway));
        assert_eq!(seen["instructions"], "Greet people.");
        assert_eq!(seen["tools"], json!(["greet", "wipe"]));
        assert!(
            seen["greeting"]
                .to_string()
                .contains("hello Ada of Logroño"),
            "{seen}"
        );
        assert!(seen["wiped"].to_string().contains("Never wipe."), "{seen}");
    }
}
