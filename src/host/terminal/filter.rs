//! Lets the cage draw on the owner's terminal, and do nothing else through it.
//!
//! Only whole sequences that were understood are passed on, so no terminal can parse the output
//! another way. Text for the clipboard is set aside. Reading the clipboard, file transfers, printing, passthrough to an outer terminal, and
//! queries whose answer the agent could word are dropped.

use super::modes::Modes;

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
const SHIFT_OUT: u8 = 0x0e;
/// A longer sequence is dropped.
const MAX_SEQUENCE: usize = 4096;
/// The limit for one that fills the clipboard.
const MAX_COPY: usize = 1 << 20;
/// Titles, hyperlinks, the default colours and their resets, and prompt marks.
const OPERATING_SYSTEM_COMMANDS: &[&[u8]] = &[
    b"0", b"1", b"2", b"8", b"10", b"11", b"12", b"110", b"111", b"112", b"133",
];

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    ControlSequence,
    /// A string, with the byte that opened it.
    String(u8),
    StringEscape(u8),
}

#[derive(Default)]
pub struct Filter {
    state: State,
    /// The unfinished sequence or character.
    held: Vec<u8>,
    pub modes: Modes,
    /// Whether the terminal was asked something, which it answers as if typed.
    pub queried: bool,
    /// What the cage last wanted in the clipboard, in base64.
    pub copied: Option<Vec<u8>>,
}

