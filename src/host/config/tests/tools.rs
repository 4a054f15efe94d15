use serde_json::json;

use super::*;
use Verdict::{Deny, Hold, Permit};

fn call(tool: &str, arguments: serde_json::Value) -> Action {
    Action::Tool {
        server: "forge".to_owned(),
        tool: tool.to_owned(),
        arguments,
    }
}

fn command(policy: &Policy, command: &str) -> Verdict {
    let cwd = policy.subject.project.clone();
    verdict(policy, Action::shell(command, &cwd, Accesses::default()))
}

#[test]
fn tools_that_send_delete_pay_or_publish_are_held() {
    let policy = Owner::new().load("");
    for tool in [
        "send_email",
        "slack_post_message",
        "deleteFile",
        "create-payment",
        "find_and_delete",
    ] {
        assert_eq!(verdict(&policy, call(tool, json!({}))), Hold, "{tool}");
    }
    for tool in [
        "get_sender",
        "get_latest_release",
        "validate_payload",
        "query",
        "resources/read",
    ] {
        assert_eq!(verdict(&policy, call(tool, json!({}))), Permit, "{tool}");
    }
    assert_eq!(
        verdict(&policy, call("read_file", json!({"path": "a/../.env"}))),
        Deny
    );
}

#[test]
fn rules_match_server_tool_and_arguments() {
    let owner = Owner::new();
    let rules = r#"[[rule]]
        verdict = "deny"
        server = "for*"
        tool = "create_*"
        arguments = { "target.repo" = "acme/*" }"#;
    let policy = owner.configure(rules).load("");
    let asked = |tool, repo| verdict(&policy, call(tool, json!({"target": {"repo": repo}})));
    assert_eq!(asked("create_issue", json!("ACME/a/b")), Deny);
    assert_eq!(asked("create_issue", json!(["mine/a", "acme/a"])), Deny);
    assert_eq!(asked("create_issue", json!("mine/a")), Permit);
    assert_eq!(asked("get_issue", json!("acme/a")), Permit);
}

#[test]
fn an_outward_action_is_held_once_the_other_two_have_met() {
    let owner = Owner::new();
    let labels = "[mcp.servers.forge.tools]\nopen_request = ['outward_action']";
    let policy = owner.configure(labels).load("");
    let asked = |policy: &Policy, tool, untrusted_content, private_data| {
        let state = State {
            untrusted_content,
            private_data,
            touched_secret: false,
        };
        policy.decide(&call(tool, json!({})), &state).verdict
    };
    assert_eq!(asked(&policy, "open_request", true, true), Hold);
    assert_eq!(asked(&policy, "open_request", true, false), Permit);
    assert_eq!(asked(&policy, "open_request", false, true), Permit);
    assert_eq!(asked(&policy, "get_issue", true, true), Permit);
    let without = owner
        .configure(&format!("[mcp]\ntrifecta = 'permit'\n{labels}"))
        .try_load("");
    assert_eq!(asked(&without.unwrap(), "open_request", true, true), Permit);
}

#[test]
fn each_profile_judges_commands_by_class() {
    let owner = Owner::new();
    let commands = [
        "cargo test",
        "rm -r src",
        "git push",
        "git push -f",
        "cat .env",
        "cat .en*",
        "sudo id",
    ];
    for (profile, expected) in [
        ("lector", [Permit, Deny, Deny, Deny, Deny, Hold, Hold]),
        ("escritor", [Permit, Hold, Deny, Deny, Deny, Hold, Hold]),
        ("publicador", [Permit, Hold, Hold, Deny, Deny, Hold, Hold]),
    ] {
        let policy = owner.load(&format!("-p {profile}"));
        assert_eq!(
            commands.map(|text| command(&policy, text)),
            expected,
            "{profile}"
        );
    }
    let policy = owner.load("");
    let commands = [
        "rm -rf target /tmp/x",
        "echo x >> .git/config",
        "echo x >> ~/.bashrc",
        "cat /var/log/x",
    ];
    assert_eq!(
        commands.map(|text| command(&policy, text)),
        [Permit, Hold, Hold, Permit]
    );
}

#[test]
fn a_command_rule_sees_through_quotes_and_case() {
    let owner = Owner::new();
    let policy = owner
        .configure("[[rule]]\nverdict = 'deny'\ncommand = 'make deploy'")
        .load("");
    for text in [
        "make deploy",
        "true && MAKE   deploy",
        "sh -c \"ma'ke' dep''loy\"",
    ] {
        assert_eq!(command(&policy, text), Deny, "{text}");
    }
    assert_eq!(command(&policy, "make test"), Permit);
}

#[test]
fn a_command_may_send_where_the_owner_allowed_it() {
    let policy = Owner::new().load("--allow-send a.test --allow-host b.test --tunnel c.test:22");
    for (text, expected) in [
        ("curl -d x=1 https://a.test/in", Permit),
        ("ssh me@c.test uptime", Permit),
        ("ssh me@c.test uptime; scp notes b.test:", Deny),
        ("scp notes me@c.test:in; ssh -J c.test inner uptime", Permit),
        ("ssh b.test c.test", Deny),
        ("curl -d x=1 https://b.test/in", Deny),
        ("curl -d x=1 https://a.test/in https://b.test/in", Deny),
        ("curl -d x=1 https://a.test/in; scp notes b.test:", Deny),
    ] {
        assert_eq!(command(&policy, text), expected, "{text}");
    }
}

#[test]
fn a_command_without_its_analysis_is_denied() {
    let policy = Owner::new().load("");
    let sent = json!({"shell": {"command": "ls", "cwd": "/", "analysis": {"findings": []}}});
    let action = serde_json::from_value(sent).unwrap();
    assert_eq!(policy.decide(&action, &State::default()).verdict, Deny);
    assert_eq!(verdict(&policy, action), Permit);
}

#[test]
fn deleting_new_files_is_excused_however_they_are_spelled() {
    let owner = Owner::new();
    let policy = owner.load("");
    let is_excused = |command: &str| {
        let action = Action::shell(command, &owner.project, Accesses::default());
        let Action::Shell(shell) = with_analysis(action, &policy) else {
            unreachable!("the kind of action stays");
        };
        let is_new = |path: &Path| path.extension() == Some("new".as_ref());
        policy.deletes_only(&shell, &State::default(), is_new)
    };
    let many: String = (0..40).map(|n| format!(" {n}.new")).collect();
    for command in [
        "cd sub && rm ../a.new".to_owned(),
        "rm sub/.././a.new".to_owned(),
        format!("rm {}.new", "n".repeat(200)),
        format!("rm{many}"),
    ] {
        assert_eq!(self::command(&policy, &command), Hold, "{command}");
        assert!(is_excused(&command), "{command}");
        for more in [
            "rm old",
            "rm *.new",
            "rm \"$X\"",
            "cd \"$X\"; rm a.new",
            "git reset --hard",
        ] {
            assert!(
                !is_excused(&format!("{command}; {more}")),
                "{command}; {more}"
            );
        }
    }
}
