//! What the owner is told, and mistakes that must stop a run.

use crate::support::{Run, Server, World, for_each_user};

#[test]
fn a_mistake_gives_one_error_and_starts_nothing() {
    let world = World::new();
    let refused = |flags: &[&str], cause: &str| {
        assert_eq!(
            world
                .caged(flags, "echo started")
                .exits(125)
                .says(cause)
                .stdout,
            ""
        )
    };
    refused(&["--no-such-flag"], "--no-such-flag");
    refused(&["-p", "nobody"], "nobody");
    refused(&["--agent", "nobody"], "there is no agent");
    refused(&["--without", "mounts"], "landlock");
    refused(&["--policy", "missing.toml"], "missing.toml");
    refused(&["--allow-host", "bad host"], "bad host");
    refused(
        &["--report", "missing/report.json"],
        "cannot write the report",
    );
    refused(
        &["--allow-write", world.home.to_str().unwrap()],
        world.home.to_str().unwrap(),
    );
    world.configure("alow_host = []\n");
    refused(&[], "alow_host");
}

#[test]
fn the_folder_in_which_the_cage_is_put_together_cannot_be_shown() {
    for_each_user(|world| {
        world.write(".env", "KEY=fake-value-1234\n");
        world
            .bare("ln -s /dev ../devices; cat .env")
            .prints("fake-value");
        for flag in [
            "--allow-read=/dev",
            "--allow-read=/dev/pts",
            "--allow-read=../devices",
        ] {
            let run = world.caged(&["--staged", flag], "echo started; cat /dev/pts/*/.env");
            assert_eq!(run.exits(125).says("--allow-device").stdout, "");
        }
    });
}

#[test]
fn a_launch_that_fails_late_leaves_no_folder_that_its_owner_cannot_remove() {
    let world = World::new();
    for _ in 0..10 {
        let flags = ["--staged", "--allow-socket", "/no-such-socket"];
        world.caged(&flags, "true").exits(125).says("no-such");
    }
    world.bare("rm -r ~/.local/state").ok();

    // This one is found when the cage already has its whole description.
    world.configure("[approvals]\nwebhook = 'http://127.0.0.1:8080/'\n");
    for _ in 0..10 {
        let launch = world.caged(&["--staged"], "true");
        launch.exits(125).says("webhook_secret_file");
    }
    world.bare("rm -r ~/.local/state").ok();
}

#[test]
fn the_summary_gives_the_flag_that_would_allow_a_host() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    let (pin, fetch) = (
        ["--resolve", "docs.test=127.0.0.1"],
        "curl -sf http://docs.test/; true",
    );
    let flags = [
        &pin[..],
        &["--report", "../report.json", "--fail-on-denial"],
    ]
    .concat();
    world
        .caged(&flags, fetch)
        .exits(123)
        .says("--allow-host docs.test");
    let report: serde_json::Value = serde_json::from_str(&world.read("../report.json")).unwrap();
    assert_eq!(
        (
            &report["status"],
            &report["denials"][0]["count"],
            server.connections()
        ),
        (&123.into(), &1.into(), 0)
    );
    let allowed = world
        .caged(
            &[&pin[..], &["--allow-host", "docs.test", "--fail-on-denial"]].concat(),
            fetch,
        )
        .ok()
        .prints("hello");
    assert_eq!(allowed.stderr.lines().count(), 1, "{}", allowed.stderr);
}

#[test]
fn a_dry_run_describes_the_cage_and_touches_nothing() {
    let world = World::new();
    world.write(".env", "TOKEN=fake-secret-value");
    let told = world
        .caged(
            &["--dry-run", "--agent", "claude", "--without", "seccomp"],
            "touch ran",
        )
        .ok();
    told.says("read-only /usr")
        .says("seccomp (OFF)")
        .says("api.anthropic.com")
        .says("1 secret hidden");
    assert!(!world.exists("ran") && !world.exists("../.local"));
}

#[test]
fn doctor_passes_here() {
    for_each_user(|world| {
        let report = world.blindado(&["doctor"]).run().ok().stdout;
        assert_eq!(
            report.lines().filter(|line| line.starts_with("ok")).count(),
            5,
            "{report}"
        );
    });
}

#[test]
fn a_machine_that_cannot_make_a_cage_runs_nothing_and_is_told_why() {
    let world = World::new();
    let restricted = |setup: &str, command: &str| {
        let script = format!("{setup}; exec setpriv --ambient-caps=-all blindado {command}");
        world
            .command("unshare")
            .args(["-Ucm", "--keep-caps", "sh", "-ec", &script])
            .run()
    };
    for (setup, fix) in [
        (
            "echo 0 > /proc/sys/user/max_user_namespaces",
            "sysctl -w user.max_user_namespaces",
        ),
        (
            "mount --bind /dev/null /proc/version",
            "systempaths=unconfined",
        ),
    ] {
        assert_eq!(
            restricted(setup, "run -- echo started")
                .exits(125)
                .says(fix)
                .stdout,
            ""
        );
        restricted(setup, "doctor").exits(1).prints(fix);
    }
    world
        .caged(&[], "/run/blindado/bin/blindado doctor")
        .exits(1)
        .prints("cages do not nest");
}

#[test]
fn the_state_and_the_configuration_are_never_in_view() {
    for_each_user(|world| {
        world.configure("# the owner's policy\n");
        world.write("../.config/other/file", "shown");
        let (config, local) = (world.path("../.config"), world.path("../.local"));
        let look =
            "cat ~/.config/other/file ~/.config/blindado/*; ls ~/.local/state/blindado; true";
        world.caged(&[], "true").ok();
        world.bare(look).prints("policy").prints("projects");
        let seen = world
            .caged(
                &[
                    "--allow-read",
                    config.to_str().unwrap(),
                    "--allow-read",
                    local.to_str().unwrap(),
                ],
                look,
            )
            .ok();
        assert_eq!(seen.stdout, "shown");
    });
}
