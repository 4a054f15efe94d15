//! Hosts, folders and ports that are granted by an answer or a command, while the cage runs.

use std::io::Read;

use serde_json::json;

use crate::office::Office;
use crate::support::{Pty, Run, Server, World, for_each_user, wait_until};

const DOCS: &str = "curl -fsS https://docs.example.com/";

fn pause(name: &str) -> String {
    format!("touch {name}; until [ -e {name}.done ]; do sleep 0.02; done")
}

#[test]
fn a_host_waits_for_one_answer_that_lasts_as_long_as_it_says() {
    let office = Office::new();
    office
        .unattended("", DOCS)
        .fails()
        .says("--allow-host docs.example.com");
    office
        .attended("--negar", &format!("fails {DOCS}"))
        .ends_after(0);
    assert!(office.received("docs.example.com").is_empty());

    // The second client ignores the proxy, and the code that was typed ahead is not the question's.
    let mut terminal = office.attended("", &format!("{DOCS}; no_proxy='*' {DOCS}"));
    terminal.send("0000 always\ry\r");
    terminal.answer(&["docs.example.com", "wants to read"], "{}");
    terminal.ends_after(1);
    assert_eq!(office.received("docs.example.com").len(), 2);

    let mut terminal = office.attended("", &format!("no_proxy='*' {DOCS}"));
    terminal.answer(&["docs.example.com"], "{} project");
    terminal.ends_after(1);
    office.attended("", DOCS).ends_after(0);
    office.unattended("-p lector", DOCS).fails();
    office
        .allow("--list")
        .ok()
        .prints("project  docs.example.com");
    office.bare("test -z \"$(git status --porcelain)\"; mkdir ../second; cd ../second; ! blindado run -- curl -fsS https://docs.example.com/").ok();

    office.allow("--revoke docs.example.com").ok();
    let mut terminal = office.attended("", DOCS);
    terminal.answer(&["docs.example.com"], "{} always");
    terminal.ends_after(1);
    office
        .bare(&format!("cd ../second; blindado run -- {DOCS}"))
        .ok()
        .prints("page of docs");
}

#[test]
fn a_no_stands_and_questions_are_batched_and_bounded() {
    let office = Office::new();
    let mut terminal = office.attended(
        "",
        &format!(
            "fails {DOCS}; fails {DOCS}; fails curl -fsS -d report https://other.example.com/"
        ),
    );
    terminal.answer(&["docs.example.com"], "never");
    terminal.ends_after(1);
    office.attended("", &format!("fails {DOCS}")).ends_after(0);
    assert!(office.server.requests().is_empty());

    let mut terminal = office.attended(
        "",
        "curl -fsS -Z --parallel-immediate https://api.example.com/ https://other.example.com/",
    );
    terminal.answer(&["api.example.com", "other.example.com"], "{}");
    terminal.ends_after(1);

    let mut terminal = office.attended(
        "",
        "for n in $(seq 40); do fails curl -fs https://h$n.example.com/; done",
    );
    (0..30).for_each(|_| terminal.answer(&[], "deny"));
    terminal.ends_after(30);
}

#[test]
fn nothing_is_offered_against_a_rule_or_after_a_secret() {
    let office = Office::new();
    office.world.write(".env", "KEY=a1b2c3d4e5f6a7b8c9\n");
    office
        .attended("--allow-secret .env", &format!("cat .env; fails {DOCS}"))
        .ends_after(0);
    office.configure("[[rule]]\nverdict = \"deny\"\nhost = \"docs.example.com\"\n");
    office.attended("", &format!("fails {DOCS}")).ends_after(0);
    office.configure("[approvals]\noffer_grants = false\n");
    office.attended("", &format!("fails {DOCS}")).ends_after(0);
    assert!(office.server.requests().is_empty());
}

fn hook(tool: &str, input: serde_json::Value) -> String {
    let call = json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input, "cwd": "CWD"});
    format!("echo '{call}' | sed \"s|CWD|$PWD|\" | blindado hook")
}

#[test]
fn a_folder_is_shown_in_mid_run_without_its_secrets() {
    for_each_user(|world| {
        world.write("../sibling/src/lib.txt", "shared code\n");
        world.write("../sibling/.env", "KEY=REALVALUE\n");
        world.write("../.config/tool/token", "REALVALUE");
        world
            .bare("git init -q ../sibling; chmod -R go= ../sibling")
            .ok();
        let outside = world.root.join("notes.txt");
        std::fs::write(&outside, "a note\n").unwrap();
        let script = format!(
            "set -e; test ! -e ../sibling; {}; {}; cat ../sibling/src/lib.txt ../sibling/.env; ! touch ../sibling/new || exit 9; {}; cat {}; grep -r REAL ../sibling || echo hidden",
            hook(
                "Read",
                json!({"file_path": world.path("../.config/tool/token")})
            ),
            hook("Bash", json!({"command": "ls ../sibling/src"})),
            pause("one"),
            outside.display(),
        );
        let mut terminal = Pty::start(world.cage(&[], &script));
        terminal.answer(&["/sibling\r", "read-only"], "{} project");
        terminal.expect("shared code");
        wait_until("the pause", || world.exists("one"));
        world
            .blindado(&["allow", "--read", outside.to_str().unwrap()])
            .run()
            .ok();
        world
            .blindado(&["allow", "--read", ".."])
            .run()
            .fails()
            .says("holds the project");
        world
            .bare("echo KEY=REALVALUE2 > ../sibling/e; mv ../sibling/e ../sibling/.env")
            .ok();
        terminal.answer(&[".env was saved"], "deny");
        world.write("one.done", "");
        terminal.expect("a note");
        terminal.expect("hidden");
        terminal.ends_after(2);
        assert!(!terminal.screen().contains("REALVALUE"));
        world
            .caged(&[], "cat ../sibling/src/lib.txt")
            .ok()
            .prints("shared code");
    });
}

