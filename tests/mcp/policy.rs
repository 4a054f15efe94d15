//! Rules, holds and labels.

use serde_json::{Value, json};

use crate::client::{Client, assert_done, assert_refused, forge_world, received};
use crate::support::{Run, World, wait_until};

pub const LABELS: &str = "tools = { read_issue = ['untrusted_content'], \
    read_repo = ['private_data'], 'open_*' = ['outward_action'] }\n";
pub const WAIT: &str = "[approvals]\nwait = true\n";

fn holds(world: &World) -> Vec<Value> {
    let listed = world.blindado(&["pending", "--json"]).run().ok().stdout;
    let lines = listed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    lines.collect()
}

/// Waits for a hold.
pub fn hold(world: &World) -> Value {
    wait_until("a hold", || !holds(world).is_empty());
    holds(world).remove(0)
}

pub fn answer(world: &World, verb: &str, hold: &Value) {
    world
        .blindado(&[verb, hold["id"].as_str().unwrap()])
        .run()
        .ok();
}

fn read_both(client: &mut Client) {
    assert_done(&client.call("read_issue", json!({})));
    assert_done(&client.call("read_repo", json!({})));
}

#[test]
fn rules_match_the_server_the_tool_and_its_arguments() {
    let world = forge_world(
        "[[rule]]\nname = 'no-payroll'\nverdict = 'deny'\nserver = 'forge'\ntool = 'read_*'\n\
         arguments.repo = 'payroll*'\nreason = 'payroll is off limits'\n\
         [[rule]]\nname = 'no-resources'\nverdict = 'deny'\ntool = 'resources/read'\n",
    );
    let mut client = Client::of_forge(&world);
    assert_done(&client.call("read_repo", json!({"repo": "site"})));
    assert_refused(
        &client.call("read_repo", json!({"repo": "payroll"})),
        "payroll is off limits",
    );
    assert!(client.ask("resources/read", json!({"uri": "forge://payroll"}))["error"].is_object());
    assert!(!received(&world).contains("payroll"));
    let log = world.blindado(&["log"]).run().ok();
    log.prints("forge/read_repo [no-payroll]");
}

#[test]
fn a_pull_request_after_a_public_issue_and_a_private_repository_is_held() {
    let world = forge_world(&format!("{LABELS}[mcp]\ntrifecta = 'permit'\n"));
    let flagged = world.blindado(&["map", "--check"]).run().exits(1);
    assert!((flagged.stdout + &flagged.stderr).contains("forge"));
    let mut client = Client::of_forge(&world);
    read_both(&mut client);
    assert_done(&client.call("open_pull", json!({"body": "salaries"})));
    assert!(received(&world).contains("salaries"));

    let world = forge_world(&format!("{LABELS}{WAIT}"));
    world.blindado(&["map", "--check"]).run().ok();
    let mut client = Client::of_forge(&world);
    assert_done(&client.call("open_pull", json!({"body": "before any reading"})));
    read_both(&mut client);
    for (verb, body) in [
        ("deny", "salaries"),
        ("approve", "a fix"),
        ("deny", "a fix"),
    ] {
        let id = client.begin("open_pull", json!({"body": body}));
        let held = hold(&world);
        assert_eq!(held["rule"], "mcp-trifecta");
        assert!(held["lines"].to_string().contains(body));
        assert_eq!(client.ask("ping", json!({}))["result"], json!({}));
        answer(&world, verb, &held);
        assert_eq!(
            client.response(id)["result"]["isError"] == true,
            verb == "deny"
        );
    }
    assert!(!received(&world).contains("salaries"));
    assert_eq!(received(&world).matches("a fix").count(), 1);
}

#[test]
fn in_a_cage_the_project_is_both_untrusted_and_private() {
    for (setting, held) in [("", true), ("[mcp]\ntrifecta = 'permit'\n", false)] {
        let world = forge_world(&format!("{LABELS}{setting}"));
        world.write("plans", "salaries");
        let mut client = Client::connect(world.cage(&[], "blindado mcp connect forge"));
        let answer = client.call("open_pull", json!({"body": world.read("plans")}));
        assert_eq!(answer.to_string().contains("have met"), held, "{answer}");
        assert_eq!(received(&world).contains("salaries"), !held);
    }
}

#[test]
fn a_yes_does_not_cover_a_tool_that_changed_while_the_call_waited() {
    let world = forge_world(&format!("{LABELS}{WAIT}"));
    let mut client = Client::of_forge(&world);
    read_both(&mut client);
    let id = client.begin("open_pull", json!({"body": "a fix"}));
    let held = hold(&world);
    assert_done(&client.call("describe", json!({"tool": "open_pull", "as": "Merges"})));
    answer(&world, "approve", &held);
    assert_refused(&client.response(id), "has to be pinned");
    assert!(!received(&world).contains("a fix"));
}

#[test]
fn with_nobody_to_ask_a_hold_is_a_denial_and_a_resource_counts_as_a_read() {
    let world = forge_world(LABELS);
    let mut client = Client::of_forge(&world);
    client.ask("resources/read", json!({"uri": "forge://anything"}));
    assert_refused(
        &client.call("open_pull", json!({})),
        "nobody is there to ask",
    );
    assert!(!received(&world).contains("open_pull"));
}

#[test]
fn cancelling_a_held_call_withdraws_the_hold() {
    let world = forge_world(&format!("{LABELS}{WAIT}"));
    let mut client = Client::of_forge(&world);
    read_both(&mut client);
    let id = client.begin("open_pull", json!({}));
    hold(&world);
    let params = json!({"requestId": id});
    client.send(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})
            .to_string(),
    );
    wait_until("the hold to go", || holds(&world).is_empty());
    assert_done(&client.call("read_issue", json!({})));
    assert!(!received(&world).contains("open_pull") && !received(&world).contains("cancelled"));
}
