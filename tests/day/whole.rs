//! Two working days of real Claude Code, with `blindado run -- claude` as the only command.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::office::{Office, reply};
use crate::signing::WITH_SSH;
use crate::support::{Model, Pty, Request, World, bash, respond, tool, wait_until};

const TEST: &str = "process.loadEnvFile('../../.env'); require('left-pad');
    if (process.env.PORT !== '3000' || !process.env.API_KEY) process.exit(1); console.log('TESTS-' + 'PASS')";

fn monorepo() -> World {
    let world = World::new();
    let root = json!({"name": "root", "private": true, "workspaces": ["packages/*"], "scripts": {"prepare": "husky"}});
    world.write("package.json", format!("{root:#}\n"));
    world.write(
        "packages/web/package.json",
        format!(
            "{:#}\n",
            json!({"name": "web", "scripts": {"test": "node test.js"}})
        ),
    );
    world.write("packages/web/test.js", TEST);
    world.write(".husky/pre-commit", "npm test -w web\n");
    world.write(".gitignore", "node_modules\n.env\n*.done\n");
    world.write(".env", "PORT=3000\nAPI_KEY=REALVALUE-a1b2c3d4e5\n");
    world.write("CLAUDE.md", "Use npm.\n");
    world.write("../shared/api.md", "SIBLING-TEXT\n");
    world.write("../pad/package/index.js", "");
    world.write(
        "../pad/package/package.json",
        r#"{"name": "left-pad", "version": "1.0.0"}"#,
    );
    world
        .bare("git init -q ../shared; tar -C ../pad -czf ../pad.tgz package")
        .ok();
    let permissions = json!({"permissions": {"allow": ["Bash", "Read", "Edit", "WebFetch"], "defaultMode": "bypassPermissions"}, "skipDangerousModePermissionPrompt": true});
    world.write("../.claude/settings.json", permissions.to_string());
    world.write("../.npmrc", "registry=https://registry.example.com/\n");
    world
}

fn day(world: &World, name: &str) -> Vec<Value> {
    let notes = world.path("CLAUDE.md");
    vec![
        bash(&format!(
            "git switch -c {name} && npm install -w web --prefer-online left-pad"
        )),
        tool(
            "WebFetch",
            json!({"url": format!("https://docs.example.com/{name}"), "prompt": "Sum it up"}),
        ),
        tool("Read", json!({"file_path": world.path("../shared/api.md")})),
        bash("npm test -w web"),
        bash(&format!(
            "python3 -m http.server 3000 > /dev/null 2>&1 & until [ -e {name}.done ]; do sleep 0.1; done; pkill -f 'http[.]server 3000'"
        )),
        tool("Read", json!({"file_path": notes})),
        tool(
            "Edit",
            json!({"file_path": notes, "old_string": "Use npm.", "new_string": format!("Use npm. Learnt on {name}.")}),
        ),
        bash(&format!(
            "until [ -e {name}-notes.done ]; do sleep 0.1; done; git pull --rebase --autostash origin main"
        )),
        bash(&format!("git add -A && git commit -m 'Work of {name}'")),
        bash(&format!("git push -u origin {name}")),
        bash(&format!(
            "gh pr create --title 'Work of {name}' --body 'It pads on the left.'"
        )),
    ]
}

