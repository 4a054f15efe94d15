//! Asking the owner about held changes, once the cage is gone.

use std::fs::File;
use std::io::{Read, Write};

use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, tcflush, tcgetattr, tcsetattr,
};

use super::classify::spread_holds;
use super::diff::{self, Form};
use super::record::Record;
use super::report::{self, Item, count, shortened};
use super::store::Store;
use crate::base::text::{LEGIBLE, printable_block};

const CTRL_C: u8 = 3;

pub struct Dialogue {
    file: File,
    /// The owner pressed Ctrl-C or Ctrl-D, or is gone: every further answer is no.
    left: bool,
}

impl Dialogue {
    pub fn open() -> Option<Self> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .open("/dev/tty")
            .ok()?;
        // Through a pipe, as to `tee`, the agent's output reaches the terminal unfiltered. What it
        // wrote below the cursor could pass for a part of the question.
        write!(file, "{LEGIBLE}\x1b[J").ok()?;
        Some(Self { file, left: false })
    }

    /// One of the letters in `choices`, typed alone or as its word; none for an empty line.
    pub fn ask(&mut self, question: &str, choices: &str) -> Option<char> {
        let words = question.replace(['[', ']'], "");
        while !self.left {
            let line = self.read_line(question).unwrap_or_default();
            self.left = !line.ends_with('\n');
            let answer = line.trim().to_lowercase();
            let letter = answer.chars().next().filter(|_| !self.left)?;
            let is_whole =
                answer.len() == 1 || words.split([' ', ',', '?', ':']).any(|word| word == answer);
            if is_whole && choices.contains(letter) {
                return Some(letter);
            }
        }
        None
    }

    fn read_line(&mut self, question: &str) -> std::io::Result<String> {
        let usual = tcgetattr(&self.file)?;
        let mut asking = usual.clone();
        // Ctrl-C ends the line instead of the process, which still has changes to put back.
        asking.local_modes.remove(LocalModes::ISIG);
        asking.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        tcsetattr(&self.file, OptionalActions::Now, &asking)?;
        let mut line = [0; 4096];
        // Keys typed for the agent must not answer.
        let read = tcflush(&self.file, QueueSelector::IFlush)
            .map_err(std::io::Error::from)
            .and_then(|()| write!(self.file, "{} ", printable_block(question)))
            .and_then(|()| self.file.read(&mut line));
        tcsetattr(&self.file, OptionalActions::Now, &usual)?;
        let line = String::from_utf8_lossy(&line[..read?]).into_owned();
        if !line.ends_with('\n') {
            writeln!(self.file)?;
        }
        Ok(line)
    }

    fn show(&mut self, record: &Record, store: &Store, picked: &dyn Fn(usize) -> bool) {
        let _ = diff::write(record, store, Form::Unified, picked, &mut self.file);
    }
}

/// Takes the changes that are held, and returns those that still are.
pub fn decide(
    terminal: &mut Dialogue,
    record: &Record,
    store: &Store,
    held: Vec<bool>,
) -> Vec<bool> {
    let items = report::items(record, &|at| held[at]);
    let names: Vec<_> = items.iter().map(|item| item.held.clone()).collect();
    let list: Vec<_> = report::lines(&names, 0).collect();
    let question = format!(
        "blindado: your yes is needed for {}:\n{}\nApply? [y]es, [n]o (the default), [f]ile by file, [d]iff:",
        count(items.len(), "change"),
        list.join("\n")
    );
    while !items.is_empty() {
        match terminal.ask(&question, "ynfd") {
            Some('y') => break,
            Some('f') => return one_by_one(terminal, record, store, &items),
            Some('d') => terminal.show(record, store, &|at| held[at]),
            _ => return held,
        }
    }
    vec![false; held.len()]
}

fn one_by_one(
    terminal: &mut Dialogue,
    record: &Record,
    store: &Store,
    items: &[Item],
) -> Vec<bool> {
    let mut held = vec![false; record.changes.len()];
    let mut for_the_rest = None;
    for Item {
        held: name,
        changes,
    } in items
    {
        let question = format!(
            "{}: {}\nApply? [y]es, [n]o, [d]iff, [a]ll the rest, [q]uit and hold the rest:",
            shortened(&name.path),
            name.reason
        );
        let refused = loop {
            if let Some(refused) = for_the_rest {
                break refused;
            }
            match terminal.ask(&question, "yndaq") {
                Some('d') => terminal.show(record, store, &|at| changes.binary_search(&at).is_ok()),
                Some(last @ ('a' | 'q')) => for_the_rest = Some(last == 'q'),
                answer => break answer != Some('y'),
            }
        };
        changes.iter().for_each(|at| held[*at] = refused);
    }
    spread_holds(&record.changes, &mut held);
    held
}
