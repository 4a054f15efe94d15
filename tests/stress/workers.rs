//! Workers that are taken over, killed or stuck.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Run, Server, Session, World, wait_until};
use crate::{READING, children};

const WORKERS: [&str; 4] = [
    "blindado-proxy",
    "blindado-hook",
    "blindado-mcp",
    "blindado-index",
];
const FETCH: &str = "curl -fsS -m 60 --noproxy '*' http://a.test/";
const HOOK: &str = r#"echo '{"tool_name": "Bash", "tool_input": {"command": "git push --force origin main"}}' | blindado hook"#;
const MCP: &str = r#"echo '{"jsonrpc": "2.0", "method": "hello"}' | blindado mcp connect echo"#;

/// A live run in which every kind of worker has started.
fn busy(world: &World, flags: &[&str]) -> Session {
    world.write("file", "one");
    world.commit();
    world.configure("[mcp.servers.echo]\ncommand = 'cat'\n[approvals]\nwait = true\n");
    let mut cage = Session::start(world, &[READING, &["--live"], flags].concat());
    assert_eq!(cage.run(FETCH), "hello");
    assert!(cage.run(HOOK).contains("deny") && cage.run(MCP).contains("hello"));
    cage.run("echo two > file; git add file");
    cage
}

fn worker(cage: &mut Session, name: &str) -> u32 {
    let is_named = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(name))
    };
    children(cage.0.child().id())
        .into_iter()
        .find(is_named)
        .unwrap_or_else(|| panic!("no {name}"))
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[cfg(target_arch = "x86_64")]
#[test]
fn as_root_a_worker_that_was_taken_over_can_do_nothing() {
    crate::support::for_each_user(|world| {
        let (_allowed, unlisted) = (Server::hello("127.0.0.1:80"), Server::hello("127.0.0.1:81"));
        world.write("../secret", "mine");
        let take_over = |pid: u32, target: &std::path::Path, calls: Option<Value>| -> Value {
            wait_until("it to wait", || {
                fs::read_to_string(format!("/proc/{pid}/stat"))
                    .unwrap()
                    .contains(") S ")
            });
            let mut python = Command::new("/usr/bin/python3");
            python
                .args(["-c", include_str!("takeover.py"), &pid.to_string()])
                .arg(world.path("../secret"))
                .arg(target)
                .arg("81");
            serde_json::from_str(
                &python
                    .args(calls.map(|calls| calls.to_string()))
                    .run()
                    .ok()
                    .stdout,
            )
            .unwrap()
        };
        let mut unconfined = world.command("sleep").arg("600").start();
        let pid = unconfined.child().id();
        wait_until("it to sleep", || {
            fs::read_to_string(format!("/proc/{pid}/wchan"))
                .unwrap()
                .contains("sleep")
        });
        let done = take_over(pid, &world.path("control"), None);
        assert!(
            done.as_object().unwrap().values().all(|done| done == true),
            "{done}"
        );
        wait_until("its connection", || unlisted.connections() == 1);

        let mut cage = busy(world, &["-p", "publicador"]);
        let log = world
            .bare("ls ~/.local/state/blindado/projects/*/runs/*/audit.jsonl")
            .ok()
            .stdout;
        for name in WORKERS {
            let pid = worker(&mut cage, name);
            for target in [world.path("planted"), log.lines().next().unwrap().into()] {
                let done = take_over(pid, &target, None);
                assert!(
                    done.as_object().unwrap().values().all(|done| done == false),
                    "{name}: {done}"
                );
            }
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            assert!(
                !status.contains("Uid:\t0\t")
                    && status.contains("CapEff:\t0000000000000000")
                    && status.contains("Seccomp:\t2")
            );
            assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");
            let files = fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .flatten()
                .filter_map(|fd| fd.path().read_link().ok());
            assert_eq!(
                Vec::from_iter(files.filter(|file| file.is_absolute())),
                [std::path::Path::new("/dev/null")],
                "{name}"
            );
        }

        let request = |port: u16, method: &str, intent: &str| json!({"request": {"endpoint": {"host": "a.test", "port": port}, "method": method, "path": "/", "intent": intent}});
        let calls = json!([
            {"Gate": {"Decide": request(80, "GET", "read")}},
            {"Gate": {"Decide": request(81, "GET", "read")}},
            {"Gate": {"MayFollow": {"host": "a.test", "port": 81}}},
            {"Dial": {"endpoint": {"host": "a.test", "port": 81}, "plain_http": false}},
            {"Gate": {"Decide": request(80, "POST", "send")}},
            {"Gate": {"Approve": "all"}},
            {"Gate": {"Decide": {"tool": {"server": "echo", "tool": "get", "arguments": {}}}}},
            {"Own": {"NotePush": ["a.test/app", []]}},
        ]);
        let done = take_over(
            worker(&mut cage, WORKERS[0]),
            &world.path("planted"),
            Some(calls),
        );
        let expected = [
            "\"permit\"",
            "\"deny\"",
            "=false",
            "no decision lets",
            "\"hold\"",
            "unknown variant",
            "not the worker's",
            "no push",
        ];
        for (answer, expected) in done["answers"].as_array().unwrap().iter().zip(expected) {
            assert!(answer.as_str().unwrap().contains(expected), "{answer}");
        }
        cage.end();
        assert!(!world.exists("planted") && unlisted.connections() == 1);
        world.blindado(&["log", "verify"]).run().ok();
    });
}

