//! The interactive client in a real terminal: its commands, its status line and the clipboard.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::rig::{Rig, enter};
use crate::support::{Pty, Run, bash, wait_until};

const IMAGE: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const DISPLAY: [(&str, &str); 1] = [("DISPLAY", ":9")];

/// Stands in for the desktop's xclip, with an image and a password on the clipboard.
fn give_clipboard(rig: &Rig) {
    rig.world
        .write("../image.png", BASE64_STANDARD.decode(IMAGE).unwrap());
    rig.script("../bin/xclip", r#"case "$*" in *image/png) cat ~/image.png;; *-o*) echo PASSWORD;; *) cat > ~/copied;; esac"#);
}

#[test]
fn its_commands_and_the_owners_status_line_work() {
    let rig = Rig::playing(vec![json!({"type": "text", "text": "REPLY"})]);
    give_clipboard(&rig);
    rig.script("../.claude/status.sh", "echo MY-STATUS");
    rig.settings(json!({"statusLine": {"type": "command", "command": "~/.claude/status.sh"}}));
    let mut terminal = rig.interactive(&DISPLAY);
    wait_until("a reply", || {
        ["REPLY", "MY-STATUS"]
            .iter()
            .all(|text| terminal.screen().contains(text))
    });

    enter(&mut terminal, "/copy");
    terminal.expect(&format!(
        "\x1b]52;c;{}\x07",
        BASE64_STANDARD.encode("REPLY")
    ));
    wait_until("the clipboard", || {
        rig.world.bare("cat ~/copied").stdout == "REPLY"
    });
    terminal.send("\x16");
    terminal.expect("Image");
    enter(&mut terminal, " look");
    wait_until("the image", || rig.last_turn().contains("image/png"));
    terminal.expect("done");

    enter(&mut terminal, "/usage");
    terminal.expect("37%");
    terminal.send("\x1b");
    terminal.expect("dismissed");
    enter(&mut terminal, "/fast on");
    terminal.expect("ON");
    enter(&mut terminal, "/model sonnet");
    terminal.expect("Switch");
    enter(&mut terminal, "");
    terminal.expect("saved");
    enter(&mut terminal, "/exit");
    assert_eq!(terminal.wait(), 0);
    assert!(
        !terminal.screen().contains("refused"),
        "{}",
        terminal.screen()
    );

    rig.caged("").run().ok();
    assert!(
        rig.turns().pop().unwrap()["model"]
            .to_string()
            .contains("sonnet")
    );
}

#[test]
fn dont_ask_again_is_saved_after_a_yes() {
    let rig = Rig::playing(vec![bash("python3 --version && python3 search.py")]);
    let mut terminal = rig.interactive(&[]);
    terminal.expect("again");
    std::thread::sleep(std::time::Duration::from_secs(1));
    terminal.send("2");
    terminal.approve();
    wait_until("the permission", || {
        rig.world
            .bare("grep python3 .claude/settings.local.json")
            .status
            == 0
    });
}

#[test]
fn without_the_owners_key_the_clipboard_takes_a_yes_and_gives_nothing() {
    let rig = Rig::playing(Vec::new());
    give_clipboard(&rig);
    let paste = "xclip -selection clipboard -o -t image/png | wc -c";
    assert_eq!(rig.command("sh").args(["-c", paste]).run().stdout, "70\n");
    let copy = |text: &str| {
        format!(
            "printf '\\033]52;c;{}\\a'; read x",
            BASE64_STANDARD.encode(text)
        )
    };
    let script = format!(
        "echo got $({paste}); stty -iexten; echo READY; read x; echo got $(xclip -o | wc -c) $({paste}) $({paste}); {}; {}; {}",
        copy("ls\x1b[201~"),
        copy("second"),
        copy("third")
    );
    let mut command = rig.launch("--agent claude", &["sh", "-c", &script]);
    command.envs(DISPLAY);
    let mut terminal = Pty::start(command);
    terminal.expect("got 0");
    terminal.expect("READY");
    terminal.send("\x16\r");
    terminal.expect("got 0 70 0");
    terminal.approve();
    wait_until("the clipboard", || {
        rig.world.bare("cat ~/copied").stdout == "ls[201~"
    });
    terminal.send("\r");
    terminal.code();
    terminal.send("deny\r");
    terminal.expect("\x1b[?1049l");
    terminal.send("\r\r");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(terminal.screen().matches("\x1b]52;").count(), 1);
    assert_eq!(terminal.screen().matches("To approve").count(), 2);
    assert_eq!(rig.world.read("../copied"), "ls[201~");
}
