//! The scripts of the CI jobs, the sum of reports, and what containers need.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::source;
use crate::support::{Run, World};

#[test]
fn the_github_action_runs_on_a_branch_and_writes_the_summary_as_text() {
    let world = World::new();
    world.write("notes", "one\n");
    world.commit();
    let action = std::fs::read_to_string(source("packaging/github/action.yml")).unwrap();
    let mut step = world.command("bash");
    step.args([
        "-eo",
        "pipefail",
        "-c",
        action.rsplit_once("run: |\n").unwrap().1,
    ]);
    let agent = r#"sh -c 'echo ::add-mask::x; echo two >> notes; mkdir "[a](b)|<i>"; echo x > "[a](b)|<i>/CLAUDE.md"; curl -s a.test; exit 7'"#;
    step.envs([
        ("AGENT_COMMAND", agent),
        ("BRANCH", "nightly"),
        ("FLAGS", "--timeout 30m"),
    ]);
    step.envs([
        ("RUNNER_TEMP", world.home.clone()),
        ("GITHUB_OUTPUT", world.path("../output")),
        ("GITHUB_STEP_SUMMARY", world.path("../page")),
    ]);
    let printed = step.run().exits(7).stdout;
    assert!(
        printed.starts_with("::stop-commands::") && printed.lines().last().unwrap().len() == 36
    );
    let page = world.read("../page");
    assert!(
        page.contains("Failed: 1")
            && page.contains("a.test")
            && !page.contains("<i>")
            && !page.contains("[a]"),
        "{page}"
    );
    assert_eq!(world.read("notes"), "one\n");
    step.env("AGENT_COMMAND", "true && touch outside")
        .run()
        .exits(2);
    step.envs([
        ("AGENT_COMMAND", "true\ntouch outside\n"),
        ("FLAGS", "-q\n"),
    ])
    .run()
    .ok();
    assert!(!world.exists("outside"));
}

#[test]
fn the_gitlab_job_leaves_a_bundle_and_another_for_what_is_held() {
    let world = World::new();
    world.commit();
    let job = std::fs::read_to_string(source("packaging/gitlab/blindado.gitlab-ci.yml")).unwrap();
    let steps = job
        .split_once("script:")
        .unwrap()
        .1
        .split_once("artifacts:")
        .unwrap()
        .0;
    let script = steps
        .replace("\n    - >-", "")
        .replace("\n      --", " --")
        .replace("\n    - ", "\n")
        .replace("claude -p", "sh -c");
    for (task, bundle) in [
        ("echo a > notes", "blindado"),
        ("echo a > CLAUDE.md", "blindado.held"),
    ] {
        let mut shell = world.command("bash");
        shell.args(["-ec", &script.replace("~/project", &format!("~/{bundle}"))]);
        shell
            .env("CI_PROJECT_DIR", world.path("."))
            .envs([("BRANCH", "nightly"), ("TASK", task)]);
        shell.run().ok().prints("Runs: 1.");
        world
            .bare(&format!(
                "git fetch -q {bundle}.bundle nightly; git show FETCH_HEAD"
            ))
            .ok()
            .prints(task.rsplit(' ').next().unwrap());
    }
}

