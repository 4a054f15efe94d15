//! A section of the map, in a form that each format can show.

use serde_json::{Map, Value, json};

use super::Lang;
use crate::policy::Verdict;

pub struct Table {
    /// Its name in JSON.
    pub key: &'static str,
    pub title: String,
    /// Each column's name in JSON, and its heading.
    pub columns: Vec<(&'static str, String)>,
    pub rows: Vec<Vec<Cell>>,
}

/// Always plain text, never markup.
#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// A name, a path or a host.
    Code(String),
    /// One of a few words: its fixed name in JSON, its wording, and how it is shown.
    Word(&'static str, String, Tone),
    /// Only a person can know it, and nobody said.
    NotGiven,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Warn,
    Bad,
    Plain,
}

impl Table {
    /// `keys` and `headings` are separated by `|`.
    pub fn new(key: &'static str, title: String, keys: &'static str, headings: &str) -> Self {
        let headings = headings.split('|').map(str::to_owned);
        Self {
            key,
            title,
            columns: keys.split('|').zip(headings).collect(),
            rows: Vec::new(),
        }
    }

    pub fn row<const N: usize>(&mut self, cells: [Cell; N]) {
        debug_assert_eq!(N, self.columns.len(), "{}", self.key);
        self.rows.push(cells.into());
    }

    pub fn objects(&self) -> Vec<Map<String, Value>> {
        let field = |((key, _), cell): (&(&str, String), &Cell)| {
            let value = match cell {
                Cell::Text(text) | Cell::Code(text) => json!(text),
                Cell::Word(name, ..) => json!(name),
                Cell::NotGiven => Value::Null,
            };
            ((*key).to_owned(), value)
        };
        let object = |row: &Vec<Cell>| self.columns.iter().zip(row).map(field).collect();
        self.rows.iter().map(object).collect()
    }
}

impl Cell {
    pub fn given(text: &Option<String>) -> Self {
        text.clone().map_or(Self::NotGiven, Self::Text)
    }

    pub fn verdict(lang: Lang, verdict: Verdict) -> Self {
        match verdict {
            Verdict::Permit => {
                Self::Word("permit", say!(lang, "permitted", "permitido"), Tone::Warn)
            }
            Verdict::Hold => Self::Word(
                "hold",
                say!(lang, "needs a yes", "requiere un sí"),
                Tone::Good,
            ),
            Verdict::Deny => Self::Word("deny", say!(lang, "denied", "denegado"), Tone::Good),
        }
    }

    pub fn yes(lang: Lang, yes: bool) -> Self {
        match yes {
            true => Self::Word("yes", say!(lang, "yes", "sí"), Tone::Plain),
            false => Self::Word("no", "no".to_owned(), Tone::Plain),
        }
    }
}

pub fn not_given(lang: Lang) -> String {
    say!(lang, "not given", "sin indicar")
}

pub fn none(lang: Lang) -> String {
    say!(lang, "None.", "Ninguno.")
}
