//! `-v` and `BLINDADO_LOG`.

use crate::support::{Pty, Run, World, for_each_user};

#[test]
fn verbose_shows_each_step_of_init_with_its_time() {
    for_each_user(|world| {
        let run = world.caged(&["-v"], "echo out").ok();
        assert_eq!(run.stdout, "out\n");
        for step in [
            "namespaces",
            "network",
            "mounts",
            "pivot_root",
            "privileges",
            "landlock",
            "seccomp",
        ] {
            assert!(
                run.stderr.contains(&format!("init: {step} took=")),
                "{}",
                run.stderr
            );
        }
        assert!(!run.says("settled the changes").stderr.contains("mount: "));
        assert_eq!(world.caged(&["-q"], "true").ok().stderr, "");
    });
}

#[test]
fn the_flag_may_come_before_the_subcommand_but_is_the_commands_own_after_its_name() {
    let world = World::new();
    let run = |words: &[&str]| world.blindado(words).run();
    run(&["-v", "run", "true"]).ok().says("init: mounts");
    run(&["-v", "run", "--no-such-flag", "true"]).exits(125);
    let echoed = run(&["run", "-q", "echo", "-v", "--verbose"]).ok();
    assert_eq!((&*echoed.stdout, &*echoed.stderr), ("-v --verbose\n", ""));
}

#[test]
fn the_variable_chooses_modules_and_a_bad_value_only_warns() {
    let world = World::new();
    let with = |value| {
        world
            .cage(&["-q"], "true")
            .env("BLINDADO_LOG", value)
            .run()
            .ok()
    };
    with("debug")
        .says("init: mounts")
        .says("settled the changes");
    let cage_only = with("blindado::cage=trace").says("mount: scratch /tmp");
    assert!(!cage_only.stderr.contains("settled the changes"));
    for bad in ["dbug", "blindado=loud"] {
        with(bad).says("BLINDADO_LOG is ignored");
    }
    assert_eq!(with("").stderr, "");
}

#[test]
fn the_log_holds_no_secret_and_no_control_character() {
    let world = World::new();
    world.write(".env", "KEY=fake-secret-in-a-masked-file\n");
    world.write("allowed.pem", "fake-secret-in-an-allowed-file\n");
    world.write("\x1b[2J/.env", "KEY=1\n");
    let flags = [
        "-vv",
        "--agent",
        "claude",
        "--env",
        "DEPLOY_TOKEN",
        "--allow-secret",
        "allowed.pem",
    ];
    let script = "cat allowed.pem; echo $DEPLOY_TOKEN fake-secret-in-an-argument";
    let run = (world.cage(&flags, script))
        .env("DEPLOY_TOKEN", "fake-secret-in-a-variable")
        .env("ANTHROPIC_API_KEY", "fake-secret-of-the-model")
        .run()
        .ok();
    assert_eq!(run.stdout.matches("fake-secret").count(), 3);
    let log = run.says("variable: DEPLOY_TOKEN").says("[2J/.env").stderr;
    assert!(
        !log.contains("fake-secret") && !log.contains('\x1b'),
        "{log}"
    );
}

#[test]
fn lines_start_at_the_margin_while_the_terminal_is_raw() {
    let world = World::new();
    let mut terminal = Pty::start(world.cage(&["-v"], "true"));
    terminal.expect("started the command\r\n");
    assert_eq!(terminal.wait(), 0);
}
