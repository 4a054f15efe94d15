//! The modes that the cage switched on in the owner's terminal, so that they can be switched off.

use std::collections::BTreeSet;

const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
/// The modes that would leave a shell hard to use: mouse, focus, paste and size reports, and
/// synchronized output.
const DISRUPTIVE: [u16; 13] = [
    9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048,
];

#[derive(Default)]
pub struct Modes {
    on: BTreeSet<u16>,
    cursor_hidden: bool,
    /// Whether anything but plain text was written.
    pub styled: bool,
    /// Entries on the stack of kitty's keyboard protocol.
    keyboard_depth: u8,
}

/// The numeric parameters of a control sequence.
pub fn numbers(body: &[u8]) -> impl Iterator<Item = u16> {
    body.split(|byte| !byte.is_ascii_digit())
        .filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
}

impl Modes {
    pub fn observe(&mut self, body: &[u8], last: u8) {
        self.styled = true;
        match (body.first(), last) {
            (Some(b'?'), b'h' | b'l') => {
                numbers(body).for_each(|mode| self.switch(mode, last == b'h'))
            }
            (Some(b'>'), b'u') => self.keyboard_depth = self.keyboard_depth.saturating_add(1),
            (Some(b'<'), b'u') => self.keyboard_depth = self.keyboard_depth.saturating_sub(1),
            _ => {}
        }
    }

    fn switch(&mut self, mode: u16, on: bool) {
        if mode == 25 {
            self.cursor_hidden = !on;
        } else if !on {
            self.on.remove(&mode);
        } else if ALTERNATE_SCREENS.contains(&mode) || DISRUPTIVE.contains(&mode) {
            self.on.insert(mode);
        }
    }

    pub fn alternate_screen(&self) -> bool {
        ALTERNATE_SCREENS.iter().any(|mode| self.on.contains(mode))
    }

    /// The sequences that switch off every mode that is still on, so that nothing can hide what blindado says next.
    pub fn reset(&mut self) -> Vec<u8> {
        let Self {
            on,
            cursor_hidden,
            styled,
            keyboard_depth,
        } = std::mem::take(self);
        let mut sequences = "\x1b[<u".repeat(keyboard_depth.into());
        sequences.extend(on.iter().map(|mode| format!("\x1b[?{mode}l")));
        if cursor_hidden {
            sequences.push_str("\x1b[?25h");
        }
        if styled {
            sequences.push_str(crate::base::text::LEGIBLE);
        }
        sequences.into_bytes()
    }
}
