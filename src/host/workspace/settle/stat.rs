//! The table of `diff --stat`.

use std::io::{Result, Write};

use super::report::count;

/// A longer name does not widen the table.
const NAME_WIDTH: usize = 60;
const BAR_WIDTH: usize = 30;

struct Row {
    name: String,
    /// The lines added and removed, if the file is text.
    lines: Option<(usize, usize)>,
    status: &'static str,
}

#[derive(Default)]
pub struct Stat(Vec<Row>);

impl Stat {
    pub fn add(&mut self, name: String, lines: Option<(usize, usize)>, status: &'static str) {
        self.0.push(Row {
            name,
            lines,
            status,
        });
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let counts = || self.0.iter().filter_map(|row| row.lines);
        let width = self
            .0
            .iter()
            .map(|row| row.name.chars().count())
            .max()
            .unwrap_or(0)
            .min(NAME_WIDTH);
        let most = counts()
            .map(|(added, removed)| added + removed)
            .max()
            .unwrap_or(0)
            .max(BAR_WIDTH);
        let bar = |sign: &str, lines: usize| sign.repeat((lines * BAR_WIDTH).div_ceil(most));
        for Row {
            name,
            lines,
            status,
        } in &self.0
        {
            let size = match *lines {
                Some((added, removed)) => format!(
                    "{:>5} {}{}",
                    added + removed,
                    bar("+", added),
                    bar("-", removed)
                ),
                None => "  not shown".to_owned(),
            };
            let note = if *status == "applied" {
                String::new()
            } else {
                format!(" ({status})")
            };
            writeln!(out, " {name:width$} |{}{note}", size.trim_end())?;
        }
        let (added, removed) =
            counts().fold((0, 0), |sum, lines| (sum.0 + lines.0, sum.1 + lines.1));
        writeln!(
            out,
            " {} changed, {} added, {removed} removed",
            count(self.0.len(), "file"),
            count(added, "line")
        )
    }
}