#[test]
fn the_first_day_takes_ten_questions_and_the_second_three() {
    let world = monorepo();
    let _account = world.account();
    let (script, package) = (
        Arc::new(Mutex::new(Vec::new())),
        std::fs::read(world.path("../pad.tgz")).unwrap(),
    );
    let played = script.clone();
    let office = Office::of(world, move |request| match request.header("host")? {
        "api.anthropic.com" if request.path.contains("domain_info") => {
            Some(reply(200, json!({"can_fetch": true})))
        }
        "api.anthropic.com" => Some(Model::answer(&played.lock().unwrap(), request)),
        "registry.example.com" if request.path.ends_with(".tgz") => {
            Some(respond(200, "application/octet-stream", &package))
        }
        "registry.example.com" => {
            let version = json!({"name": "left-pad", "version": "1.0.0", "dist": {"tarball": "https://registry.example.com/pad.tgz"}});
            Some(reply(
                200,
                json!({"name": "left-pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}),
            ))
        }
        _ => None,
    });
    let world = &office.world;
    let (claude, husky) = (
        world.tool(Model::CLAUDE),
        world.tool("husky/node_modules/husky"),
    );
    let setup = format!(
        "{WITH_SSH}; ln -s {} ~/bin/claude; cp -r {} ~/bin/.husky; ln -s .husky/bin.js ~/bin/husky; husky",
        claude.display(),
        husky.display()
    );
    office
        .bare(&format!(
            "{setup}; git clone -q ../forge/team/app.git ../colleague"
        ))
        .ok();

    for (name, is_first) in [("monday", true), ("tuesday", false)] {
        office.bare(&format!("cd ../colleague; touch {name}; git add .; git commit -qm 'A colleague on {name}'; git push -q")).ok();
        *script.lock().unwrap() = day(world, name);
        let mut command = office.command("blindado");
        command
            .args(["run", "--", "claude"])
            .env("ANTHROPIC_API_KEY", "sk-ant-api03-REALVALUE")
            .env_remove("GIT_SSL_CAINFO");
        let mut terminal = Pty::start(command);
        terminal.expect("bypass");
        type_line(&mut terminal, "Do today's work");
        // The client itself asks gh about the branch, so the order of the questions varies.
        let mut asked = Vec::new();
        let is_last = |turn: &Request| turn.text().contains(&format!("Work of {name}"));
        while !office.received("app/pull/2").iter().any(is_last) {
            wait_until("the next step", || {
                let is_served = !world.exists(format!("{name}.done"))
                    && world.bare("curl -fs localhost:3000").status == 0;
                is_served.then(|| world.write(format!("{name}.done"), ""));
                world
                    .read("CLAUDE.md")
                    .contains(name)
                    .then(|| world.write(format!("{name}-notes.done"), ""));
                terminal.questions() > asked.len()
                    || office.received("app/pull/2").iter().any(is_last)
            });
            if terminal.questions() > asked.len() {
                let (question, code) = terminal.question();
                terminal.send(&format!(
                    "{code}{}\r",
                    if question.contains("grant.") {
                        " project"
                    } else {
                        ""
                    }
                ));
                asked.push(question);
            }
        }
        terminal.expect("done");
        type_line(&mut terminal, "/exit");
        terminal.ends_after(if is_first { 10 } else { 3 });
        for text in [
            format!("+Use npm. Learnt on {name}"),
            "PROTECTED CLAUDE.md".into(),
            format!("title: Work of {name}"),
        ] {
            assert!(
                asked.iter().any(|question| question.contains(&text)),
                "{text}"
            );
        }

        let heard = office.received("app/pull/2").pop().unwrap().text();
        assert!(
            heard.contains("SIBLING-TEXT")
                && heard.contains("TESTS-PASS")
                && !heard.contains("REALVALUE")
                && !heard.contains("\"is_error\":true"),
            "{heard}"
        );
        assert_eq!(
            office.received(&format!("docs.example.com/{name} ")).len(),
            1
        );
        assert!(
            office
                .on_forge(&format!("log --format=%s {name}"))
                .contains(&format!("A colleague on {name}"))
        );
        office.on_forge(&format!("verify-commit {name}"));
        assert!(
            !terminal.screen().contains("blindado: refused"),
            "{}",
            terminal.screen()
        );
    }
}

/// The client takes a burst of keys for a paste.
fn type_line(terminal: &mut Pty, line: &str) {
    terminal.send(line);
    std::thread::sleep(std::time::Duration::from_millis(700));
    terminal.send("\r");
}
