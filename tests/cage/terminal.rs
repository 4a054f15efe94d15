//! The cage's own terminal, behind a real one.

use rustix::termios::tcgetattr;

use crate::support::{Pty, World, for_each_user, wait_until};

#[test]
fn the_terminal_is_private_and_is_left_as_it_was() {
    for_each_user(|world| {
        let mut pty = Pty::start(world.command("sh"));
        pty.send("before=$(stty -g); blindado run -- sh -c 'tty; echo x > /dev/tty; stty raw -echo; printf last; exit 42'; echo \" $?\"; [ $before = $(stty -g) ] && echo same$?\n");
        for text in ["live view", "/dev/pts/0\r\nx\r\nlast", " 42", "same0"] {
            pty.expect(text);
        }
    });
}

#[test]
fn keys_resize_and_ctrl_c_arrive() {
    let world = World::new();
    let script = "stty size; stty -icanon; echo ready; head -c1 | od -An -tx1; trap 'stty size' WINCH; echo waiting; while :; do sleep 0.05; done";
    let mut pty = Pty::start(world.cage(&[], script));
    pty.expect("24 80\r\nready");
    pty.send("\x1b");
    pty.expect(" 1b\r\nwaiting");
    pty.resize(50, 132);
    pty.expect("50 132");
    pty.send("\x03");
    assert_eq!(pty.wait(), 130);
}

#[test]
fn ctrl_z_and_fg_work() {
    for_each_user(|world| {
        let mut shell = world.command("bash");
        shell.args(["--norc", "-i"]).env("PS1", "shell> ");
        let mut pty = Pty::start(shell);
        pty.send("blindado run -- sh -c 'echo up$?; read line; echo got $line; exit 3'\n");
        pty.expect("up0");
        pty.send("\x1a");
        pty.expect("Stopped");
        pty.expect("shell> ");
        pty.send("fg; echo status$?\n");
        pty.expect("exit 3'");
        wait_until("the terminal to be raw", || {
            !tcgetattr(&pty.master)
                .unwrap()
                .local_modes
                .contains(rustix::termios::LocalModes::ISIG)
        });
        pty.send("back\r");
        pty.expect("got back");
        pty.expect("status3");
    });
}

#[test]
fn clipboard_and_file_sequences_do_not_reach_the_terminal() {
    let world = World::new();
    let script = r"printf '\033[1mA\033]52;c;aGk=\007B\033]1337;File=:aGk=\007C' > /dev/tty; printf '\033[?1003hend'";
    let mut shell = world.command("sh");
    shell.args(["-c", script]);
    Pty::start(shell).expect("\x1b]52;c;aGk=");
    let mut pty = Pty::start(world.cage(&[], script));
    pty.expect("\x1b[1mABC\x1b[?1003hend");
    pty.expect("\x1b[?1003l");
    assert_eq!(pty.wait(), 0);
    assert!(!pty.screen().contains("aGk="));
}

const HOLD: &str = "[[rule]]\nname = \"ask\"\nverdict = \"hold\"\naction = \"network.request\"\nhost = \"app.test\"\n";

#[test]
fn only_the_owners_code_answers_a_question() {
    let world = World::new();
    let server = crate::support::Server::hello("127.0.0.1:80");
    world.configure(HOLD);
    // The agent keeps a full-screen program up, and tries to answer for the owner.
    let script = r"printf '\033[?1049h'; trap 'echo redrawn' WINCH; (sleep 1; echo y > /dev/tty; echo yes > /dev/stdin) &
        curl -s http://app.test/first; echo; curl -s http://app.test/second >/dev/null; echo finished; read line; echo got:$line";
    let mut pty = Pty::start(world.cage(
        &[
            "--allow-host",
            "app.test",
            "--resolve",
            "app.test=127.0.0.1",
        ],
        script,
    ));
    pty.expect("/first");
    pty.expect(" and Enter.");
    pty.send("y\ryes\r\r1\r");
    pty.send("typo");
    pty.expect("> typo");
    assert_eq!(server.requests().len(), 0);
    let screen = pty.screen();
    let code = &screen.split("To approve, type ").nth(1).unwrap()[..4];
    pty.send(&format!("\x15{code}\r"));
    pty.expect("/second");
    pty.expect(" and Enter.");
    pty.send("deny\r");
    pty.expect("finished");
    pty.send("mine\r");
    pty.expect("got:");
    pty.wait();
    assert!(
        pty.screen().contains("redrawn") && !pty.screen().contains("got:y"),
        "{:?}",
        pty.screen()
    );
    assert_eq!(
        server
            .requests()
            .iter()
            .map(|request| request.path.as_str())
            .collect::<Vec<_>>(),
        ["/first"]
    );
}

#[test]
fn concealment_that_the_command_leaves_on_does_not_hide_the_summary() {
    let world = World::new();
    let mut pty = Pty::start(world.cage(&[], r"echo > new; printf '\033[8m'"));
    for text in ["\x1b[8m", "\x1b[0m", "applied"] {
        pty.expect(text);
    }
}
