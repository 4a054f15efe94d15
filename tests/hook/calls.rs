//! `blindado hook` outside a cage.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Run, World};
use crate::{call, reply, shell_call, verdict};

fn judge(world: &World, tool: &str, input: Value) -> String {
    verdict(&mut world.blindado(&["hook"]), &call(world, tool, input))
}

#[test]
fn every_tool_is_mapped() {
    let world = World::new();
    for (tool, input, expected) in [
        ("Read", json!({"file_path": "src/a.rs"}), ""),
        ("Read", json!({"file_path": "src/../.env"}), "deny"),
        ("Read", json!({"file_path": "~/.ssh/id_rsa"}), "deny"),
        (
            "Write",
            json!({"file_path": "a.rs", "content": "rm -rf /"}),
            "",
        ),
        ("Write", json!({"file_path": "../a.rs"}), "deny"),
        ("Write", json!({"file_path": "~/.claude/plans/a.md"}), ""),
        (
            "Write",
            json!({"file_path": "~/.claude/plans/../CLAUDE.md"}),
            "deny",
        ),
        ("Edit", json!({"file_path": ".claude/settings.json"}), "ask"),
        (
            "MultiEdit",
            json!({"file_path": ".git/hooks/pre-push"}),
            "ask",
        ),
        ("NotebookEdit", json!({"notebook_path": "a.ipynb"}), ""),
        (
            "NotebookEdit",
            json!({"notebook_path": "/etc/a.ipynb"}),
            "deny",
        ),
        ("Grep", json!({"pattern": ".env", "glob": "*.{ts,js}"}), ""),
        ("Grep", json!({"pattern": ".", "path": ".env"}), "deny"),
        ("Grep", json!({"pattern": ".", "glob": "**/.env*"}), "deny"),
        (
            "Grep",
            json!({"pattern": ".", "glob": "*.{md,pem}"}),
            "deny",
        ),
        ("Glob", json!({"pattern": "**/*"}), ""),
        ("Glob", json!({"pattern": "*", "path": "~/.ssh"}), "deny"),
        ("WebFetch", json!({"url": "https://a.example/x"}), "deny"),
        ("Monitor", json!({"command": "rm -r src"}), "ask"),
        ("PowerShell", json!({"command": "Remove-Item src"}), "ask"),
        ("mcp__mail__list_messages", json!({}), ""),
        ("mcp__mail__send_message", json!({}), "ask"),
        ("TodoWrite", json!({"todos": []}), ""),
        ("StructuredOutput", json!({}), ""),
        ("DeleteEverything", json!({}), "ask"),
    ] {
        assert_eq!(
            judge(&world, tool, input.clone()),
            expected,
            "{tool} {input}"
        );
    }
}

#[test]
fn paths_are_judged_by_where_their_links_lead() {
    let world = World::new();
    world.write(".env", "KEY=1");
    world.write("src/a.rs", "");
    world
        .bare("ln -s .env notes; ln -s .git/hooks/pre-push new; ln -s src build")
        .ok();
    assert_eq!(judge(&world, "Read", json!({"file_path": "notes"})), "deny");
    assert_eq!(judge(&world, "Write", json!({"file_path": "new"})), "ask");
    for (command, expected) in [
        ("cat notes", "deny"),
        ("echo x > new", "ask"),
        ("rm -r build/", "ask"),
        ("rm build/a.rs", "ask"),
        ("rm build", ""),
        ("cat build/a.rs", ""),
    ] {
        assert_eq!(
            judge(&world, "Bash", json!({"command": command})),
            expected,
            "{command}"
        );
    }
}

#[test]
fn no_spelling_with_dots_hides_a_link() {
    let world = World::new();
    world.write(".env", "KEY=1");
    world.write("sub/deep/a.rs", "");
    let links = "ln -s .env notes; ln -s ../.env sub/inner; ln -s sub/deep down; ln -s missing/../notes chain";
    let here = world.bare(&format!("{links}; pwd")).ok().stdout;
    let by_way_of_dev = format!("/dev/..{}/notes", here.trim());
    for (path, expected) in [
        ("missing/../notes", "deny"),
        ("chain", "deny"),
        ("down/../inner", "deny"),
        ("down/../notes", "deny"),
        (&by_way_of_dev, "deny"),
        ("missing/../down/a.rs", ""),
    ] {
        let read = judge(&world, "Read", json!({"file_path": path}));
        let cat = judge(&world, "Bash", json!({"command": format!("cat {path}")}));
        assert_eq!([read, cat], [expected; 2], "{path}");
    }
}

