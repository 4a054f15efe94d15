use serde_json::Value;

use crate::support::World;
use crate::{blindado, json};

const FORGE: &str = r#"
[mcp.servers.forge]
command = "forge-server"
args = ["--token", "hunter2-in-an-argument"]
env = { FORGE_TOKEN = "hunter2-in-a-variable" }
tools = { get_issue = ["untrusted_content"], get_file = ["private_data"], "create_*" = ["outward_action"] }
"#;

fn flow<'a>(map: &'a Value, id: &str) -> &'a Value {
    let mut flows = map["flows"].as_array().unwrap().iter();
    flows
        .find(|flow| flow["id"] == id)
        .unwrap_or_else(|| panic!("no {id} in {map:#}"))
}

fn findings(map: &Value) -> Vec<&str> {
    let findings = map["findings"].as_array().unwrap().iter();
    findings
        .map(|finding| finding["id"].as_str().unwrap())
        .collect()
}

#[test]
fn a_plain_project_passes_with_seven_sections_and_nothing_invented() {
    let world = World::new();
    blindado(&world, "map --check").ok();
    for (lang, last) in [
        ("en", "## 7. Accepted risks"),
        ("es", "## 7. Riesgos aceptados"),
    ] {
        let page = blindado(&world, &format!("map --lang {lang}"))
            .ok()
            .prints(last)
            .stdout;
        assert!((1..=7).all(|number| page.contains(&format!("\n## {number}. "))));
    }
    let map = json(&blindado(&world, "map --json"));
    assert!(map["author"].is_null() && map["reviewer"].is_null() && findings(&map).is_empty());
    for profile in ["lector", "escritor", "publicador"] {
        assert_eq!(
            flow(&map, &format!("profile:{profile}"))["way_out"]["status"],
            "cut"
        );
    }
}

#[test]
fn check_fails_where_the_three_legs_meet() {
    let world = World::new();
    world.write(
        "../hold.toml",
        "[[rule]]\nverdict = 'hold'\nhost = 'a.test'\nintent = ['send', 'push']",
    );
    world.write("../public.toml", "map.public_project = true");
    world.write(".env", "KEY=value");
    for (flags, status) in [
        ("--allow-host a.test -p publicador", 0),
        ("--allow-send a.test", 1),
        ("--allow-send a.test --policy ../hold.toml", 0),
        ("--tunnel a.test:22 -p publicador", 1),
        ("--allow-host '*.workers.dev'", 1),
        ("--env DEPLOY_TOKEN", 0),
        ("--env DEPLOY_TOKEN --allow-host a.test", 1),
        (
            "--allow-send a.test --allow-secret .env --policy ../public.toml",
            0,
        ),
    ] {
        let outcome = blindado(&world, &format!("map --check {flags}"));
        assert_eq!(outcome.status, status, "{flags}: {outcome:#?}");
    }
}

#[test]
fn a_server_is_flagged_without_the_rule_that_holds_its_outward_tools() {
    let world = World::new();
    world.configure(FORGE);
    let map = json(&blindado(&world, "map --check --json").ok());
    assert!(
        flow(&map, "mcp:forge")["way_out"]["controls"][0]
            .as_str()
            .unwrap()
            .contains("mcp-trifecta")
    );
    assert_eq!(findings(&map), ["unpinned:forge"]);

    world.configure(&format!("[mcp]\ntrifecta = 'permit'\n{FORGE}"));
    blindado(&world, "map --check")
        .exits(1)
        .says("trifecta:mcp:forge")
        .says("forge/create_*");

    world.configure(&format!("{FORGE}direct = true"));
    blindado(&world, "map --check")
        .exits(1)
        .says("trifecta:mcp:forge");

    let apart = "[mcp]\ntrifecta = 'permit'\nservers.web.labels = ['untrusted_content', 'outward_action']\n\
                 servers.crm.labels = ['private_data']";
    world.configure(apart);
    assert_eq!(
        findings(&json(&blindado(&world, "map --json"))),
        ["trifecta:profile:escritor", "trifecta:mcp"]
    );
}

