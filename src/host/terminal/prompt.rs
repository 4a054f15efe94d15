//! A question on the owner's terminal.
//!
//! The yes is a code made for this one question. The agent never sees it, so it cannot have the
//! terminal type it, and no keys that were meant for something else spell it.

use crate::base::text::{LEGIBLE, printable};
use crate::host::gate::{Choice, Lasting, Question};

const CTRL_C: u8 = 0x03;
const MAX_TYPED: usize = 16;
/// Rows that the heading and the instructions take.
const FRAME_ROWS: usize = 8;

pub struct Prompt {
    question: Question,
    code: String,
    typed: String,
    /// Inside an escape sequence that the terminal sent, such as a mouse report.
    skipping: Option<usize>,
    /// Whether the agent is on the alternate screen, which the question then has to share.
    shares_screen: bool,
}

impl Prompt {
    pub fn new(question: Question, shares_screen: bool) -> Self {
        let random = u32::from_str_radix(&crate::base::token::random(4), 16)
            .expect("tokens are hexadecimal");
        Self {
            question,
            code: format!("{:04}", random % 10_000),
            typed: String::new(),
            skipping: None,
            shares_screen,
        }
    }

    /// Draws it, on a screen that is cleared of whatever modes the agent left.
    pub fn open(&self, (rows, columns): (usize, usize)) -> Vec<u8> {
        let switch = if self.shares_screen {
            ""
        } else {
            "\x1b[?1049h"
        };
        let mut screen = format!("\x1b[?2026l{switch}\x1b[>0u{LEGIBLE}\x1b[H\x1b[2J\x07");
        screen.push_str(&format!(
            "\x1b[1mblindado: the agent needs your approval\x1b[0m ({})\r\n\r\n",
            printable(&self.question.id)
        ));
        let wrap = |line: &String| -> Vec<String> {
            // Half the width where characters may be wide, so that the count of rows holds.
            let line: Vec<_> = printable(line).chars().collect();
            let width = columns.saturating_sub(3)
                / if line.iter().all(char::is_ascii) {
                    1
                } else {
                    2
                };
            line.chunks(width.max(1)).map(String::from_iter).collect()
        };
        let lines: Vec<_> = self.question.lines.iter().flat_map(wrap).collect();
        let room = rows
            .saturating_sub(FRAME_ROWS + usize::from(self.question.lasting >= Lasting::Project))
            .max(1);
        screen.extend(lines.iter().take(room).map(|line| format!("  {line}\r\n")));
        if lines.len() > room {
            screen.push_str(&format!(
                "  ... and {} more lines: see `blindado pending`\r\n",
                lines.len() - room
            ));
        }
        let otherwise = match self.question.can_wait {
            true => ".\r\nTo decide when the run ends, type later and Enter, or Ctrl-C",
            false => ", or Ctrl-C",
        };
        let (code, lasting) = (&self.code, self.question.lasting);
        screen.push_str(&format!(
            "\r\nTo approve, type {code} and Enter. To refuse, type deny and Enter{otherwise}.\r\n"
        ));
        screen.push_str(&match lasting {
            Lasting::Once => String::new(),
            Lasting::Tool => format!("To approve every call of this tool in this project, type `{code} always`.\r\n"),
            Lasting::Run => "Either holds for this run.\r\n".into(),
            Lasting::Project => format!("Either holds for this run. To keep the answer, type `{code} project` or `never`.\r\n"),
            Lasting::Always => format!(
                "Either holds for this run. To keep the answer, type `{code} project` or `never`.\r\n\
                 For a yes in every project, type `{code} always`.\r\n"
            ),
        });
        screen.push_str("> ");
        screen.into_bytes()
    }

    /// Echoes into `echo`, and returns the answer once there is one.
    pub fn take_keys(&mut self, keys: &[u8], echo: &mut Vec<u8>) -> Option<Choice> {
        for &key in keys {
            match (self.skipping, key) {
                (_, CTRL_C) if self.question.can_wait => return Some(Choice::Later),
                (_, CTRL_C) => return Some(Choice::No),
                (_, 0x1b) => self.skipping = Some(0),
                (Some(0), b'[' | b'O') | (Some(1..), 0x20..=0x3f) => self.skipping = Some(1),
                (Some(1..), _) => self.skipping = None,
                (_, b'\r' | b'\n') if self.choice().is_some() => return self.choice(),
                _ => {
                    self.skipping = None;
                    self.edit(key);
                }
            }
        }
        echo.extend(format!("\r\x1b[K> {}", self.typed).into_bytes());
        None
    }

    fn choice(&self) -> Option<Choice> {
        let lasting = self.question.lasting;
        match (
            self.typed.strip_prefix(&self.code).map(str::trim),
            &*self.typed,
        ) {
            (Some(""), _) => Some(Choice::Yes),
            (Some("project"), _) if lasting >= Lasting::Project => Some(Choice::Project),
            (Some("always"), _) if lasting >= Lasting::Always => Some(Choice::Always),
            (Some("always"), _) if lasting == Lasting::Tool => Some(Choice::Project),
            (_, "deny") => Some(Choice::No),
            (_, "never") if lasting >= Lasting::Project => Some(Choice::Never),
            (_, "later") if self.question.can_wait => Some(Choice::Later),
            _ => None,
        }
    }

    fn edit(&mut self, key: u8) {
        match key {
            0x08 | 0x7f => drop(self.typed.pop()),
            0x20..=0x7e if self.typed.len() < MAX_TYPED => self.typed.push(key.into()),
            b'\r' | b'\n' | 0x15 => self.typed.clear(),
            _ => {}
        }
    }

    /// Completes when the question has expired, or was answered elsewhere.
    pub async fn withdrawn(&mut self) -> Option<()> {
        self.question.answer.closed().await;
        Some(())
    }

    /// Gives the answer, if there is one, and returns what takes the question off the screen.
    pub fn close(self, answer: Option<Choice>) -> Vec<u8> {
        if let Some(answer) = answer {
            let _ = self.question.answer.send(answer);
        }
        let leave = if self.shares_screen {
            "\x1b[H\x1b[2J"
        } else {
            "\x1b[?1049l"
        };
        format!("\x1b[<u{leave}").into_bytes()
    }
}
