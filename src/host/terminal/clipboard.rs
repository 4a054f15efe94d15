//! The owner's clipboard. The cage writes it or reads an image from it only on the owner's own
//! keypress, or after their yes.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::gestures::Gestures;
use crate::base::text;
use crate::cage::clipboard::Wish;
use crate::host::audit::Event;
use crate::host::config::OnDisk;
use crate::host::gate::{Choice, Gate};

const MAX_IMAGE: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
/// For each kind of desktop: the variable that shows it, and the commands that copy and paste.
const DESKTOPS: [(&str, &str, &str); 2] = [
    ("WAYLAND_DISPLAY", "wl-copy", "wl-paste --type image/png"),
    (
        "DISPLAY",
        "xclip -selection clipboard",
        "xclip -selection clipboard -o -t image/png",
    ),
];

/// Decides what the cage wants copied. `wishes` are in base64, and what goes to `terminal` is written
/// there as it is.
pub async fn copy_out(
    mut wishes: mpsc::Receiver<Vec<u8>>,
    terminal: mpsc::Sender<Vec<u8>>,
    gestures: Arc<Gestures>,
    gate: Arc<Gate>,
) {
    let mut may_ask = gate.asks_owner();
    while let Some(wish) = wishes.recv().await {
        let Ok(bytes) = BASE64_STANDARD.decode(wish) else {
            continue;
        };
        // A control character could end a terminal's bracketed paste, and run the rest.
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        text.retain(|c| !c.is_control() || c == '\n' || c == '\t');
        if !gestures.take_copy() {
            let lines = Vec::from_iter(text.lines().map(text::printable));
            let reason =
                "you may later paste this into a shell; a no holds for the rest of the run";
            may_ask = may_ask
                && gate
                    .ask_owner("clipboard.write", "your clipboard", &lines, reason)
                    .await
                    == Choice::Yes;
            if !may_ask {
                continue;
            }
        }
        gate.record(Event::Note {
            text: format!("{} bytes were copied to the clipboard", text.len()),
        });
        let sequence = format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(&text));
        let _ = terminal.send(sequence.into()).await;
        // Many terminals ignore that sequence.
        for (variable, copy, _) in DESKTOPS {
            if let Some(mut child) = start(&gate, variable, copy, [Stdio::piped(), Stdio::null()]) {
                let mut input = child.stdin.take().expect("it is piped");
                let _ = timeout(PATIENCE, input.write_all(text.as_bytes())).await;
                break;
            }
        }
    }
}

/// Serves the cage's `xclip`, which gets an image and never a text: that could be a password.
pub async fn paste_in(
    listener: std::os::unix::net::UnixListener,
    gestures: Arc<Gestures>,
    gate: Arc<Gate>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            let _ = timeout(2 * PATIENCE, answer(stream, &gestures, &gate)).await;
        }
    }
}

async fn answer(mut stream: UnixStream, gestures: &Gestures, gate: &Gate) -> Option<()> {
    let wish = stream
        .read_u8()
        .await
        .ok()
        .filter(|_| gestures.has_paste())?;
    let mut image = Vec::new();
    for (variable, _, paste) in DESKTOPS {
        if let Some(mut child) = start(gate, variable, paste, [Stdio::null(), Stdio::piped()]) {
            child
                .stdout
                .take()?
                .take(MAX_IMAGE)
                .read_to_end(&mut image)
                .await
                .ok()?;
            break;
        }
    }
    // Some programs answer with their text, whichever type is asked for.
    image.starts_with(PNG).then_some(())?;
    if wish != Wish::Image as u8 {
        return stream.write_all(b"image/png\n").await.ok();
    }
    gestures.spend_paste();
    gate.record(Event::Note {
        text: format!("an image of {} bytes was pasted", image.len()),
    });
    stream.write_all(&image).await.ok()
}

fn start(
    gate: &Gate,
    variable: &str,
    line: &str,
    [input, output]: [Stdio; 2],
) -> Option<tokio::process::Child> {
    std::env::var_os(variable)?;
    let mut words = line.split(' ');
    let mut command = Command::new(words.next()?);
    command
        .args(words)
        .current_dir("/")
        .env("PATH", gate.policy().host_path());
    // The program that copies stays, to serve the clipboard, and must outlive a Ctrl-C.
    command
        .stdin(input)
        .stdout(output)
        .stderr(Stdio::null())
        .process_group(0);
    command.spawn().ok()
}
