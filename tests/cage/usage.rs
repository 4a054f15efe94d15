//! What a new user meets: help, `init`, `check`, and the way from a refusal to its fix.

use crate::support::{Pty, Server, World};

#[test]
fn every_help_has_examples_and_colour_only_on_a_terminal() {
    let world = World::new();
    let mut left = vec![String::new()];
    let (mut seen, mut lacking) = (0, Vec::new());
    while let Some(command) = left.pop() {
        let help = world
            .bare(&format!("blindado {command} --help"))
            .ok()
            .stdout;
        assert!(!help.contains('\x1b'));
        let examples = help.split_once("Examples:\n").unwrap_or_default().1;
        if !examples.contains(&format!("blindado{command}")) {
            lacking.push(command.clone());
        }
        let listed = help.split_once("Commands:\n").unwrap_or_default().1.lines();
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        left.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .map(|name| format!("{command} {name}")),
        );
        seen += 1;
    }
    assert!(seen > 20 && lacking.is_empty(), "no examples: {lacking:?}");

    let on_terminal = |no_color: &str| {
        let mut help = world.blindado(&["--help"]);
        help.env("NO_COLOR", no_color);
        let mut pty = Pty::start(help);
        pty.expect("--version");
        pty.screen()
    };
    assert!(on_terminal("").contains('\x1b') && !on_terminal("1").contains('\x1b'));
}

#[test]
fn warnings_are_coloured_unless_no_color_is_set_or_the_terminal_is_dumb() {
    let world = World::new();
    let warned = "blindado run --without seccomp -- true";
    assert!(!world.bare(warned).says("WARNING").stderr.contains('\x1b'));
    for (variable, is_coloured) in [("", true), ("NO_COLOR=1", false), ("TERM=dumb", false)] {
        let mut shell = world.command("sh");
        shell.args(["-c", &format!("{variable} {warned}")]);
        let mut pty = Pty::start(shell);
        pty.expect("WARNING");
        assert_eq!(pty.screen().contains("\x1b[33m"), is_coloured, "{variable}");
    }
}

#[test]
fn init_writes_a_file_whose_every_example_works() {
    let world = World::new();
    world.mkdir("../datasets");
    world.write("data/customers/list", "KEY");
    world.bare("blindado init").ok();
    assert_eq!(world.caged(&["-q"], "true").ok().stderr, "");

    let is_setting = |line: &&str| line.contains(" = ") || line.starts_with('[');
    let uncomment = |line: &str| {
        format!(
            "{}\n",
            line.strip_prefix("# ").filter(is_setting).unwrap_or(line)
        )
    };
    let edited: String = world.read("blindado.toml").lines().map(uncomment).collect();
    world.write("blindado.toml", &edited);
    world.bare("blindado init").exits(2).says("exists already");
    assert_eq!(world.read("blindado.toml"), edited);
    world
        .bare("blindado check registry.example.com")
        .exits(1)
        .says("blindado trust");
    world
        .bare("blindado trust --yes; blindado check registry.example.com")
        .ok()
        .prints("blindado.toml");
    let seen = world
        .caged(&[], "ls ~; cat data/customers/list")
        .prints("datasets");
    assert!(!seen.stdout.contains("KEY"));
}

#[test]
fn one_yes_to_allow_last_mends_the_next_run() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.configure("# mine\nresolve = ['a.test=127.0.0.1']\n");
    let fetch = "curl -fsS http://a.test/";
    world
        .caged(&[], fetch)
        .fails()
        .says("--allow-host a.test")
        .says("blindado allow --last");
    assert_eq!(server.connections(), 0);
    let mut pty = Pty::start(world.blindado(&["allow", "--last"]));
    pty.expect("a.test in every project from now on?");
    pty.send("y\n");
    assert_eq!(pty.wait(), 0);
    world.caged(&[], fetch).ok().prints("hello");
    world
        .bare("blindado check a.test")
        .ok()
        .prints("config.toml");
}

#[test]
fn check_agrees_with_the_kernel_on_tools_caches_and_the_home() {
    let world = World::new();
    let files = [
        ("bin/tool", "r-"),
        ("bin/.env", "--"),
        ("sdk/lib/part", "r-"),
        ("sdk/notes", "--"),
        (".cache/pip/entry", "rw"),
        (".cache/other/entry", "--"),
        (".local/lib/module", "r-"),
    ];
    world.mkdir("../sdk/bin");
    let with_path = |command: String| world.bare(&format!("PATH=~/bin:~/sdk/bin:$PATH; {command}"));
    let agrees = |action: &str, file: &str, act: &str, expected: bool| {
        let checked = with_path(format!(
            "blindado check --action {action} --resource ~/{file}"
        ));
        let done = with_path(format!(
            "blindado run -- sh -c '{}'",
            act.replace("FILE", file)
        ));
        assert_eq!(
            (checked.status == 0, done.status == 0),
            (expected, expected),
            "{action} {file}: {checked:?}"
        );
    };
    for (file, _) in files {
        world.write(format!("../{file}"), "content\n");
    }
    for (file, access) in files {
        agrees("fs.read", file, "grep content ~/FILE", access.contains('r'));
        agrees(
            "fs.write",
            file,
            "echo | dd conv=nocreat,notrunc of=$HOME/FILE",
            access.contains('w'),
        );
    }
    agrees("fs.write", "scribble", "echo > ~/FILE", true);
    assert!(!world.exists("../scribble"));
}

#[test]
fn a_refused_port_gets_the_flag_that_fits_it() {
    let world = World::new();
    for (endpoint, flag) in [
        ("a.test:8443", "--allow-host a.test:8443"),
        ("a.test:22", "--tunnel a.test:22"),
        ("localhost:5432", "--host-port 5432"),
    ] {
        world
            .bare(&format!("blindado check {endpoint}"))
            .exits(1)
            .prints(flag);
    }
    let both = "curl -s http://a.test:8443; ssh a.test";
    world
        .caged(&["--allow-host", "a.test"], both)
        .fails()
        .says("--tunnel a.test:22");
    let offered = world.bare("blindado allow --last").ok().stdout;
    assert_eq!(offered, "blindado allow --save a.test:8443\n");
}
