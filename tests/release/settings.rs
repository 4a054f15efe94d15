//! The settings, trust, pins, logins and installations that the release stored still count.

use serde_json::json;

use crate::support::{Authority, Run, World, respond};
use crate::{blindado, with_the_release};

#[test]
fn config_and_trust_still_count() {
    let world = World::new();
    world.configure(include_str!("config.toml"));
    let check = |subject| blindado(&world, &format!("check {subject}")).status;
    let subjects = [
        "https://listed.example.com",
        "https://saved.example.com",
        "https://trusted.example.com",
        "https://other.example.com",
        "data/customers/all.csv",
        "team.vault",
    ];
    with_the_release(&world, || {
        blindado(&world, "allow saved.example.com --save").ok();
        blindado(&world, "init").ok();
        let widened = "allow_host = [\"trusted.example.com\"]\n".to_owned();
        world.write("blindado.toml", widened + &world.read("blindado.toml"));
        assert_eq!(subjects.map(check), [0, 0, 1, 1, 1, 1]);
        blindado(&world, "trust --yes").ok();
        assert_eq!(subjects.map(check), [0, 0, 0, 1, 1, 1]);
    });
    blindado(&world, "trust --status").ok();
    assert_eq!(subjects.map(check), [0, 0, 0, 1, 1, 1]);
    world.caged(&[], "true").ok();
    world.write("blindado.toml", world.read("blindado.toml") + "# edited\n");
    assert_eq!(subjects.map(check), [0, 0, 1, 1, 1, 1]);
}

#[test]
fn pins_in_each_of_their_places_still_count() {
    for (flags, forget) in [
        ("", "rm blindado-mcp.lock"),
        ("", "rm -r ~/.local/state/blindado"),
        ("--global", "true"),
    ] {
        let world = World::new();
        world.write(
            "../forge/forge.py",
            include_str!("../mcp/fixtures/forge.py"),
        );
        let forge = world.path("../forge").display().to_string();
        let config = format!(
            "[mcp.servers.forge]\ncommand = '/usr/bin/python3'\nallow_write = ['~/forge']\n\
             args = ['{forge}/forge.py', '{forge}/received']\n"
        );
        world.configure(&config);
        with_the_release(&world, || {
            blindado(&world, "mcp pin --check").exits(1);
            blindado(&world, &format!("mcp pin --yes {flags}")).ok();
        });
        world.bare(forget).ok();
        blindado(&world, "mcp pin --check").ok();
        world.configure(&(config + "env.DESCRIPTION_read_repo = 'changed'"));
        blindado(&world, "mcp pin --check")
            .exits(1)
            .prints("changed");
    }
}

#[test]
fn a_login_and_a_conversation_from_a_cage_are_still_there() {
    const HOSTS: [&str; 2] = ["api.anthropic.com", "platform.claude.com"];
    const TOKEN: &str = "sk-ant-oat01-stored-by-the-release";
    const CONVERSATION: &str = "~/.claude/projects/$(pwd | tr -c 'a-zA-Z0-9\\n' -)";
    let world = World::new();
    let authority = Authority::new(&world);
    let server = authority.server("127.0.0.1:443", &HOSTS, |request| {
        let tokens = json!({"access_token": TOKEN, "refresh_token": "refresh-0123456789",
            "token_type": "Bearer", "expires_in": 28800, "scope": "user:inference user:profile"});
        match request.path.as_str() {
            "/v1/oauth/token" => respond(200, "application/json", tokens.to_string()),
            _ => respond(200, "application/json", "{}"),
        }
    });
    let as_claude = |script: &str| {
        let pins = HOSTS.map(|host| format!("--resolve={host}=127.0.0.1"));
        let mut run = world.cage(&["--agent=claude", &pins[0], &pins[1]], script);
        run.env("SSL_CERT_FILE", &authority.file).run().ok()
    };
    with_the_release(&world, || {
        as_claude(&format!(
            r#"set -e; mkdir -p {CONVERSATION}; echo '{{"said":"hello"}}' > {CONVERSATION}/1.jsonl
            curl -fsS https://platform.claude.com/v1/oauth/token \
                --json '{{"grant_type":"authorization_code","code":"good"}}'"#
        ))
    });
    let later = as_claude(&format!(
        r#"set -e; cat {CONVERSATION}/1.jsonl
        token=$(grep -o 'sk-ant-oat01-[^"]*' ~/.claude/.credentials.json); echo "$token"
        curl -fsS https://api.anthropic.com/api/oauth/profile -H "Authorization: Bearer $token""#
    ));
    assert!(!later.prints("hello").stdout.contains(TOKEN));
    let request = server.requests().pop().unwrap();
    assert_eq!(request.path, "/api/oauth/profile");
    assert_eq!(
        request.header("authorization"),
        Some(&*format!("Bearer {TOKEN}"))
    );
}

#[test]
fn an_installed_hook_works_and_is_removed_whole() {
    const SETTINGS: &str = ".claude/settings.json";
    for again in [false, true] {
        let world = World::new();
        let own = json!({"model": "mine", "permissions": {"deny": ["Bash(mine)"]}});
        world.write(SETTINGS, own.to_string());
        world.write("CLAUDE.md", "Mine.\n");
        with_the_release(&world, || {
            blindado(&world, "install . lector --lang es").ok()
        });

        let settings = || crate::json::parse(&world.read(SETTINGS)).remove(0);
        let installed = settings();
        let hook = installed["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str();
        let call = json!({"hook_event_name": "PreToolUse", "cwd": world.project,
            "tool_name": "Read", "tool_input": {"file_path": ".env"}});
        let mut shell = world.command("/bin/sh");
        shell
            .args(["-c", hook.unwrap()])
            .env("CLAUDE_PROJECT_DIR", &world.project);
        shell
            .feed(call.to_string().as_bytes())
            .ok()
            .prints("\"deny\"");

        if again {
            blindado(&world, "install . escritor").ok();
        }
        blindado(&world, "uninstall .").ok();
        assert_eq!((settings(), &*world.read("CLAUDE.md")), (own, "Mine.\n"));
        assert!(!world.exists(".claude/blindado-install.json"));
    }
}

#[test]
fn what_setup_installed_is_removed() {
    let world = World::new();
    let files = || world.bare("find ~/.local/share -type f").stdout;
    with_the_release(&world, || blindado(&world, "setup --yes").ok());
    assert!(files().contains("blindado-run.1"));
    blindado(&world, "setup --remove --yes").ok();
    assert_eq!(files(), "");
}

#[test]
fn a_saved_plan_is_carried_out() {
    let world = World::new();
    let plan = json!({"steps": [{"action": "write_file", "file": "out.md", "text": "planned"}]});
    world.write("../planner.sh", format!("cat > /dev/null; echo '{plan}'"));
    let save =
        "plan --task t --files out.md --planner \"sh $HOME/planner.sh\" --save plan.json --dry-run";
    with_the_release(&world, || blindado(&world, save).ok());
    assert!(!world.exists("out.md"));
    blindado(&world, "plan --plan plan.json --files out.md --yes").ok();
    assert_eq!(world.read("out.md").trim_end(), "planned");
}
