//! A secret that one run has read closes the runs that could get it from there.

use crate::support::{Run, Server, Session, World};

const OUT: [&str; 2] = ["--allow-host=a.test:8080", "--resolve=a.test=127.0.0.1"];
const SEND: &str = "curl -fsS -m 9 http://a.test:8080/ || echo closed";

fn world() -> (World, Server) {
    let world = World::new();
    world.write(".env", "API_TOKEN=x7Gq2LmP9vTz4RbN81cd\n");
    (world, Server::hello("127.0.0.1:8080"))
}

#[test]
fn an_agents_state_stays_closed_until_the_owner_clears_it() {
    let (world, server) = world();
    let agent = [&OUT[..], &["--agent=claude"]].concat();
    world.caged(&agent, SEND).prints("hello");
    world
        .caged(
            &["--agent=claude", "--allow-secret=.env"],
            "base64 .env > ~/.claude/history.jsonl",
        )
        .ok();
    world
        .caged(&agent, SEND)
        .prints("closed")
        .says("blindado state clear");
    world.caged(&agent, SEND).prints("closed");
    assert_eq!(server.requests().len(), 1);
    world.caged(&OUT, SEND).prints("hello");
    world.blindado(&["state", "clear"]).run().ok();
    world
        .caged(
            &agent,
            &format!("! test -e ~/.claude/history.jsonl && {SEND}"),
        )
        .prints("hello");
}

#[test]
fn a_live_run_closes_the_run_beside_it() {
    let (world, server) = world();
    let mut sender = Session::start(&world, &[&OUT[..], &["--live"]].concat());
    let mut reader = Session::start(&world, &["--live", "--allow-secret=.env"]);
    assert!(sender.run(SEND).contains("hello"));
    reader.run("base64 .env > note");
    assert!(sender.run(SEND).contains("closed"));
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn nothing_of_a_reader_reaches_a_run_with_more_rights() {
    let world = World::new();
    let reader = ["--agent=claude", "-p", "lector"];
    world
        .caged(
            &reader,
            "cd ~/.claude; mkdir -p projects/p/memory; echo PLANTED > projects/p/memory/MEMORY.md",
        )
        .ok();
    world.caged(&reader, "grep -rs PLANTED ~/.claude").ok();
    world
        .caged(
            &["--agent=claude"],
            "echo PLANTED > ~/.claude/unknown; grep -rs PLANTED ~/.claude/projects",
        )
        .fails();
    world
        .caged(&["--agent=claude"], "grep -rs PLANTED ~/.claude")
        .fails();
}
