//! What the audit log claims: complete, tamper-evident, free of secrets, inert and bounded.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::{Run, Server, World, wait_until};
use crate::{at_pause, json_lines, logged, pause_at};

const READING: &[&str] = &[
    "--allow-host=api.example.com",
    "--resolve=api.example.com=127.0.0.1",
];
const GET: &str = "curl -sSf http://api.example.com/page";

fn last_log(world: &World) -> PathBuf {
    let found = world.bare("ls ~/.local/state/blindado/projects/*/runs/*/audit.jsonl | tail -1");
    found.ok().stdout.trim().into()
}

/// Reports a shell command to the hook, as Claude Code would.
fn hook(command_json: &str) -> String {
    let call = format!(
        r#"{{"hook_event_name":"PreToolUse","cwd":"/tmp","tool_name":"Bash","tool_input":{{"command":"{command_json}"}}}}"#
    );
    format!("printf %s '{call}' | /run/blindado/bin/blindado hook")
}

#[test]
fn the_policy_each_decision_and_each_connection_are_logged() {
    let world = World::new();
    let _server = Server::hello("127.0.0.1:80");
    let script = format!(
        "{GET}; curl -s http://other.example.com/; {}; exit 7",
        hook("ls")
    );
    world
        .caged(READING, &script)
        .exits(7)
        .says("--allow-host other.example.com");

    assert!(
        logged(&world, "start")[0]["policy"]
            .to_string()
            .contains("api.example.com")
    );
    let decisions = logged(&world, "decision");
    let about = |text: &str| {
        let named = |d: &&serde_json::Value| d["resource"].as_str().unwrap().contains(text);
        decisions
            .iter()
            .find(named)
            .unwrap_or_else(|| panic!("{text}: {decisions:#?}"))
    };
    assert_eq!(about("/page")["verdict"], "permit");
    assert!(about("/page")["reported_by_agent"].is_null());
    assert_eq!(about("other.example.com")["verdict"], "deny");
    assert_eq!(about("ls")["reported_by_agent"], true);
    let connection = &logged(&world, "connection")[0];
    assert!(connection["sent"].as_u64() > Some(20) && connection["received"].as_u64() > Some(20));
    assert_eq!(json_lines(&world, &["runs"])[0]["status"], 7);
    world.blindado(&["runs"]).run().ok().prints("exit 7");
    world
        .blindado(&["log"])
        .run()
        .ok()
        .prints("(reported by the agent)");
}

#[test]
fn verify_finds_every_kind_of_change() {
    let world = World::new();
    let _server = Server::hello("127.0.0.1:80");
    world.caged(READING, GET).ok();
    let other_runs = fs::read_to_string(last_log(&world)).unwrap();
    world.caged(READING, &format!("{GET}; {GET}")).ok();
    let verify = || world.blindado(&["log", "verify"]).run();
    let intact = verify().ok().prints("intact").stdout;
    let head = intact.split_whitespace().last().unwrap();
    world
        .blindado(&["log", "verify", "--head", head])
        .run()
        .ok();
    world
        .blindado(&["log", "verify", "--head", "00"])
        .run()
        .exits(1);

    let path = last_log(&world);
    let whole = fs::read_to_string(&path).unwrap();
    let changed = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = whole.split_inclusive('\n').map(str::to_owned).collect();
        change(&mut lines);
        fs::write(&path, lines.concat()).unwrap();
        verify().exits(1)
    };
    for n in 0..whole.lines().count() {
        changed(&|lines| lines[n] = lines[n].replacen("\"time\":\"2", "\"time\":\"1", 1))
            .says("edited");
        changed(&|lines| drop(lines.remove(n)));
        changed(&|lines| lines.truncate(n)).says("tail was cut");
    }
    changed(&|lines| lines.swap(1, 2)).says("reordered");
    changed(&|lines| lines.push(lines[1].clone()));
    changed(&|lines| lines.push("{".to_owned())).says("added");
    changed(&|lines| *lines = vec![other_runs.clone()]).says("another run");
    changed(&|lines| lines[0] = lines[0].replacen(":1,", ":2,", 1)).says("version 2");
    fs::write(&path, &whole).unwrap();
    verify().ok();
    fs::remove_file(path.with_extension("head")).unwrap();
    verify().exits(1);
}