#[test]
fn a_server_is_a_way_out_for_the_project_too() {
    let world = World::new();
    let status = |config: &str| {
        world.configure(&format!("[mcp]\n{config}"));
        let map = json(&blindado(&world, "map --json"));
        flow(&map, "profile:escritor")["way_out"]["status"].clone()
    };
    let board = "servers.board.command = 'board'\n";
    let outward = format!("{board}servers.board.labels = ['outward_action']\n");
    assert_eq!(status(board), "unknown");
    assert_eq!(status(&outward), "cut");
    assert_eq!(status(&format!("{outward}trifecta = 'permit'")), "uncut");
}

#[test]
fn an_acceptance_holds_until_its_date() {
    let world = World::new();
    let accept = |review: &str| {
        world.configure(&format!(
            "allow_send = ['a.test']\n[[map.accepted]]\nrisk = 'trifecta:profile:escritor'\n\
             owner = 'Inés'\nreview = {review}"
        ));
        blindado(&world, "map --check")
    };
    accept("2999-01-31").ok();
    accept("'2999-01-31'").ok();
    accept("2020-01-31")
        .exits(1)
        .says("Inés expired on 2020-01-31");
    accept("'01/02/2999'").exits(2).says("config.toml:5");
}

#[test]
fn check_does_not_pass_a_configuration_that_it_ignored() {
    let world = World::new();
    world.write("blindado.toml", "allow_host = ['a.test']");
    blindado(&world, "map --check")
        .exits(1)
        .says("untrusted-config");
    blindado(&world, "trust && blindado map --check").ok();
}

#[test]
fn it_flags_what_is_broad_and_names_secrets_without_their_values() {
    let world = World::new();
    world.write("config/.env", "PASSWORD=hunter2-in-a-file");
    world.commit();
    world.write(".env.local", "PASSWORD=hunter2-in-another");
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"db": {"url": "https://db.test/hunter2?k=hunter2", "type": "http"}}}"#,
    );
    world.configure(&format!(
        "allow_host = ['*.example.com', 'github.com']\n{FORGE}"
    ));
    let map = json(&blindado(&world, "map --json"));
    for id in [
        "wildcard:*.example.com",
        "broad-host:github.com",
        "unpinned:db",
        "unlabelled:db",
        "committed-secret:config/.env",
    ] {
        assert!(findings(&map).contains(&id), "{id}: {:?}", findings(&map));
    }
    assert_eq!(flow(&map, "mcp:db")["status"], "unknown");
    for format in ["--markdown", "--json", "--html"] {
        let page = blindado(&world, &format!("map {format}"))
            .prints(".env.local")
            .prints("FORGE_TOKEN");
        assert!(!page.stdout.contains("hunter2"), "{format}");
    }
}

#[test]
fn text_stays_text_in_every_format() {
    let world = World::new();
    let hostile = "\"><img src=x onerror=alert(1)> | [a](b) `\n# 8. \x1b[2J";
    world.write(format!("{hostile}/.env"), "PASSWORD=hunter2-in-a-file");
    world.commit();
    let quoted = Value::from(hostile);
    world.write(
        ".mcp.json",
        format!(r#"{{"mcpServers": {{{quoted}: {{"command": {quoted}}}}}}}"#),
    );
    world.configure(&format!("map.author = {quoted}\n[[map.accepted]]\nrisk = {quoted}\nowner = {quoted}\nreview = 2020-01-01"));

    let html = blindado(&world, "map --html")
        .ok()
        .prints("&lt;img src=x")
        .prints("<svg")
        .stdout;
    for markup in ["<img", "<script", "<link", "href=", "url(", "\x1b"] {
        assert!(!html.contains(markup), "{markup}");
    }
    let markdown = blindado(&world, "map").ok().prints("&lt;img src=x").stdout;
    for markup in ["<img", "> | [", "[a](b)", "\n# 8", "\x1b"] {
        assert!(!markdown.contains(markup), "{markup}");
    }
    assert_eq!(json(&blindado(&world, "map --json"))["author"], hostile);
}

#[test]
fn a_remote_is_a_way_out_that_a_yes_cuts() {
    let world = World::new();
    world.commit();
    world
        .bare("git remote add origin git@git.example.com:Team/app.git")
        .ok();
    let map = json(&blindado(&world, "map -p publicador --check --json").ok());
    let mut actions = map["actions"].as_array().unwrap().iter();
    let push = actions.find(|row| {
        row["reach"] == "git.example.com/Team/app.git" && row["action"] == "Send or push"
    });
    assert_eq!(push.unwrap()["verdict"], "hold");
}