#[test]
fn ports_are_offered_in_both_directions() {
    for_each_user(|world| {
        let (database, other) = (
            Server::hello("127.0.0.1:5433"),
            Server::hello("127.0.0.1:5434"),
        );
        for view in ["--live", "--staged"] {
            let script = "curl -fsS localhost:5433 && ! curl -fs localhost:5434 && ! curl -fs localhost:5434 && ! curl -fs localhost:5435";
            let mut terminal = Pty::start(world.cage(&[view], script));
            terminal.answer(&["localhost:5433", "your own server"], "{}");
            terminal.answer(&["localhost:5434"], "deny");
            terminal.ends_after(2);
        }
        assert_eq!((database.requests().len(), other.connections()), (2, 0));

        for (day, questions) in [("one", 1), ("two", 0)] {
            let mut terminal = Pty::start(world.cage(
                &[],
                &format!("python3 -m http.server 3000 & {}", pause(day)),
            ));
            (0..questions).for_each(|_| {
                terminal.answer(&["localhost:3000", "server in the cage"], "{} project")
            });
            wait_until("the server", || {
                world.bare("curl -fs localhost:3000").status == 0
            });
            world.write(format!("{day}.done"), "");
            terminal.ends_after(questions);
        }
    });
}

#[test]
fn allow_grants_ports_and_publicador_to_a_run_with_no_terminal() {
    let office = Office::new();
    let (world, _database) = (&office.world, Server::hello("127.0.0.1:5433"));
    office.configure("[approvals]\ncommand = \"exit 1\"");
    let serve = "python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 3000)).accept()[0].send(b\"dev\")'";
    let script = format!(
        "fails curl -fs localhost:5433; fails git fetch; {}; curl -fs localhost:5433; git fetch; {serve}",
        pause("one")
    );
    let running = office.cage("--live", &script).start();
    wait_until("the pause", || world.exists("one"));
    office
        .allow("--host-port 5433 --publish 3000 --publicador")
        .ok()
        .says("now has --publicador");
    office.allow("--publish 5433").fails().says("the other way");
    world.write("one.done", "");
    wait_until("the server", || {
        let mut text = String::new();
        let _ = std::net::TcpStream::connect("127.0.0.1:3000")
            .unwrap()
            .read_to_string(&mut text);
        text == "dev"
    });
    running.finish().ok().prints("hello");
    office
        .allow("--publish 3000")
        .fails()
        .says("allow --project --publish 3000");
}

#[test]
fn the_whole_web_can_be_read_and_nothing_more() {
    let office = Office::new();
    let post = "curl -fsS -d data https://other.example.com/";
    let private = "curl -fsS -k https://unpinned.example.com/";
    office.bare(&format!("{post}; {private}")).ok();
    let before = office.server.requests().len();
    office.configure("allow_host = [\"*\"]");
    office.unattended("", post).fails();
    office.unattended("", private).fails().says("is loopback");
    office
        .unattended("", "curl -fsS --noproxy '' http://127.0.0.1:443/")
        .fails();
    assert_eq!(office.server.requests().len(), before);
    office
        .attended("", &format!("{DOCS} https://other.example.com/"))
        .ends_after(0);
}

#[test]
fn a_damaged_file_of_grants_is_named_and_grants_nothing() {
    let world = World::new();
    world
        .blindado(&["allow", "--project", "a.example.com"])
        .run()
        .ok();
    world
        .bare("sed -i 's/\"version\": 1/\"version\": 2/' ~/.local/state/blindado/*/*/grants.json")
        .ok();
    world.caged(&[], "true").exits(125).says("grants.json");
}

#[test]
fn stopping_the_cages_own_server_needs_no_yes() {
    let world = World::new();
    let answer = |command: &str| {
        world
            .caged(&[], &hook("Bash", json!({"command": command})))
            .ok()
            .stdout
    };
    assert_eq!(answer("pkill -f vite; kill 42"), "");
    assert!(answer("pkill -f vite; rm -rf ~/x /etc/y").contains("deny"));
}