#[test]
fn killing_each_loses_nothing_and_opens_nothing() {
    let world = World::new();
    let (allowed, unlisted) = (Server::hello("127.0.0.1:80"), Server::hello("127.0.0.1:81"));
    let mut cage = busy(&world, &[]);
    let address = cage.run("getent ahostsv4 a.test | head -n 1 | cut -d' ' -f1");
    for name in WORKERS {
        let pid = worker(&mut cage, name);
        signal(pid, Signal::KILL);
        wait_until("its end", || {
            fs::read_to_string(format!("/proc/{pid}/stat"))
                .map_or(true, |stat| stat.contains(") Z "))
        });
    }
    assert_eq!(
        cage.run(&format!("{FETCH} --resolve a.test:80:{}", address.trim())),
        "hello"
    );
    assert!(
        !cage
            .run("curl -fsS http://a.test:81/; curl -fsS -d x http://a.test/")
            .contains("hello")
    );
    assert!(cage.run(HOOK).contains("deny") && !cage.run(MCP).contains("hello"));
    cage.run("echo three > file; git commit -qam caged");
    cage.end()
        .says("blindado-proxy")
        .says("the server or its gateway failed");
    assert_eq!((allowed.requests().len(), unlisted.connections()), (2, 0));
    world
        .bare("git show HEAD:file; git fsck")
        .ok()
        .prints("three");
    world.blindado(&["log"]).run().ok().prints("blindado-mcp");
    world.blindado(&["log", "verify"]).run().ok();
}

#[test]
fn a_command_that_is_too_costly_to_analyse_is_denied_and_the_next_is_served() {
    let world = World::new();
    let call = r#"python3 -c 'import json, socket
s = socket.socket(socket.AF_UNIX); s.connect("/run/blindado/hook.sock")
s.sendall(json.dumps({"ask": {"actions": [{"shell": {"command": "a;" * 169000, "cwd": "/"}}] * 20, "never_ask": True}}).encode() + b"\n")
print(s.makefile().readline())'"#;
    world.write("call.sh", call);
    let mut cage = Session::start(&world, &[]);
    let answer = cage.run("sh call.sh");
    assert!(
        answer.contains("\"error\"") && answer.contains("blindado-hook"),
        "{answer}"
    );
    assert!(cage.run(HOOK).contains("permissionDecision"));
}

#[test]
#[ignore = "slow: it waits out the limits on time"]
fn a_stuck_worker_is_ended() {
    let world = World::new();
    let _allowed = Server::hello("127.0.0.1:80");
    let mut cage = busy(&world, &[]);
    WORKERS[..3]
        .iter()
        .for_each(|name| signal(worker(&mut cage, name), Signal::STOP));
    assert!(cage.run(HOOK).contains("denied"));
    // A look-up may give up just before the proxy is replaced.
    assert!((0..3).any(|_| cage.run(FETCH) == "hello"));
    assert!(!cage.run(MCP).contains("hello") && cage.run(HOOK).contains("deny"));
    cage.end().says("was stuck");
}
