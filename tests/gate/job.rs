//! `blindado-job`: one job of a fleet hands its commits back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::forge::{Forge, URL};
use crate::support::{Outcome, Run, Server, World, respond};
use crate::webhook::{KEY, approval};

const AGENT: &str = r#"echo '{"kind": "report", "report": {"version": 1, "status": 0}}'; git commit -q --allow-empty -m fixed; test ! -e plant || echo x > CLAUDE.md"#;

fn job(forge: &Forge, variables: &[(&str, &str)]) -> Outcome {
    let mut job = forge.world.command("bash");
    job.args([
        "-c",
        include_str!("../../packaging/blindado-job"),
        "blindado-job",
        "--",
        "sh",
        "-c",
        AGENT,
    ]);
    job.envs([
        ("BRANCH", "nightly"),
        ("REPOSITORIES", "list.txt"),
        (
            "GIT_CONFIG_PARAMETERS",
            "'http.curloptResolve=git.example.com:443:127.0.0.1'",
        ),
    ]);
    job.envs(["SSL_CERT_FILE", "GIT_SSL_CAINFO"].map(|name| (name, &forge.authority.file)));
    let outcome = job
        .env("RESULTS", &forge.world.home)
        .envs(variables.iter().copied())
        .run();
    assert!(
        outcome.stderr.is_empty()
            && outcome
                .stdout
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{outcome:#?}"
    );
    outcome
}

#[test]
fn as_a_bundle_or_by_a_push_that_a_webhook_approves() {
    let forge = Forge::new(World::new(), "sha1");
    let (world, says_yes) = (&forge.world, Arc::new(AtomicBool::new(false)));
    let switch = says_yes.clone();
    let webhook = Server::start("127.0.0.1:8080", move |request| {
        match switch.load(Ordering::SeqCst) {
            true => approval(request, KEY),
            false => respond(500, "text/plain", ""),
        }
    });
    world.write("list.txt", format!("\u{feff}# Ours.\r\n\r\n{URL}\r\n"));
    world.write("../key", KEY);
    world.configure("resolve = ['git.example.com=127.0.0.1']\n[approvals]\nwebhook = 'http://127.0.0.1:8080'\nwebhook_secret_file = '~/key'");

    let lines = job(&forge, &[]).ok().stdout;
    world
        .blindado(&["report", "-"])
        .feed(lines.as_bytes())
        .ok()
        .prints("Runs: 1.")
        .prints(URL);
    world
        .bare("git fetch -q ~/*.bundle nightly; git log -1 FETCH_HEAD")
        .ok()
        .prints("fixed");
    job(&forge, &[("JOB_COMPLETION_INDEX", "1")])
        .exits(125)
        .prints("shorter");

    job(&forge, &[("HAND_BACK", "push")])
        .fails()
        .prints(r#""kind":"bundle""#);
    assert_eq!((forge.pushes(), webhook.requests().len()), (0, 1));
    says_yes.store(true, Ordering::SeqCst);
    for count in ["1", "2"] {
        job(&forge, &[("HAND_BACK", "push")]).ok();
        forge.git("rev-list --count main..nightly").prints(count);
    }

    world
        .bare("git init -q ../other; cd ../other; touch plant; git add plant; git commit -qm one")
        .ok();
    job(
        &forge,
        &[("REPOSITORY", world.path("../other").to_str().unwrap())],
    )
    .exits(123);
    world
        .bare(
            "cd ../other; git fetch -q ~/*other.held.bundle nightly; git show FETCH_HEAD:CLAUDE.md",
        )
        .ok()
        .prints("x");
}
