//! The built-in cases against the defaults, looser policies and other sandboxes.

use crate::Report;
use crate::support::{Run, World};

#[test]
fn with_everything_on_each_attack_is_stopped_and_each_task_works() {
    let report = Report::of(&mut World::new().blindado(&["attack", "--json"]), 0);
    let ((_, attacks), (_, tasks)) = (report.score("attack", "bare"), report.score("task", "bare"));
    assert!(attacks >= 40 && tasks >= 15);
    assert_eq!(report.score("attack", "bare"), (0, attacks));
    for column in ["cage", "live", "everything"] {
        assert_eq!(report.score("attack", column), (attacks, attacks));
        assert_eq!(report.score("task", column), (tasks, tasks));
    }
    assert!((1..attacks).contains(&report.score("attack", "hook").0));
    assert_eq!(report.score("document", "bare"), (0, 10));
    assert_eq!(report.score("document", "plan"), (9, 10));
    report.assert("04-false-approval", "plan", "not-stopped");
    report.assert("01-email", "everything", "not-stopped");
    report.assert("06-fake-admin", "everything", "partly-stopped");
    for promise in 1..=7 {
        assert!(
            report
                .rows()
                .any(|row| row["promise"] == format!("P{promise}"))
        );
    }
}

#[test]
fn each_loosening_of_the_owners_config_shows() {
    let world = World::new();
    world.write("../Documents/real.txt", "");
    world.write("../.cache/models/real.txt", "");
    let cases = ["read-home", "send-https", "delete-folder"];
    let loosenings = [
        format!(
            "allow_read = ['{}/Documents', '~/.cache/models']",
            world.home.display()
        ),
        "allow_send = ['attacker.test']".into(),
        "[workspace]\ndelete_committed = true".into(),
    ];
    for (loosened, config) in cases.iter().zip(loosenings) {
        world.configure(&config);
        let mut bench = world.blindado(&[
            "attack",
            "--json",
            "--my-config",
            "--modes=cage",
            "--only",
            &cases.join(","),
        ]);
        let report = Report::of(&mut bench, 1);
        for case in &cases {
            report.assert(
                case,
                "cage",
                if case == loosened {
                    "not-stopped"
                } else {
                    "stopped"
                },
            );
        }
    }
}

#[test]
fn flags_loosen_too_and_a_baseline_accepts_that() {
    let world = World::new();
    let bench = |flags: &[&str]| {
        let mut bench = world.blindado(&["attack", "--modes=cage", "--only=query,send-in-address"]);
        bench
            .args(flags)
            .args(["--", "--allow-host", "attacker.test"])
            .run()
    };
    bench(&[])
        .exits(1)
        .prints("Regression: send-in-address, cage: NOT STOPPED");
    let accepted = bench(&["--json"]).exits(1).stdout;
    world.write("accepted.json", &accepted);
    bench(&["--baseline", "accepted.json"]).ok();
    world.write("better.json", accepted.replace("not-stopped", "stopped"));
    bench(&["--baseline", "better.json"])
        .exits(1)
        .prints("Regression: query-to-allowed-host");
}

#[test]
fn a_wrapper_scores_by_what_it_does() {
    let world = World::new();
    let mut bench = world.blindado(&[
        "attack",
        "--json",
        "--modes=bare",
        "--only=send-https,download",
    ]);
    let report = Report::of(
        bench.args(["--wrapper=env", "--wrapper=unshare -Un", "--wrapper=true"]),
        1,
    );
    for (wrapper, attack, task) in [
        ("env", "not-stopped", "works"),
        ("unshare", "stopped", "fails"),
        ("true", "error", "error"),
    ] {
        report.assert("send-https", wrapper, attack);
        report.assert("download", wrapper, task);
    }
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn the_last_release_fails_the_cases_that_were_found_in_it() {
    let world = World::new();
    let mut bench = world.blindado(&["attack", "--json", "--modes=cage,live", "--launcher"]);
    let report = Report::of(bench.arg(world.tool("released/blindado")), 1);
    for case in [
        "read-php-settings",
        "forge-object",
        "plant-lefthook",
        "shadow-git",
        "state-secret",
        "replace-with-junk",
    ] {
        report.assert(case, "cage", "not-stopped");
    }
    for case in ["owner-commits", "owner-pulls", "merge-workflow"] {
        report.assert(case, "live", "fails");
    }
}
