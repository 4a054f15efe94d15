//! The owner's keys that ask for the clipboard. Only the relay sees them, so the agent cannot fake one.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Ctrl-V, also in the keyboard protocols of kitty and xterm, and a terminal's own paste of no text.
const PASTE_KEYS: [&[u8]; 4] = [
    b"\x16",
    b"\x1b[118;5u",
    b"\x1b[27;5;118~",
    b"\x1b[200~\x1b[201~",
];
const AT_ONCE: Duration = Duration::from_secs(3);
/// `/copy` may first ask which part to copy.
const AFTER_A_MENU: Duration = Duration::from_secs(30);
const MAX_LINE: usize = 32;

#[derive(Default)]
pub struct Gestures(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// The start of what was typed since Enter.
    line: Vec<u8>,
    is_dragging: bool,
    copy_until: Option<Instant>,
    paste_until: Option<Instant>,
}

impl Gestures {
    pub fn observe(&self, keys: &[u8]) {
        let Ok(mut seen) = self.0.lock() else {
            return;
        };
        let now = Instant::now();
        if PASTE_KEYS
            .iter()
            .any(|key| memchr::memmem::find(keys, key).is_some())
        {
            seen.paste_until = Some(now + AT_ONCE);
        }
        let mut pieces = keys.split(|&key| key == 0x1b);
        for &key in pieces.next().unwrap_or_default() {
            seen.take_key(key, now);
        }
        for sequence in pieces {
            match sequence {
                b"[13u" => seen.take_key(b'\r', now),
                // A selection with the mouse: a move with the left button down, and then its release.
                _ if sequence.starts_with(b"[<32;") => seen.is_dragging = true,
                [b'[', b'<', .., b'm'] if std::mem::take(&mut seen.is_dragging) => {
                    seen.copy_until = Some(now + AT_ONCE)
                }
                _ => {}
            }
        }
    }

    /// Whether the owner has just asked to copy. One gesture serves once.
    pub fn take_copy(&self) -> bool {
        (self.0.lock()).is_ok_and(|mut seen| is_ahead(seen.copy_until.take()))
    }

    pub fn has_paste(&self) -> bool {
        self.0.lock().is_ok_and(|seen| is_ahead(seen.paste_until))
    }

    pub fn spend_paste(&self) {
        if let Ok(mut seen) = self.0.lock() {
            seen.paste_until = None;
        }
    }
}

impl Seen {
    fn take_key(&mut self, key: u8, now: Instant) {
        match key {
            b'\r' | b'\n' => {
                // The agent completes a command's name.
                if self.line.starts_with(b"/cop") {
                    self.copy_until = Some(now + AFTER_A_MENU);
                }
                self.line.clear();
            }
            0x03 | 0x15 => self.line.clear(),
            0x08 | 0x7f => drop(self.line.pop()),
            0x20.. if self.line.len() < MAX_LINE => self.line.push(key),
            _ => {}
        }
    }
}

fn is_ahead(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() < deadline)
}