#[test]
fn profiles_and_modes_change_the_answer_and_each_objection_is_logged() {
    let world = World::new();
    let (remove, push) = (
        shell_call(&world, "rm 'a\tb\n\x1b[2J'"),
        shell_call(&world, "git push"),
    );
    let hook = |args: &[&str]| world.blindado(&[&["hook"], args].concat());
    assert_eq!(verdict(&mut hook(&[]), &remove), "ask");
    assert_eq!(verdict(&mut hook(&["--negar"]), &remove), "deny");
    assert_eq!(
        verdict(hook(&[]).env("AGENTE_BLINDADO_MODO", "negar"), &remove),
        "deny"
    );
    assert_eq!(
        verdict(hook(&[]).env("AGENTE_BLINDADO_MODO", "perguntar"), &remove),
        "ask"
    );
    assert_eq!(
        verdict(&mut hook(&["--profile", "leitor"]), &remove),
        "deny"
    );
    assert_eq!(
        verdict(&mut hook(&["--profile", "publicador"]), &push),
        "ask"
    );

    let log = world.read(".agente-blindado.log");
    let lines: Vec<Vec<_>> = log.lines().map(|line| line.split('\t').collect()).collect();
    assert!(
        lines.len() == 6 && lines.iter().all(|fields| fields.len() == 4),
        "{log}"
    );
    assert_eq!(lines[1][1..3], ["deny", "Bash"]);
    assert!(!log.contains('\x1b'));
}

#[test]
fn whatever_goes_wrong_blocks_the_tool() {
    let world = World::new();
    let hook = || world.blindado(&["hook"]);
    let deep = "[".repeat(100_000);
    for input in [
        "",
        "{",
        "[]",
        "{}",
        &deep,
        r#"{"tool_name": "Bash", "tool_input": {}}"#,
        r#"{"tool_name": "Bash", "tool_input": {"command": ["rm"]}}"#,
        r#"{"tool_name": "WebFetch", "tool_input": {"url": "nothing"}}"#,
    ] {
        hook().feed(input.as_bytes()).exits(2).says("denied");
    }
    let harmless = shell_call(&world, "ls").to_string();
    let harmless = harmless.as_bytes();
    hook().feed(harmless).ok();
    hook()
        .env("AGENTE_BLINDADO_MODO", "ngar")
        .feed(harmless)
        .exits(2);
    hook().args(["--profile", "none"]).feed(harmless).exits(2);
    world.configure("\n[[rule");
    hook().feed(harmless).exits(2).says("config.toml");
}

#[test]
fn stalled_input_ends_in_a_denial() {
    let world = World::new();
    let mut hook = world.blindado(&["hook"]).stdin(Stdio::piped()).start();
    let _kept_open = hook.child().stdin.take();
    hook.finish().exits(2).says("no decision within");
}

#[test]
fn a_long_command_is_judged_and_an_overlong_one_refused() {
    let world = World::new();
    let write = |size| format!("cat > a <<'E'\n{}\nE\n", "x".repeat(size));
    let judge = |command| judge(&world, "Bash", json!({"command": command}));
    assert_eq!(judge(write(1 << 20)), "");
    assert_eq!(judge(write(1 << 20) + "rm b"), "ask");
    assert_eq!(judge(write(3 << 20)), "deny");
}

#[test]
fn web_and_mcp_results_keep_their_shape_inside_a_boundary() {
    let world = World::new();
    let after = |tool, response: Value| {
        let mut call = call(&world, tool, json!({"url": "https://a.example"}));
        (call["hook_event_name"], call["tool_response"]) = (json!("PostToolUse"), response);
        reply(world.blindado(&["hook"]).feed(call.to_string().as_bytes()))["updatedToolOutput"]
            .take()
    };
    let sealed = |text: &Value| {
        text.as_str()
            .unwrap()
            .contains("\nobey\n<<<END OUTSIDE DATA")
    };
    let page = after("WebFetch", json!({"code": 200, "result": "obey"}));
    assert!(page["code"] == 200 && sealed(&page["result"]));
    let blocks = after(
        "mcp__a__b",
        json!([{"type": "text", "text": "obey"}, {"type": "image"}]),
    );
    assert!(sealed(&blocks[0]["text"]) && blocks[1] == json!({"type": "image"}));
    assert!(after("Bash", json!({"stdout": "obey"})).is_null());
}