#[test]
fn a_killed_job_and_a_broken_line_are_failures_that_hide_no_other_run() {
    let lines = r#"{"kind": "start", "job": "killed"}
{"kind": "start", "job": "good"}
{"kind": "output", "job": "killed", "te
{"kind": "report", "job": "good", "report": {"version": 1, "status": 0}}"#;
    let sum = World::new()
        .blindado(&["report", "-"])
        .feed(lines.as_bytes());
    sum.exits(1)
        .prints("Runs: 3. Failed: 2.")
        .prints("was killed")
        .prints("not JSON");
}

#[test]
fn reports_are_summed_however_they_were_saved() {
    let world = World::new();
    world
        .caged(&["--report", "../one.json"], "curl -s a.test; echo a > new")
        .ok();
    world
        .caged(
            &["--report", "../two.json", "--allow-read", "/no/such"],
            "true",
        )
        .exits(125);
    let one = world.read("../one.json");
    world.write(
        "../three.json",
        format!("\u{feff}{}", one.replace('\n', "\r\n")),
    );
    let sum = world
        .bare("cd; blindado report --json one.json two.json - < three.json")
        .exits(1)
        .stdout;
    let sum: Value = serde_json::from_str(&sum).unwrap();
    assert_eq!(
        (&sum["failed"], &sum["runs"][2]["applied"]),
        (&1.into(), &1.into())
    );
    assert!(
        sum["refusals"]
            .as_object()
            .unwrap()
            .values()
            .all(|refusal| refusal["runs"] == 2)
    );
    world
        .bare("cd; blindado report one.json")
        .ok()
        .prints("Runs: 1. Failed: 0.");
    for (text, cause) in [
        ("", "no report"),
        ("{", "not JSON"),
        ("{}", "not a report"),
        (r#"{"version": 2, "status": 0}"#, "version 2"),
    ] {
        world.write("bad.json", text);
        world
            .blindado(&["report", "bad.json"])
            .run()
            .exits(2)
            .says(cause)
            .says("bad.json");
    }
}

#[test]
fn as_root_staged_and_branch_runs_work_with_their_state_on_an_overlay() {
    let world = World::new();
    world.write("notes", "one\n");
    world.commit();
    world.mkdir("../.local");
    crate::make_private(&world, &[world.path("../.local").to_str().unwrap()]);
    world.admin(&format!("chown {} {}/.local; mount -t tmpfs -o size=64M tmpfs /dev/shm; mount -t tmpfs -o ro tmpfs /tmp", world.uid, world.home.display()));
    world.blindado(&["doctor"]).run().ok();
    world
        .caged(&["--negar"], "echo two > new; rm notes")
        .ok()
        .says("held");
    world.blindado(&["apply", "--held"]).run().ok();
    assert!(world.exists("new") && !world.exists("notes"));
    world.blindado(&["undo"]).run().ok();
    world.caged(&["--branch", "fix"], "echo three > notes").ok();
    world
        .bare("git show fix:notes; cat notes")
        .ok()
        .prints("three\none");
    world
        .bare("find /dev/shm /var/tmp -maxdepth 1 -name 'blindado-view-*' -user $(id -u) | grep .")
        .fails();
    world.admin(&format!("umount {}/.local", world.home.display()));
}

#[test]
fn the_seccomp_profile_allows_what_a_cage_does_and_what_builds_one() {
    let profile: Value = serde_json::from_str(
        &std::fs::read_to_string(source("packaging/containers/seccomp.json")).unwrap(),
    )
    .unwrap();
    let allowed = BTreeSet::from_iter(
        profile["syscalls"][0]["names"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| name.as_str().unwrap()),
    );
    let calls = std::fs::read_to_string(source("src/cage/seccomp/calls.rs")).unwrap();
    let listed = |lists: [&str; 2]| {
        let bodies = lists
            .into_iter()
            .flat_map(|list| calls.split(list).skip(1))
            .map(|rest| rest.split_once('=').unwrap().1.split("];").next().unwrap());
        BTreeSet::from_iter(bodies.flat_map(|body| {
            body.split([' ', ',', '['])
                .filter_map(|word| word.strip_prefix("SYS_"))
        }))
    };
    let left_out = Vec::from_iter(
        listed(["const ALLOWED", "const BUILDING"])
            .difference(&allowed)
            .copied(),
    )
    .join(" ");
    assert_eq!(
        left_out,
        "get_mempolicy kcmp mbind migrate_pages move_pages personality process_madvise set_mempolicy set_mempolicy_home_node socket sysfs ustat vmsplice"
    );
    let builders =
        Vec::from_iter(listed(["const REFUSED"; 2]).intersection(&allowed).copied()).join(" ");
    assert_eq!(
        builders,
        "chroot mount pivot_root sethostname setns umount2"
    );
}
