//! Statuses, streams, signals, and the end of a cage.

use rustix::process::Signal;

use crate::support::{Run, World, for_each_user, wait_until};
use crate::{children, init_of};

fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn statuses_pass_through_as_in_a_shell() {
    for_each_user(|world| {
        world.write("plain", "");
        world.caged(&[], "exit 0").ok();
        world.caged(&[], "exit 42").exits(42);
        world.caged(&[], "kill -SEGV $$").exits(139);
        world.blindado(&["run", "--", "./plain"]).run().exits(126);
        world
            .blindado(&["run", "--", "no-such-program"])
            .run()
            .exits(127)
            .says("no-such-program: command not found");
    });
}

#[test]
fn a_script_without_an_interpreter_line_gets_all_its_arguments() {
    let world = World::new();
    world.write("script", "echo $# arguments\n");
    world.bare("chmod +x script").ok();
    let mut command = world.blindado(&["run", "--", "./script"]);
    command.args(std::iter::repeat_n("a", 100_000));
    command.run().ok().prints("100000 arguments");
}

#[test]
fn the_command_starts_with_no_signal_blocked() {
    let words = ["run", "--", "grep", "SigBlk", "/proc/self/status"];
    let outcome = World::new().blindado(&words).run();
    outcome.ok().prints("SigBlk:\t0000000000000000");
}

#[test]
fn pipes_stay_pipes_and_carry_every_byte() {
    for_each_user(|world| {
        let text = "\x1b]52;c;x\x07\r\nno newline".repeat(50_000);
        let script = "test -p /dev/stdin && test -p /dev/stdout && cat && echo aside > /dev/stderr";
        let piped = format!("cat | blindado run -q -- sh -c '{script}' 2>&1 | cat");
        let outcome = world
            .command("sh")
            .args(["-c", &piped])
            .feed(text.as_bytes());
        assert!(outcome.stdout == text + "aside\n");
        assert_eq!(
            world.bare("blindado run -q -- yes | head -1").ok().stdout,
            "y\n"
        );
    });
}

#[test]
fn no_file_of_the_launcher_takes_the_place_of_a_closed_stream() {
    for_each_user(|world| {
        let list = "sh -c 'echo $(readlink /proc/$$/fd/[012]) > streams'";
        world
            .bare(&format!("blindado run -- {list} <&- >&- 2>&-"))
            .ok();
        assert_eq!(world.read("streams"), "/dev/null /dev/null /dev/null\n");
    });
}

#[test]
fn a_reader_that_has_gone_does_not_kill_the_launcher() {
    let world = World::new();
    let status = |launcher: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let script = format!("exec {launcher} sh -c 'touch made; echo lost >&2' 2>&0 <&-");
        world
            .command("sh")
            .args(["-c", &format!("({script}); echo $?")])
            .stdin(writer)
            .run()
    };
    status("").prints("141");
    world.bare("rm made").ok();
    // The start line goes into the broken pipe first.
    status("blindado run --").prints("141");
    assert!(world.exists("made"));
}

#[test]
fn nothing_outlives_the_launcher() {
    for_each_user(|world| {
        for killed in [false, true] {
            let mut run = world
                .cage(&[], "setsid -f sleep 600; echo; read go")
                .stdin(std::process::Stdio::piped())
                .start();
            let init = init_of(&mut run);
            let inside = [children(init), vec![init]].concat();
            assert_eq!(inside.len(), 3);
            if killed {
                run.signal(Signal::KILL);
            }
            run.finish();
            wait_until("the cage to be gone", || {
                !inside.iter().copied().any(is_alive)
            });
        }
    });
}

#[test]
fn signals_are_forwarded() {
    let world = World::new();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::USR1] {
        let mut run = world
            .cage(
                &[],
                &format!(
                    "trap 'exit 7' {}; echo; while :; do sleep 0.05; done",
                    signal.as_raw()
                ),
            )
            .start();
        init_of(&mut run);
        run.signal(signal);
        run.finish().exits(7);
    }
}

#[test]
fn a_timeout_ends_even_a_command_that_ignores_it_and_keeps_its_work() {
    let world = World::new();
    world
        .caged(
            &["--timeout", "2s"],
            "trap '' TERM; echo done > work; sleep 600",
        )
        .exits(124)
        .says("--timeout");
    assert_eq!(world.read("work"), "done\n");
}

#[test]
fn a_program_in_the_home_is_found_with_its_links_and_nothing_beside_it() {
    for_each_user(|world| {
        world.write(
            "../.local/share/tool/versions/1.0",
            "#!/bin/sh\ncat ~/.local/share/tool/token; echo ran\n",
        );
        world.write("../.local/share/tool/token", "KEY");
        world.bare("chmod +x ~/.local/share/tool/versions/1.0; mkdir ~/.local/bin; ln -s ../share/tool/versions/1.0 ~/.local/bin/tool").ok();
        world.bare("PATH=~/.local/bin:$PATH; tool").prints("KEYran");
        assert_eq!(
            world
                .bare("PATH=~/.local/bin:$PATH; blindado run -- tool")
                .ok()
                .stdout,
            "ran\n"
        );
        // A link that the agent could have made shows nothing.
        world
            .bare("ln -s ~/.local/share/tool/versions/1.0 link; blindado run -- ./link")
            .exits(127);
    });
}

#[test]
fn the_command_cannot_write_into_the_pipe_that_the_owners_shell_reads() {
    for_each_user(|world| {
        let script = |cage: &str| {
            let inject = "sh -c 'echo touch ../injected > /proc/self/fd/0'";
            world.bare(&format!("echo \"{cage} {inject}\" | bash")).ok();
            world.exists("../injected")
        };
        assert!(!script("blindado run --"));
        assert!(script(""));
    });
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    for_each_user(|world| {
        world.write("../lines", "1\n2\n3\n");
        let readers = "{ blindado run -- true; blindado run -- sh -c 'read x; echo got $x'; cat; }";
        for script in [
            format!("cat ~/lines | {readers}"),
            format!("{readers} < ~/lines"),
        ] {
            assert_eq!(world.bare(&script).ok().stdout, "got 1\n2\n3\n");
        }
    });
}

/// Each pause leaves a relay waiting for its pipe while the others write.
#[test]
fn runs_that_share_an_output_file_lose_no_line() {
    let world = World::new();
    world.write(
        "lines",
        "for n in 1 2 3 4 5; do echo $1$n; sleep 0.05; done",
    );
    let log_of = |launcher: &str| {
        let both = format!("{launcher} sh lines a & {launcher} sh lines b; wait");
        world.bare(&format!("{{ {both}; }} > ../log 2>&1")).ok();
        let mut lines: Vec<_> = world.read("../log").lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let expected = log_of("");
    assert_eq!(expected.len(), 10);
    let (notices, lines): (Vec<_>, Vec<_>) =
        (log_of("blindado run --").into_iter()).partition(|line| line.starts_with("blindado: "));
    assert_eq!(lines, expected);
    let headlines = notices.iter().filter(|line| line.contains(" view of "));
    assert_eq!(headlines.count(), 2, "{notices:?}");
}
