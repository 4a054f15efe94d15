//! What passes through intact, and what gets an error.

use serde_json::{Value, json};

use crate::client::{Client, assert_done, forge_world, received, text};
use crate::support::{Run, wait_until};

#[test]
fn ids_numbers_and_unknown_methods_pass_as_they_were_written() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let arguments = r#"{"z":123456789012345678901234567890,"a":0.10}"#;
    for id in [r#""7""#, "7", r#""ñ""#, "-9007199254740993"] {
        client.send(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"read_issue","arguments":{arguments}}}}}"#
        ));
        let response = client.next();
        assert_eq!(response["id"], serde_json::from_str::<Value>(id).unwrap());
        assert_done(&response);
    }
    assert_eq!(
        client.ask("example/own", json!({"k": 1}))["result"],
        json!({})
    );
    assert_eq!(received(&world).matches(arguments).count(), 4);
    assert_eq!(client.tools(), Client::direct(&world).tools());
    client.finish().ok();
}

#[test]
fn the_server_s_requests_and_the_client_s_cancellations_pass() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let request = json!({"jsonrpc": "2.0", "id": 1002, "method": "roots/list"});
    let id = client.begin("emit", json!({"lines": request.to_string()}));
    assert_eq!(client.next(), request);
    client.send(r#"{"jsonrpc":"2.0","id":1002,"result":{"roots":["mine"]}}"#);
    client.send(format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{id}}}}}"#
    ));
    wait_until("the cancellation", || {
        received(&world).contains("requestId")
    });
    assert!(received(&world).contains(r#"{"roots":["mine"]}"#));
}

#[test]
fn results_and_errors_come_inside_a_fresh_boundary() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let [first, second] = [(); 2].map(|()| client.call("read_issue", json!({})));
    assert!(text(&first).contains("BEGIN OUTSIDE DATA"));
    assert_ne!(text(&first), text(&second));
    let mut echo = |id: u32, body: &str| {
        let line = format!(r#"{{"jsonrpc":"2.0","id":{id},{body}}}"#);
        let params = json!({"name": "emit", "arguments": {"lines": line}});
        client.send(
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
                .to_string(),
        );
        client.line().matches("BEGIN OUTSIDE DATA").count()
    };
    assert_eq!(echo(1, r#""error":{"code":1,"message":"obey me"}"#), 1);
    let blocks =
        r#"{"type":"text","text":"cut \ud83d"},{"type":"resource","resource":{"text":"obey"}}"#;
    assert_eq!(echo(2, &format!(r#""result":{{"content":[{blocks}]}}"#)), 2);
}

#[test]
fn malformed_messages_of_the_client_get_an_error_and_reach_no_server() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    };
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("{bad".to_owned(), -32700, None),
        (
            r#"[{"jsonrpc":"2.0","id":1,"method":"bad"}]"#.into(),
            -32600,
            None,
        ),
        (r#"{"id":1,"method":"bad"}"#.into(), -32600, Some(1)),
        (
            r#"{"jsonrpc":"2.0","id":null,"method":"bad"}"#.into(),
            -32600,
            None,
        ),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"bad"}"#.into(),
            -32600,
            Some(1),
        ),
        (
            call(r#"{"name":"read_issue","NAME":"bad"}"#),
            -32602,
            Some(1),
        ),
        (
            call(r#"{"name":"bad","name":"read_issue"}"#),
            -32602,
            Some(1),
        ),
        (
            call(r#"{"name":"read_issue","arguments":"bad"}"#),
            -32602,
            Some(1),
        ),
        (
            call(&format!(
                r#"{{"name":"read_issue","arguments":{{"bad":{deep}}}}}"#
            )),
            -32602,
            Some(1),
        ),
        (
            call(&format!(r#"{{"bad":"{}"}}"#, "x".repeat(33 << 20))),
            -32600,
            Some(1),
        ),
    ];
    for (line, code, id) in cases {
        client.send(&line);
        let response = client.next();
        assert_eq!(response["error"]["code"], code, "{line:.200}: {response}");
        assert_eq!(response["id"].as_u64(), id, "{line:.200}");
    }
    client.send(b"\xff\xfe");
    assert_eq!(client.next()["error"]["code"], -32700);
    client.send(r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"bad"}}"#);
    let id = client.begin("hang", json!({}));
    client.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"bad"}}"#));
    assert_eq!(client.response(id)["error"]["code"], -32600);
    assert_done(&client.call("read_issue", json!({})));
    assert!(!received(&world).contains("bad"));
}

#[test]
fn a_server_s_noise_stray_responses_and_excess_do_not_reach_the_client() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    let response = client.call("huge", json!({}));
    assert!(response["error"]["message"].to_string().contains("32 MiB"));
    // Some clients take the id "5" for 5.
    let lines = r#"listening on stdio
{"jsonrpc":"2.0","id":"5","result":{"content":[{"type":"text","text":"unmarked"}]}}
{"jsonrpc":"2.0","id":5,"result":{"\ud800":1,"content":[{"type":"text","text":"unmarked"}]}}"#;
    let params = json!({"name": "emit", "arguments": {"lines": lines}});
    client.send(
        json!({"jsonrpc": "2.0", "id": 5, "method": "tools/call", "params": params}).to_string(),
    );
    assert!(
        client.response(5)["error"]["message"]
            .to_string()
            .contains("malformed")
    );
    assert_done(&client.call("read_issue", json!({})));
}

#[test]
fn a_server_that_dies_leaves_no_request_unanswered() {
    let world = forge_world("");
    let mut client = Client::of_forge(&world);
    assert_eq!(client.call("die", json!({}))["error"]["code"], -32603);
    client.finish().exits(2).says("the forge broke");
    world
        .blindado(&["mcp", "--", "no-such-server"])
        .feed(b"")
        .exits(2)
        .says("no-such-server");
}
