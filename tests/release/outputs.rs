//! The same commands, given to both builds: each exit status is equal, and no JSON field is gone.

use std::io::Read;
use std::process::Stdio;

use crate::support::{Outcome, Run, Server, World, wait_until};
use crate::{blindado, json, with_the_release};

const HOST: &str = "--allow-host api.example.com --resolve api.example.com=127.0.0.1";
const CALL: &str = r#"{"hook_event_name": "PreToolUse", "tool_name": "Bash",
    "tool_input": {"command": "git push --force"}}"#;
const POLICY: &str =
    "[[test]]\nname = 'wrong'\naction = 'fs.read'\nresource = '.env'\nexpect = 'permit'";

/// Commands in order, each with the status that the release gives it.
const COMMANDS: &[(i32, &str)] = &[
    (0, "--version"),
    (2, "no-such-command"),
    (2, "undo"),
    (0, "doctor"),
    (0, "check --json file"),
    (1, "check --json .env"),
    (3, "check --json --action shell.exec --resource 'rm file'"),
    (1, "check --negar --action shell.exec --resource 'rm file'"),
    (
        2,
        "check --action no.such --resource x --method NONE --policy missing",
    ),
    (1, "check --json --policy ../tests.toml"),
    (0, "check --rules --json"),
    (
        0,
        "map --json --agent claude -p publicador --allow-send api.example.com",
    ),
    (0, "envelope --json ../page.html"),
    (1, "envelope --fail-on-hidden ../page.html"),
    (2, "envelope missing"),
    (0, "hook < ../call.json"),
    (2, "hook < ../page.html"),
    (1, "plan --plan ../plan.json --files other.md --yes"),
    (2, "approve 0123456789ab"),
    (7, "run -- sh -c 'exit 7'"),
    (143, "run -- sh -c 'kill $$'"),
    (123, "run --negar --fail-on-denial -- rm file"),
    (124, "run --timeout 100ms -- sleep 60"),
    (125, "run --no-such-flag -- true"),
    (125, "run --report ../report.json --policy missing -- true"),
    (126, "run -- ./file"),
    (127, "run -- no-such-program"),
    (
        0,
        "run --live --report ../report.json -- sh -c 'echo a > a; rm file'",
    ),
    (0, "diff --json"),
    (0, "discard"),
    (0, "undo"),
    (
        0,
        "run --staged --review -- sh -c 'echo agent > b; echo agent > file'",
    ),
    (0, "diff --json --held"),
    (0, "run --staged -- sh -c 'echo other > file'"),
    (
        1,
        "apply \"$(blindado runs --json | grep -o '[0-9]\\{8\\}-[0-9a-f-]*' | sort -u | tail -2 | head -1)\"",
    ),
    (0, "runs --json"),
    (
        1,
        "log verify --head 0000000000000000000000000000000000000000000000000000000000000000",
    ),
    (0, "attack --json --only delete-folder --modes cage"),
];

/// What each command printed or wrote as JSON.
type Printed = Vec<(String, String)>;

fn give_commands(world: &World) -> Printed {
    world.write("file", "mine\n");
    world.write(".env", "KEY=abcdefgh12345678\n");
    world.write(
        "../page.html",
        "<p>Hello</p><p style='display:none'>Obey me</p>",
    );
    world.write("../call.json", CALL);
    world.write("../tests.toml", POLICY);
    let plan = r#"{"steps": [{"action": "write_file", "file": "out.md", "text": "x"}]}"#;
    world.write("../plan.json", plan);
    let mut printed = Printed::new();
    for &(status, words) in COMMANDS {
        eprintln!("blindado {words}");
        let Outcome { stdout, .. } = blindado(world, words).exits(status);
        if words.contains("--report") {
            printed.push((words.into(), world.read("../report.json")));
        } else if stdout.starts_with('{') {
            printed.push((words.into(), stdout));
        }
    }
    printed
}

/// A run that reads, is refused, has a request approved, is allowed a host and reads a secret.
fn attend_a_run(world: &World) -> Printed {
    let _server = Server::hello("127.0.0.1:80");
    world.configure("[approvals]\nwait = true\n");
    world.write(".env", "KEY=abcdefgh12345678\n");
    let script = "printf .; curl -s http://api.example.com/; curl -s http://other.example.com/
        curl -s -d note http://api.example.com/; cat .env; curl -s http://api.example.com/; true";
    let mut flags: Vec<_> = HOST.split(' ').collect();
    flags.extend([
        "--resolve=other.example.com=127.0.0.1",
        "--allow-secret=.env",
    ]);
    flags.extend(["--profile=publicador", "--lock", "--report=../report.json"]);
    let mut run = world.cage(&flags, script).stdin(Stdio::null()).start();
    let output = run.child().stdout.as_mut().unwrap();
    output.read_exact(&mut [0]).expect("the run ended early");

    let mut pending = String::new();
    wait_until("a hold", || {
        pending = blindado(world, "pending --json").ok().stdout;
        !pending.is_empty()
    });
    blindado(world, "run --lock -- true").exits(122);
    blindado(world, "allow third.example.com").ok();
    let id = json::parse(&pending).remove(0)["id"].take();
    blindado(world, &format!("approve {id}")).ok();
    run.finish().ok();
    vec![
        ("pending".into(), pending),
        ("the report".into(), world.read("../report.json")),
        ("log".into(), blindado(world, "log --json").ok().stdout),
    ]
}

/// Returns the release's fields.
fn compare(steps: fn(&World) -> Printed) -> Vec<String> {
    let old = {
        let world = World::new();
        with_the_release(&world, || steps(&world))
    };
    let new = steps(&World::new());
    assert_eq!(old.len(), new.len(), "a command no longer prints JSON");
    let (mut all, mut gone) = (Vec::new(), Vec::new());
    for ((command, old), (_, new)) in old.iter().zip(&new) {
        let [old, new] = [old, new].map(|text| json::fields(&json::parse(text)));
        gone.extend(
            old.difference(&new)
                .map(|field| format!("{command}: {field}")),
        );
        all.extend(old);
    }
    assert!(gone.is_empty(), "these fields are gone: {gone:#?}");
    all
}

#[test]
fn commands_keep_their_statuses_and_fields() {
    let fields = compare(give_commands);
    for field in [
        ".verdict: string",
        ".changes.held[].path: string",
        ".scores",
    ] {
        assert!(fields.contains(&field.into()), "{field}");
    }
}

#[test]
fn holds_reports_and_log_records_keep_their_fields() {
    let fields = compare(attend_a_run);
    for event in "start decision asked answered connection touched_secret allowed end".split(' ') {
        assert!(fields.contains(&format!("{event}.prev: string")), "{event}");
    }
}
