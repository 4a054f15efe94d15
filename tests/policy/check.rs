use serde_json::json;

use crate::support::{Pty, Run, World};
use crate::{blindado, json};

#[test]
fn the_exit_status_is_the_verdict() {
    let world = World::new();
    for (arguments, status) in [
        ("--action fs.read --resource src/main.rs", 0),
        ("--action filesystem.read --resource src/../.ENV", 1),
        ("--action fs.write --resource .git/hooks/pre-commit", 3),
        (
            "--action fs.write --resource .git/hooks/pre-commit --negar",
            1,
        ),
        ("--action fs.write --resource a --profile leitor", 1),
        ("--action shell.exec --resource 'cd a && /bin/rm -r src'", 3),
        (
            "--action network.request --resource a.test --allow-host a.test",
            0,
        ),
        (
            "--action network.request --resource a.test --allow-host a.test --method PUT",
            1,
        ),
        (
            "--action network.request --resource a.test --allow-host a.test --touched-secret",
            1,
        ),
        (
            "--action mcp.call --resource mail/send_email --arguments '{}'",
            3,
        ),
        ("--action fs.raed --resource a", 2),
        ("--action fs.read", 2),
        ("--action fs.read --resource a --policy absent", 2),
        ("", 2),
    ] {
        let outcome = blindado(&world, &format!("check {arguments}"));
        assert_eq!(outcome.status, status, "{arguments}: {outcome:#?}");
    }
    let mut from_stdin = world.blindado(&["check", "--action", "shell.exec", "--resource", "-"]);
    from_stdin.feed(b"git push --force\n").exits(1);
}

#[test]
fn a_decision_names_its_rule_and_its_file_or_none() {
    let world = World::new();
    world.configure("\n[[rule]]\nname = 'hr'\nverdict = 'deny'\npath = 'hr'\nremediation = 'ask'");
    let denied = json(&blindado(
        &world,
        "check --action fs.read --resource hr/a --json",
    ));
    let expected = json!({
        "verdict": "deny", "rule": "hr", "reason": "the rule hr denies it", "remediation": "ask",
        "resource": world.path("hr/a"), "approvers": [], "action": "fs.read",
        "source": format!("{}:2", world.path("../.config/blindado/config.toml").display()),
    });
    assert_eq!(denied, expected);
    let unmatched = json(&blindado(
        &world,
        "check --action fs.read --resource /srv/a --json",
    ));
    assert_eq!(
        (&unmatched["verdict"], &unmatched["rule"]),
        (&json!("deny"), &json!(null))
    );

    blindado(&world, "check hr/a")
        .exits(1)
        .prints("config.toml:2");
    blindado(&world, "check registry.example.com")
        .exits(1)
        .prints("--allow-host registry.example.com");
    blindado(&world, "check --rules")
        .ok()
        .prints("class=kill [hook alone");
    let hostile = world.blindado(&["check", "./\x1b[2J\npermit"]).run();
    assert!(!hostile.stdout.contains('\x1b') && !hostile.stdout.contains("\npermit fs.read"));
}

#[test]
fn a_policys_tests_are_run() {
    let world = World::new();
    let blocks = include_str!("team.policy");
    world.write("team.policy", blocks);
    blindado(&world, "check --policy team.policy")
        .ok()
        .prints("8 passed, 0 failed");
    world.write("team.policy", blocks.replace("src/*", "src/**"));
    blindado(&world, "check --policy team.policy")
        .exits(1)
        .prints("expected deny, got permit")
        .prints("write-sources");
}

#[test]
fn a_project_widens_only_between_trust_and_the_next_change() {
    let world = World::new();
    blindado(&world, "init").ok();
    let edited = world
        .read("blindado.toml")
        .replace("# allow_host", "allow_host");
    world.write("blindado.toml", &edited);
    blindado(&world, "init").exits(2).says("left as it is");
    let ask = || blindado(&world, "check registry.example.com");
    ask().exits(1).says("ignored: allow_host");
    blindado(&world, "trust")
        .ok()
        .prints("registry.example.com");
    assert_eq!(ask().ok().stderr, "");
    blindado(&world, "trust --status").ok();

    world.write("blindado.toml", edited + "\n");
    ask().exits(1);
    blindado(&world, "trust --status")
        .exits(1)
        .prints("untrusted");
    blindado(&world, "trust && blindado trust --revoke").ok();
    ask().exits(1);
}

#[test]
fn at_a_terminal_trust_shows_the_file_and_asks() {
    let world = World::new();
    world.write("blindado.toml", "allow_host = ['a.test']");
    for (answer, status) in [("\n", 1), ("y\n", 0)] {
        let mut terminal = Pty::start(world.blindado(&["trust"]));
        terminal.expect("a.test");
        terminal.expect("[y/N]");
        terminal.send(answer);
        assert_eq!(terminal.wait(), status);
        blindado(&world, "check a.test").exits(status);
    }
}
