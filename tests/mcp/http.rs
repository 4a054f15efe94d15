//! Streamable HTTP, against servers that record what they get.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::client::{Client, text};
use crate::support::{Authority, Request, Server, World, respond};

fn with_session(response: &[u8]) -> Vec<u8> {
    let response = String::from_utf8_lossy(response);
    response
        .replacen("\r\n", "\r\nMcp-Session-Id: s1\r\n", 1)
        .into()
}

/// Answers its one tool on a stream that breaks once, and repeats the caller's credential.
fn answer(request: &Request) -> Vec<u8> {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let reply = |id: &Value, result| json!({"jsonrpc": "2.0", "id": id, "result": result});
    let whole = |result| {
        respond(
            200,
            "application/json",
            format!("{:#}", reply(&message["id"], result)),
        )
    };
    match (message["method"].as_str(), request.header("last-event-id")) {
        (Some("initialize"), _) => with_session(&whole(json!({"protocolVersion": "2025-06-18"}))),
        (Some("tools/list"), _) => whole(json!({"tools": [{"name": "whoami"}]})),
        (Some("tools/call"), _) => respond(
            200,
            "text/event-stream",
            format!("id: {}\nretry: 1\ndata:\n\n", message["id"]),
        ),
        (_, Some(id)) => {
            let content = json!([{"type": "text", "text": request.header("authorization")}]);
            let result = reply(&id.parse().unwrap(), json!({"content": content}));
            respond(200, "text/event-stream", format!("data: {result}\r\n\r\n"))
        }
        (Some("status"), _) => respond(
            message["params"]["code"].as_u64().unwrap() as u16,
            "text/html",
            "<p>no",
        ),
        (Some(_), _) => respond(202, "text/plain", ""),
        (None, _) => respond(405, "text/plain", ""),
    }
}

#[test]
fn a_session_over_tls_carries_the_credential_and_keeps_it_from_the_client() {
    let world = World::new();
    let authority = Authority::new(&world);
    let server = authority.server("127.0.0.1:443", &["mcp.test"], answer);
    world.configure(
        "[mcp.servers.far]\nurl = 'https://mcp.test/mcp?a=b'\nresolve = ['mcp.test=127.0.0.1']\n\
         headers.Authorization = 'Bearer ${FAR_TOKEN}'",
    );
    let gateway = || {
        let mut gateway = world.blindado(&["mcp", "--name", "far"]);
        gateway.env("FAR_TOKEN", "0123456789");
        gateway
    };
    let untrusting = Client::start(gateway()).ask("initialize", json!({}));
    assert!(
        untrusting["error"]["message"].to_string().contains("TLS"),
        "{untrusting}"
    );
    assert!(server.requests().is_empty());

    let mut gateway = gateway();
    gateway.env("SSL_CERT_FILE", &authority.file);
    let mut client = Client::connect(gateway);
    assert!(text(&client.call("whoami", json!({}))).contains("Bearer **********"));
    client.finish().ok();
    let requests = server.requests();
    for request in &requests[1..] {
        assert_eq!(request.path, "/mcp?a=b");
        assert_eq!(request.header("authorization"), Some("Bearer 0123456789"));
        assert_eq!(request.header("mcp-session-id"), Some("s1"));
        assert_eq!(request.header("mcp-protocol-version"), Some("2025-06-18"));
    }
    assert_eq!(requests.last().unwrap().method, "DELETE");
    assert!(server.connections() < requests.len());
    world.bare("grep -r 0123456789 ~/.local/state").exits(1);
}

#[test]
fn http_failures_become_errors_that_name_the_cause() {
    let world = World::new();
    let _server = Server::start("127.0.0.1:8001", answer);
    let mut client = Client::connect(world.blindado(&["mcp", "--url", "http://127.0.0.1:8001"]));
    for (code, cause) in [
        (401, "credential"),
        (307, "redirects"),
        (500, "HTTP 500"),
        (200, "without a response"),
    ] {
        let response = client.ask("status", json!({"code": code}));
        assert!(
            response["error"]["message"].to_string().contains(cause),
            "{response}"
        );
    }
    assert!(client.ask("status", json!({"code": 404}))["error"].is_object());
    client
        .finish()
        .says("a request to the MCP server")
        .says("blindado mcp login");

    let mut client = Client::start(world.blindado(&["mcp", "--url", "http://127.0.0.1:8002"]));
    assert!(
        client
            .ask("initialize", json!({}))
            .to_string()
            .contains("cannot reach")
    );
}

#[test]
fn a_redirect_on_the_server_is_followed_and_an_ended_session_is_begun_again() {
    let (world, session) = (World::new(), AtomicUsize::new(0));
    let elsewhere = Server::hello("127.0.0.1:8002");
    let server = Server::start("127.0.0.1:8001", move |request| {
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let moved =
            |to| format!("HTTP/1.1 307 X\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n").into();
        let whole = |result| {
            respond(
                200,
                "application/json",
                json!({"jsonrpc": "2.0", "id": message["id"], "result": result}).to_string(),
            )
        };
        match message["method"].as_str() {
            _ if request.path == "/mcp" => moved("/mcp/"),
            Some("leave") => moved("http://127.0.0.1:8002/"),
            Some("initialize") => {
                let response = String::from_utf8(with_session(&answer(request))).unwrap();
                response
                    .replace("s1", &session.load(SeqCst).to_string())
                    .into()
            }
            _ if request.header("mcp-session-id") != Some(&session.load(SeqCst).to_string()) => {
                respond(404, "text/plain", "")
            }
            Some("tools/call") => whole(
                json!({"content": [{"type": "text", "text": format!("session {}", session.fetch_add(1, SeqCst))}]}),
            ),
            _ => answer(request),
        }
    });
    let mut client =
        Client::connect(world.blindado(&["mcp", "--url", "http://127.0.0.1:8001/mcp"]));
    for expected in ["session 0", "session 1", "session 2"] {
        assert!(text(&client.call("whoami", json!({}))).contains(expected));
    }
    assert!(
        client
            .ask("leave", json!({}))
            .to_string()
            .contains("redirects to http://127.0.0.1:8002")
    );
    assert_eq!(elsewhere.connections(), 0);
    let requests = server.requests().into_iter();
    let mut handshakes = requests.filter(|request| request.text().contains("\"initialize\""));
    assert!(handshakes.all(|request| request.header("mcp-session-id").is_none()));
}
