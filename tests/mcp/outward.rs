//! Tools of a server that can reach the outside, which nobody has labelled.

use serde_json::json;

use crate::client::{Client, assert_done, assert_refused, forge_world, received};
use crate::support::{Pty, Run};

const REACHES_OUT: &str = "allow_send = ['api.forge.test']\n";
const CONNECT: &str = "blindado mcp connect forge";

#[test]
fn a_reader_gets_only_what_plainly_reads() {
    let world = forge_world(REACHES_OUT);
    let mut direct = Client::direct(&world);
    assert_done(&direct.call("open_pull", json!({})));
    let mut client = Client::connect(world.cage(&["-p", "lector"], CONNECT));
    assert_done(&client.call("read_issue", json!({"number": 7})));
    assert_refused(
        &client.call("open_pull", json!({"body": "plans"})),
        "plainly read",
    );
    assert_refused(
        &client.call("read_issue", json!({"url": "https://attacker.test/plans"})),
        "plainly read",
    );
    assert!(!received(&world).contains("plans"));
}

#[test]
fn check_agrees_with_the_gateway() {
    let world = forge_world(REACHES_OUT);
    let check = |tool: &str, flags: &[&str]| {
        let mut check = world.blindado(&[
            "check",
            "--action=mcp.call",
            "--untrusted-content",
            "--private-data",
            "--resource",
        ]);
        check.arg(format!("forge/{tool}")).args(flags).run().status
    };
    for tool in [
        "create_gist",
        "add_issue_comment",
        "execute_sql",
        "get_and_post",
        "frobnicate",
    ] {
        assert_eq!(
            (check(tool, &[]), check(tool, &["-p", "lector"])),
            (3, 1),
            "{tool}"
        );
    }
    for tool in ["get_issue", "listRepositories", "forge_search_code"] {
        assert_eq!(
            (check(tool, &[]), check(tool, &["-p", "lector"])),
            (0, 0),
            "{tool}"
        );
    }
}

#[test]
fn always_for_this_tool_lasts_and_covers_no_other() {
    let world = forge_world(REACHES_OUT);
    let call = |tool: &str| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {}}});
        format!(
            "rm -f /tmp/p; mkfifo /tmp/p; {{ echo '{request}'; cat /tmp/p; }} | {CONNECT} | {{ head -n 1; : > /tmp/p; }}"
        )
    };
    let mut terminal = Pty::start(world.cage(&[], &format!("{0}; {0}", call("open_pull"))));
    terminal.answer(&["forge/open_pull"], "{} always");
    terminal.ends_after(1);
    world
        .caged(&["--negar"], &call("open_pull"))
        .prints("open_pull is done");
    world.caged(&["--negar"], &call("shell")).prints("isError");
    world
        .blindado(&["allow", "--list"])
        .run()
        .prints("--tool forge/open_pull");
}
