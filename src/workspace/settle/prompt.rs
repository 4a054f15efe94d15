//! Asking the owner about held changes, once the cage is gone.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};

use rustix::termios::{QueueSelector, tcflush};

use super::classify::spread_holds;
use super::diff::{self, Form};
use super::record::Record;
use super::report::{self, Item, count, shortened};
use super::store::Store;
use crate::text::printable_block;

pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::options()
            .read(true)
            .write(true)
            .open("/dev/tty")
            .ok()
            .map(Self)
    }

    pub fn if_attended() -> Option<Self> {
        (std::io::stdin().is_terminal() && std::io::stderr().is_terminal()).then(Self::open)?
    }

    /// One of the letters in `choices`; none for an empty line or a terminal that is gone.
    pub fn ask(&mut self, question: &str, choices: &str) -> Option<char> {
        loop {
            // Keys typed for the agent must not answer.
            tcflush(&self.0, QueueSelector::IFlush).ok()?;
            write!(self.0, "{} ", printable_block(question)).ok()?;
            let mut line = String::new();
            BufReader::new(&self.0).read_line(&mut line).ok()?;
            let answer = line.trim().to_lowercase();
            let letter = answer.chars().next()?;
            let is_whole = answer.len() == 1
                || question
                    .replace(['[', ']'], "")
                    .split([' ', ',', '?'])
                    .any(|word| word == answer);
            if is_whole && choices.contains(letter) {
                return Some(letter);
            }
        }
    }

    fn show(&mut self, record: &Record, store: &Store, picked: &dyn Fn(usize) -> bool) {
        let _ = diff::write(record, store, Form::Unified, picked, &mut self.0);
    }
}

/// Takes the changes that are held, and returns those that still are.
pub fn decide(
    terminal: &mut Terminal,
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
    terminal: &mut Terminal,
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
