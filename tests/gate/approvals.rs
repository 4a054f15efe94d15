//! A hold gets one answer, from outside the cage, or becomes a denial.

use crate::support::{Run, Server, World, for_each_user, wait_until};
use crate::{POST, PUBLISHING, WAIT, at_pause, json_lines, logged, next_hold, pause_at};

const ONLY_ANA: &str = r#"
[[rule]]
name = "ana-approves"
verdict = "hold"
host = "api.example.com"
intent = "send"
approvers = ["ana"]
"#;

/// A config whose approver command prints this JSON, in which `$d` is the hold's digest.
fn command(script: &str) -> String {
    format!("[approvals]\ncommand = '''d=$BLINDADO_DIGEST; {script}'''\n")
}

fn says(decision: &str, approver: &str) -> String {
    format!(r#"printf '{{"digest":"%s","decision":"{decision}","approver":"{approver}"}}' "$d""#)
}

#[test]
fn a_yes_counts_once_whatever_the_length_of_the_state_path() {
    for_each_user(|world| {
        let server = Server::hello("127.0.0.1:80");
        world.configure(WAIT);
        let run = world.cage(PUBLISHING, &format!("{POST}; {POST}")).start();
        let (first, shown) = next_hold(world);
        assert!(shown.contains("POST api.example.com:80/notes"), "{shown}");
        assert_eq!(server.connections(), 0);
        let socket = world.bare("ls ~/.local/state/blindado/projects/*/runs/*/owner.sock");
        assert!(socket.ok().stdout.len() > 108);

        world.blindado(&["approve", &first]).run().ok();
        let (second, _) = next_hold(world);
        world
            .blindado(&["approve", &first])
            .run()
            .exits(2)
            .says("is not waiting");
        world.blindado(&["deny", &second]).run().ok();
        run.finish().fails().prints("denied by the owner");
        assert_eq!(server.requests().len(), 1);
        let asked = logged(world, "asked");
        assert_eq!(asked[0]["digest"], asked[1]["digest"]);
    });
}

#[test]
fn with_nobody_to_ask_or_no_answer_in_time_a_hold_is_a_denial() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world
        .caged(PUBLISHING, POST)
        .fails()
        .prints("nobody is there to ask");
    world.configure(&command(&says("approve", "")));
    world
        .caged(&[PUBLISHING, &["--negar"]].concat(), POST)
        .fails()
        .prints("--negar");
    world.configure(&format!("{WAIT}timeout = \"200ms\""));
    world
        .caged(PUBLISHING, POST)
        .fails()
        .prints("nobody answered in 200ms");
    assert_eq!(logged(&world, "answered")[0]["answer"], "expired");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_hold_is_withdrawn_when_its_client_leaves() {
    let world = World::new();
    world.configure(WAIT);
    let script = format!(
        "{POST} & {}; kill $!; {}",
        pause_at("held"),
        pause_at("gone")
    );
    let run = world
        .cage(&[PUBLISHING, &["--live"]].concat(), &script)
        .start();
    at_pause(&world, "held", || drop(next_hold(&world)));
    let none = || json_lines(&world, &["pending"]).is_empty();
    at_pause(&world, "gone", || wait_until("the withdrawal", none));
    run.finish().ok();
    assert_eq!(logged(&world, "answered")[0]["answer"], "withdrawn");
}

#[test]
fn the_agent_cannot_answer_for_itself() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.configure(WAIT);
    let script = format!(
        "{POST} & {}; export XDG_STATE_HOME={}/.local/state; find $XDG_STATE_HOME -name '*.sock' > found; \
         /run/blindado/bin/blindado approve $(cat id); echo $? > status; {}",
        pause_at("held"),
        world.home.display(),
        pause_at("tried"),
    );
    let flags = [PUBLISHING, &["--live", "--allow-read", "../.local"]].concat();
    world.mkdir("../.local");
    let run = world.cage(&flags, &script).start();
    at_pause(&world, "held", || world.write("id", next_hold(&world).0));
    at_pause(&world, "tried", || {
        assert_eq!(
            (world.read("status"), world.read("found")),
            ("2\n".into(), String::new())
        );
        assert_eq!(server.connections(), 0);
        world.blindado(&["approve", &world.read("id")]).run().ok();
        wait_until("the request", || server.requests().len() == 1);
    });
    run.finish().ok();
}

