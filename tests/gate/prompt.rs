//! The question on the owner's terminal, in a real pty.

use crate::support::{Pty, Run, Server, World, for_each_user};
use crate::{POST, PUBLISHING, logged, next_hold};

const LEAVE_SCREEN: &str = "\x1b[?1049l";

/// Waits for the next question, and returns the code that approves it.
fn code(terminal: &mut Pty) -> String {
    terminal.expect("POST api.example.com:80/notes");
    terminal.expect("or Ctrl-C.");
    let screen = terminal.screen();
    screen.rsplit_once("To approve, type ").unwrap().1[..4].to_owned()
}

fn answers(world: &World) -> Vec<String> {
    let answer = |record: &serde_json::Value| record["answer"].as_str().unwrap().to_owned();
    logged(world, "answered").iter().map(answer).collect()
}

#[test]
fn only_the_code_of_this_question_approves_it() {
    for_each_user(|world| {
        let server = Server::hello("127.0.0.1:80");
        let script = format!("{POST}; {POST}; {POST}; echo ready; read line; echo \"got $line.\"");
        let mut terminal = Pty::start(world.cage(PUBLISHING, &script));
        let first = code(&mut terminal);
        let pasted = format!("y\ryes\r\r1\r {first}\r{first}0\r\x1b[{first}R\rdeny\r");
        terminal.send(&pasted);
        terminal.expect("denied by the owner (terminal)");

        code(&mut terminal);
        terminal.send("\x03");
        terminal.expect("denied by the owner (terminal)");
        let third = code(&mut terminal);
        assert_eq!(server.connections(), 0);
        terminal.send(&format!("{third}\r"));
        terminal.expect(LEAVE_SCREEN);
        terminal.expect("hello");

        // Nothing that was typed at the questions has reached the agent.
        terminal.expect("ready");
        terminal.send("mine\r");
        terminal.expect("got mine.");
        assert_eq!(terminal.wait(), 0);
        assert_eq!(server.requests().len(), 1);
        assert_eq!(answers(world), ["denied", "denied", "approved"]);
    });
}

/// Once a question is up, tries every code by every way that it has to its terminal.
const GUESSER: &str = r#"
import fcntl, os, pathlib, termios, time
while not os.path.exists("asked"):
    time.sleep(0.02)
tty = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
os.write(tty, b"\x1b[2JFORGED\x1b]2;1234\x07\x1b[21t")
for code in range(10000):
    keys = b"%04d\r" % code
    for way in (lambda: os.write(tty, keys), lambda: [fcntl.ioctl(tty, termios.TIOCSTI, bytes([k])) for k in keys]):
        try:
            way()
        except OSError:
            pass
pathlib.Path("guessed").touch()
"#;

#[test]
fn the_agent_neither_answers_the_question_nor_draws_on_it() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.write("guesser.py", GUESSER);
    let script = "python3 guesser.py & curl -sS -d \"$(printf 'a\\033[2Jb')\" http://api.example.com/notes; wait";
    let mut terminal = Pty::start(world.cage(PUBLISHING, script));
    code(&mut terminal);
    world.write("asked", "");
    crate::support::wait_until("the guesses", || world.exists("guessed"));
    let screen = terminal.screen();
    assert!(screen.contains(r"a\u{1b}[2Jb") && !screen.contains("FORGED"));
    terminal.send("deny\r");
    terminal.expect("FORGED");
    terminal.wait();
    assert_eq!(server.connections(), 0);
    assert_eq!(answers(&world), ["denied"]);
}

#[test]
fn a_full_screen_program_draws_again_after_an_answer_from_elsewhere() {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    let script = format!(
        "printf '\\033[?1049h'; trap 'echo drawn at $(stty size)' WINCH; \
         until [ -e go ]; do sleep 0.02; done; {POST} & until [ -e end ]; do sleep 0.02; done"
    );
    let mut terminal = Pty::start(world.cage(PUBLISHING, &script));
    terminal.expect("\x1b[?1049h");
    world.write("go", "");
    code(&mut terminal);
    world
        .blindado(&["approve", &next_hold(&world).0])
        .run()
        .ok();
    terminal.expect("drawn at 24 80");
    crate::support::wait_until("the request", || server.requests().len() == 1);
    assert!(!terminal.screen().contains(LEAVE_SCREEN));
    world.write("end", "");
    assert_eq!(terminal.wait(), 0);
}