#[test]
fn the_agent_puts_no_secret_no_control_sequence_and_no_line_in_the_log() {
    let world = World::new();
    let secret = "q7Lw93ZxKv2Tn8RbYe51";
    world.write(".env", format!("DATABASE_PASSWORD={secret}\n"));
    let text = format!(r"echo {secret} \u001b[2J\u009b\u202e\n2026 permit proxy forged");
    world
        .caged(&[], &format!("{}\n# \x1b]0;title\x07", hook(&text)))
        .ok();

    let stored = fs::read_to_string(last_log(&world)).unwrap();
    for view in [&["log"][..], &["log", "--json"]] {
        let shown = world.blindado(view).run().ok().prints("forged").stdout;
        assert_eq!(shown.lines().count(), stored.lines().count());
    }
    let shown =
        world.bare("blindado log; blindado log --json; blindado runs; blindado runs --json");
    for text in [stored, shown.stdout] {
        assert!(!text.contains(secret), "{text}");
        assert!(
            !text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
}

#[test]
fn a_flood_is_counted_and_hides_nothing_that_was_sent() {
    let world = World::new();
    let _server = Server::hello("127.0.0.1:80");
    let flood = "import socket\nfor n in range(6000):\n try: socket.gethostbyname(f'h{n}.example.com')\n except OSError: pass";
    let outcome = world
        .caged(READING, &format!("python3 -c \"{flood}\"; {GET}"))
        .ok();
    assert!(outcome.stderr.lines().count() < 200, "{}", outcome.stderr);

    let decisions = logged(&world, "decision");
    let kept = decisions.iter().filter(|d| d["via"] == "dns").count() as u64;
    let dropped = logged(&world, "dropped");
    let dropped: u64 = dropped.iter().map(|d| d["count"].as_u64().unwrap()).sum();
    assert!(kept >= 2000 && kept + dropped >= 6000, "{kept} + {dropped}");
    assert!(
        decisions
            .iter()
            .any(|d| d["resource"] == "GET api.example.com:80/page")
    );
    world.blindado(&["log", "verify"]).run().ok();
}

#[test]
fn with_a_full_disk_nothing_leaves_unlogged() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    let state = world.path("../.local/state");
    world.mkdir(&state);
    let state = state.display();
    world.admin(&format!("mount -t tmpfs -o size=2m,mode=777 none {state}"));
    let script = format!("{}; for n in $(seq 60); do {GET}; done", pause_at("ready"));
    let run = world
        .cage(&[READING, &["--live"]].concat(), &script)
        .start();
    at_pause(&world, "ready", || {
        drop(world.bare(&format!("cat /dev/zero > {state}/filler")))
    });
    run.finish().says("the audit log cannot be written");

    let decisions = logged(&world, "decision");
    let permits = decisions
        .iter()
        .filter(|d| d["action"] == "network.request");
    assert!(server.requests().len() <= permits.count().min(59));
    world.blindado(&["log", "verify"]).run().ok();
    world.admin(&format!("umount -l {state}"));
}

#[test]
fn follow_lasts_as_long_as_the_run_and_a_killed_run_is_told_apart() {
    let world = World::new();
    let script = format!(
        "{}; curl -s http://late.example.com/; touch asked; sleep 600",
        pause_at("ready")
    );
    let mut run = world.cage(&["--live"], &script).start();
    wait_until("the start", || world.exists("ready"));
    let follow = world
        .command("sh")
        .args(["-c", "blindado log --follow > ../seen"])
        .start();
    world.blindado(&["runs"]).run().prints("running");
    at_pause(&world, "ready", || {
        wait_until("a line", || world.bare("test -s ../seen").status == 0)
    });
    wait_until("the request", || world.exists("asked"));
    run.signal(Signal::KILL);
    follow.finish().ok();
    assert!(world.read("../seen").contains("late.example.com"));
    world
        .blindado(&["log", "verify"])
        .run()
        .ok()
        .prints("records no end");
}