#[test]
fn an_approver_command_counts_only_with_a_clear_yes_for_this_digest() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    let yes = says("approve", "");
    for script in [
        "true".to_owned(),
        "echo yes".to_owned(),
        "yes".to_owned(),
        "no-such-program".to_owned(),
        format!("{yes}; exit 1"),
        format!("d=0; {yes}"),
        says("maybe", ""),
        says("deny", ""),
    ] {
        world.configure(&command(&script));
        world.caged(PUBLISHING, POST).exits(22);
        assert_eq!(server.connections(), 0, "{script}");
    }
    world.configure(&command(&format!("cat > ~/asked; pwd > ~/cwd; {yes}")));
    world.caged(PUBLISHING, POST).ok().prints("hello");
    let asked: serde_json::Value = serde_json::from_str(&world.read("../asked")).unwrap();
    assert_eq!(asked["resource"], "POST api.example.com:80/notes");
    assert_eq!(world.read("../cwd"), "/\n");
}

#[test]
fn an_approver_command_that_the_agent_could_rewrite_stops_the_run() {
    let world = World::new();
    world.write("ask", "");
    world.bare("ln -s project/ask ~/link").ok();
    for script in [
        "sh ~/project/ask",
        "sh \"$HOME/project/ask\"; true",
        "true;~/link",
    ] {
        world.configure(&command(script));
        let run = world.caged(PUBLISHING, "true");
        run.exits(125).says("the agent could rewrite");
    }
    world.configure(&command("~/bin/ask --about ~/project"));
    world.caged(PUBLISHING, "true").ok();
}

#[test]
fn only_a_rules_approvers_can_say_yes() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.configure(&format!("{WAIT}{ONLY_ANA}"));
    world
        .caged(PUBLISHING, POST)
        .fails()
        .prints("none of the rule's approvers");
    world.configure(&(command(&says("approve", "bruno")) + ONLY_ANA));
    world.caged(PUBLISHING, POST).exits(22);

    world.configure(&(command("exec sleep 600") + "wait = true\n" + ONLY_ANA));
    let run = world.cage(PUBLISHING, POST).start();
    let (id, _) = next_hold(&world);
    world
        .blindado(&["approve", &id])
        .run()
        .exits(2)
        .says("only ana");
    world.blindado(&["deny", &id]).run().ok();
    run.finish().exits(22);
    assert_eq!(server.connections(), 0);

    world.configure(&(command(&says("approve", "ana")) + ONLY_ANA));
    world.caged(PUBLISHING, POST).ok();
    assert_eq!(
        logged(&world, "answered")[0]["by"],
        "ana (approver command)"
    );
}

#[test]
fn a_yes_does_not_outlive_a_secret_read() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.write(".env", "A=1\n");
    let yes = says("approve", "");
    world.configure(&command(&format!(
        "cd ~/project; {}; {yes}",
        pause_at("asked")
    )));
    let script = format!(
        "{POST} & until [ -e asked ]; do sleep 0.02; done; cat .env; touch asked.done; wait $!"
    );
    let flags = [PUBLISHING, &["--live", "--allow-secret=.env"]].concat();
    world.caged(&flags, &script).fails().prints("A=1");
    assert_eq!(server.connections(), 0);
}

#[test]
fn invisible_characters_in_a_held_request_are_shown_as_escapes() {
    let world = World::new();
    let _server = Server::hello("127.0.0.1:80");
    world.configure(WAIT);
    let post = POST.replace("-d note", "-d note\u{fe00}\u{e0100}");
    let run = world.cage(PUBLISHING, &post).start();
    let (id, shown) = next_hold(&world);
    assert!(shown.contains(r"note\u{fe00}\u{e0100}"), "{shown}");
    world.blindado(&["deny", &id]).run().ok();
    run.finish().fails();
}