impl Filter {
    pub fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) {
        for &byte in input {
            self.take(byte, output);
        }
    }

    fn take(&mut self, byte: u8, output: &mut Vec<u8>) {
        match (self.state, byte) {
            (State::String(kind), ESC) => self.state = State::StringEscape(kind),
            (State::String(b']'), BEL) => self.end_string(b']', &[BEL], output),
            (State::StringEscape(kind), b'\\') => self.end_string(kind, b"\x1b\\", output),
            (State::StringEscape(_), _) => {
                self.enter(State::Escape);
                self.take(byte, output);
            }
            (_, ESC) => self.enter(State::Escape),
            // CAN and SUB abort a sequence; CAN also starts a ZMODEM transfer.
            (_, 0x18 | 0x1a) => self.enter(State::Text),
            (State::Text, _) => self.text(byte, output),
            (State::Escape, b'[') if self.held.is_empty() => self.enter(State::ControlSequence),
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') if self.held.is_empty() => {
                self.enter(State::String(byte))
            }
            (State::String(_), _)
            | (State::Escape, 0x20..=0x2f)
            | (State::ControlSequence, 0x20..=0x3f) => {
                let is_copy = self.state == State::String(b']') && self.held.starts_with(b"52;");
                if self.held.len() <= if is_copy { MAX_COPY } else { MAX_SEQUENCE } {
                    self.held.push(byte);
                }
            }
            (State::Escape, 0x30..=0x7e) => {
                // Cursor saving, indexing, tab stops, the keypad, a reset, and character sets.
                if matches!(
                    (&self.held[..], byte),
                    (
                        [],
                        b'7' | b'8' | b'D' | b'E' | b'H' | b'M' | b'=' | b'>' | b'c'
                    ) | ([b'(' | b')'], b'0' | b'A' | b'B')
                ) {
                    self.modes.styled = true;
                    output.extend([&[ESC], &self.held[..], &[byte]].concat());
                }
                self.enter(State::Text);
            }
            (State::ControlSequence, 0x40..=0x7e) => {
                self.control_sequence(byte, output);
                self.enter(State::Text);
            }
            (State::Escape | State::ControlSequence, _) => {
                self.enter(State::Text);
                self.text(byte, output);
            }
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.held.clear();
    }

    fn text(&mut self, byte: u8, output: &mut Vec<u8>) {
        if byte.is_ascii() {
            self.held.clear();
            // Of the controls, only the bell and those that move the cursor or shift the character set.
            if matches!(byte, 0x07..=0x0f | 0x20..=0x7e) {
                self.modes.styled |= byte == SHIFT_OUT;
                output.push(byte);
            }
            return;
        }
        self.held.push(byte);
        match str::from_utf8(&self.held) {
            Err(error) if error.error_len().is_none() => return,
            // The C1 controls are other spellings of ESC sequences.
            Ok(character) if character.contains(char::is_control) => {}
            Ok(character) => output.extend(character.as_bytes()),
            Err(_) => output.extend("\u{fffd}".as_bytes()),
        }
        self.held.clear();
    }

    fn control_sequence(&mut self, last: u8, output: &mut Vec<u8>) {
        let body = &self.held[..];
        let first = body.split(|&byte| byte == b';').next().unwrap_or_default();
        let allowed = match last {
            // Of the window operations: size reports, and saving and restoring the title.
            b't' => matches!(first, b"14" | b"16" | b"18" | b"22" | b"23"),
            // Printing; checksums that read the screen back; the status query that ends a run.
            b'i' | b'y' => false,
            b'n' => matches!(body, b"6" | b"?6" | b"?996"),
            // The Linux console's private settings.
            b']' | b'[' => false,
            // Leaving ANSI mode would change how everything else is parsed.
            b'l' => !(body.starts_with(b"?") && super::modes::numbers(body).any(|mode| mode == 2)),
            b'h' => {
                !(body.starts_with(b"?")
                    && super::modes::numbers(body).any(|mode| matches!(mode, 38 | 46 | 5522)))
            }
            _ => true,
        };
        if allowed && body.len() <= MAX_SEQUENCE {
            self.queried |= matches!(last, b'c' | b'n' | b'p' | b't' | b'x')
                || (matches!(last, b'u' | b'q') && matches!(body.first(), Some(b'?' | b'>')));
            self.modes.observe(body, last);
            output.extend([b"\x1b[", body, &[last]].concat());
        }
    }

    fn end_string(&mut self, kind: u8, terminator: &[u8], output: &mut Vec<u8>) {
        let body = &self.held[..];
        let number = body.split(|&byte| byte == b';').next().unwrap_or_default();
        if kind == b']' && number == b"52" && body.len() <= MAX_COPY {
            let text = body.splitn(3, |&byte| byte == b';').nth(2);
            self.copied = text.filter(|text| text.len() > 1).map(Into::into);
        }
        let progress = body.starts_with(b"9;4;");
        let plain = body.len() <= MAX_SEQUENCE
            && str::from_utf8(body).is_ok_and(|text| !text.contains(char::is_control));
        // A colour may be asked for but not set, or the agent could make a question unreadable.
        let recolours = matches!(number, b"10" | b"11" | b"12") && &body[2..] != b";?";
        if kind == b']'
            && plain
            && !recolours
            && (progress || OPERATING_SYSTEM_COMMANDS.contains(&number))
        {
            self.queried |= body.ends_with(b";?");
            output.extend([b"\x1b]", body, terminator].concat());
        }
        self.enter(State::Text);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filtered(input: &[u8]) -> Vec<u8> {
        let (mut filter, mut output) = (Filter::default(), Vec::new());
        // A byte at a time is the worst way in which a sequence can be split.
        input
            .chunks(1)
            .for_each(|byte| filter.pass(byte, &mut output));
        output
    }

    #[test]
    fn drawing_passes_unchanged() {
        let screen = "\x1b[1;31mañó 日本 🙂\x1b[0m\r\n\x1b[?2004h\x1b(B\x1b]0;title\x07\x1b]8;;https://example.com\x1b\\x\x1b[6n\x1b[>1u";
        assert_eq!(filtered(screen.as_bytes()), screen.as_bytes());
    }

    #[test]
    fn whatever_acts_on_the_host_is_dropped() {
        let acts: [&[u8]; 12] = [
            b"\x1b]52;c;aGk=\x07",
            b"\x1b]052;c;?\x1b\\",
            b"\x1b]1337;File=name=eA==:aGk=\x07",
            b"\x1b]5113;ac=send\x1b\\",
            b"\x1b_Gt=f;L2V0Yw==\x1b\\",
            b"\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\",
            b"\x1bP$qcommand\x1b\\",
            b"\x1b[21t",
            b"\x1b[5i",
            b"\x1b[?25;2l",
            b"\x1b]0;\xc2\x9c\xc2\x9d52;c;aGk=\x07",
            b"\x05\x18",
        ];
        for act in acts {
            assert_eq!(
                filtered(&[b"a", act, b"b"].concat()),
                b"ab",
                "{}",
                act.escape_ascii()
            );
        }
        assert_eq!(filtered(b"\xc2\x9d52\x9d52"), "52\u{fffd}52".as_bytes());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        /// Dropping one sequence never joins what is around it into another.
        #[test]
        fn output_is_stable_under_filtering(input in prop::collection::vec(prop::sample::select(&b"\x1b\x1b\x1b[]]P_\\\x07\x18052;c?t\xc2\x9d\n"[..]), 0..40)) {
            let once = filtered(&input);
            prop_assert!(memchr::memmem::find(&once, b"\x1b]52").is_none());
            prop_assert_eq!(filtered(&once), once);
        }
    }
}
