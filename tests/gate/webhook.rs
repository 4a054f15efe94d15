//! A webhook's answer counts only if it is signed for this very hold.

use std::sync::{Arc, Mutex};

use ring::hmac;
use serde_json::{Value, json};

use crate::support::{Authority, Request, Run, Server, World, respond};
use crate::{POST, PUBLISHING};

pub const KEY: &str = "a key that both sides hold";

fn sign(key: &str, message: &[u8]) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), message);
    tag.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn approval(request: &Request, key: &str) -> Vec<u8> {
    let hold: Value = serde_json::from_slice(&request.body).unwrap();
    let [id, digest] = ["id", "digest"].map(|name| hold[name].as_str().unwrap());
    let signature = sign(key, format!("{id}\n{digest}\napprove\nana").as_bytes());
    let answer =
        json!({"digest": digest, "decision": "approve", "approver": "ana", "signature": signature});
    respond(200, "application/json", answer.to_string())
}

fn wait_at(location: &str) -> Vec<u8> {
    format!("HTTP/1.1 202 X\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n").into()
}

fn configure(world: &World, url: &str) {
    world.write("../key", format!("\u{feff}{KEY}\r\n"));
    world.configure(&format!(
        "[approvals]\nwebhook = '{url}'\nwebhook_secret_file = '~/key'"
    ));
}

#[test]
fn a_signed_yes_is_fetched_over_tls_from_where_the_webhook_says() {
    let world = World::new();
    let (_api, authority) = (Server::hello("127.0.0.1:80"), Authority::new(&world));
    let hook = authority.server(
        "127.0.0.1:8443",
        &["127.0.0.1"],
        |request| match &*request.path {
            "/later" => approval(request, KEY),
            _ => wait_at("/later"),
        },
    );
    configure(&world, "https://127.0.0.1:8443/hold?token=t0ps3cr3t");
    world.caged(PUBLISHING, POST).exits(22);
    assert!(
        hook.requests().is_empty(),
        "an unknown certificate was trusted"
    );

    let mut trusting = world.cage(PUBLISHING, POST);
    trusting
        .env("SSL_CERT_FILE", &authority.file)
        .run()
        .ok()
        .prints("hello");
    let request = &hook.requests()[0];
    assert_eq!(
        request.header("x-blindado-signature"),
        Some(&*sign(KEY, &request.body))
    );
    assert!(
        !world
            .blindado(&["log", "--json"])
            .run()
            .stdout
            .contains("t0ps3cr3t")
    );
}

#[test]
fn a_forged_replayed_or_missing_answer_is_a_denial() {
    let world = World::new();
    let (api, elsewhere) = (
        Server::hello("127.0.0.1:80"),
        Server::hello("127.0.0.1:8081"),
    );
    let first = Arc::new(Mutex::new(None));
    let _hook = Server::start("127.0.0.1:8080", move |request| match &*request.path {
        "/same" => first
            .lock()
            .unwrap()
            .get_or_insert_with(|| approval(request, KEY))
            .clone(),
        "/forged" => approval(request, "another key"),
        "/away" => wait_at("http://127.0.0.1:8081/"),
        "/empty" => respond(200, "text/plain", ""),
        _ => respond(404, "text/plain", ""),
    });
    configure(&world, "http://127.0.0.1:8080/same");
    world.caged(PUBLISHING, POST).ok();
    for (place, cause) in [
        ("8080/same", "signature is wrong"),
        ("8080/forged", "signature is wrong"),
        ("8080/away", "another server"),
        ("8080/empty", "not JSON"),
        ("8080/gone", "status 404"),
        ("8082/", "cannot reach"),
    ] {
        configure(&world, &format!("http://127.0.0.1:{place}"));
        world.caged(PUBLISHING, POST).exits(22);
        world.blindado(&["log"]).run().prints(cause);
    }
    assert_eq!((api.requests().len(), elsewhere.connections()), (1, 0));
}

#[test]
fn a_webhook_needs_a_key_that_the_agent_cannot_read() {
    let world = World::new();
    let webhook = "[approvals]\nwebhook = 'http://127.0.0.1:8080/'\n";
    world.configure(webhook);
    world
        .caged(&[], "true")
        .exits(125)
        .says("webhook_secret_file");
    world.write("key", KEY);
    world.configure(&format!("{webhook}webhook_secret_file = '~/project/key'"));
    world
        .caged(&[], "true")
        .exits(125)
        .says("the agent could read");
}

#[test]
fn a_webhook_is_reached_through_the_company_proxy() {
    let world = World::new();
    let _api = Server::hello("127.0.0.1:80");
    let company = Server::start("127.0.0.1:8080", |request| approval(request, KEY));
    configure(&world, "http://hook.test/hold");
    let variables = [
        ("HTTP_PROXY", "http://ana:pw@127.0.0.1:8080"),
        ("NO_PROXY", "api.example.com"),
    ];
    world
        .cage(PUBLISHING, POST)
        .envs(variables)
        .run()
        .ok()
        .prints("hello");
    let request = &company.requests()[0];
    assert_eq!(request.path, "http://hook.test/hold");
    assert_eq!(
        request.header("proxy-authorization"),
        Some("Basic YW5hOnB3")
    );
}
