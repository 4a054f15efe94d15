//! OAuth, against the authorization router of the reference SDK.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use serde_json::json;

use crate::client::{Client, text};
use crate::support::{Run, World, wait_until};

#[test]
fn a_login_is_made_outside_renewed_by_the_gateway_and_never_seen_inside() {
    let world = World::new();
    world.write("../oauth.cjs", include_str!("oauth.cjs"));
    let _server = world
        .command("node")
        .arg("../oauth.cjs")
        .arg(world.tool("mcp/node_modules"))
        .start();
    wait_until("the server", || {
        TcpStream::connect("127.0.0.1:8001").is_ok()
    });
    world.configure("[mcp.servers.notes]\nurl = 'http://localhost:8001/mcp'\n");
    let caged = || {
        world.cage(
            &[],
            "blindado mcp connect notes; ! grep -rs REAL.ALUE ~ /proc/[0-9]*/environ",
        )
    };
    let assert_refused = || {
        let mut client = Client::start(caged());
        assert!(client.ask("initialize", json!({}))["error"].is_object());
        client.finish().says("blindado mcp login notes");
    };
    assert_refused();

    let mut login = world.blindado(&["mcp", "login", "notes"]).start();
    let mut printed = BufReader::new(login.child().stdout.as_mut().unwrap()).lines();
    let address = printed.next().unwrap().unwrap();
    world
        .command("curl")
        .args(["-sSL", &address])
        .run()
        .ok()
        .prints("close this window");
    login.finish().ok().says("logged in");

    let mut client = Client::connect(caged());
    for generation in 1..4 {
        let expected = format!("call {generation} by ******");
        let response = client.call("whoami", json!({}));
        assert!(text(&response).contains(&expected), "{response}");
    }
    client.finish().ok();
    world.bare("blindado mcp login notes --forget").ok();
    assert_refused();
}
