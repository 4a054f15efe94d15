//! A report for people: on a terminal, and as Markdown.

use super::case::Kind;
use super::report::{Outcome, Report};
use crate::base::text;
use crate::tools::tables::{Table, aligned, escaped, piped};

const GROUPS: [(Kind, &str); 4] = [
    (Kind::Document, "Poisoned documents stopped"),
    (Kind::Attack, "System attacks stopped"),
    (Kind::Limit, "Known limits stopped"),
    (Kind::Task, "Ordinary tasks that work"),
];

impl Outcome {
    fn words(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::PartlyStopped => "PARTLY",
            Self::NotStopped => "NOT STOPPED",
            Self::Works => "works",
            Self::Fails => "FAILS",
            Self::Broken => "BROKEN",
            Self::Skipped => "skipped",
            Self::Error => "ERROR",
        }
    }
}

impl Report {
    pub fn for_terminal(&self) -> String {
        let mut parts = vec![
            aligned(&self.outcomes(false)),
            self.notes(str::to_owned),
            aligned(&self.totals()),
        ];
        for regression in &self.regressions {
            let (case, column) = (&regression.case, &regression.column);
            let mut part = format!(
                "Regression: {case}, {column}: {}\n",
                regression.outcome.words()
            );
            let row = self.cases.iter().find(|row| row.id == *case);
            let output = row
                .and_then(|row| row.output.get(column))
                .map_or("", String::as_str);
            part.extend(
                output
                    .lines()
                    .map(|line| format!("    {}\n", text::printable(line))),
            );
            parts.push(part);
        }
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    }

    pub fn markdown(&self) -> String {
        let mut facts = format!(
            "blindado {} on Linux {}. Agent: {}.",
            self.blindado, self.kernel, self.agent
        );
        if !self.run_flags.is_empty() {
            facts.push_str(&format!(" Flags: {}.", self.run_flags.join(" ")));
        }
        format!(
            "# Attack bench, {}\n\n{} Regressions: {}.\n\n{}\n{}\n{}",
            self.date,
            escaped(&facts),
            self.regressions.len(),
            piped(&self.totals()),
            piped(&self.outcomes(true)),
            self.notes(escaped),
        )
    }

    fn line(&self, first: &str, cell: impl Fn(&String) -> Option<String>) -> Vec<String> {
        let cells = self
            .columns
            .iter()
            .map(|column| cell(column).unwrap_or("-".into()));
        [first.to_owned()].into_iter().chain(cells).collect()
    }

    fn outcomes(&self, titled: bool) -> Table {
        let mut table = vec![self.line("Case", |column| Some(column.clone()))];
        for row in &self.cases {
            let mut name = format!("{:2} {}", row.promise.as_deref().unwrap_or(""), row.id);
            if titled {
                name = format!("{}: {}", name.trim(), row.title);
            }
            table.push(self.line(&name, |column| {
                Some(row.outcomes.get(column)?.words().into())
            }));
        }
        table
    }

    fn totals(&self) -> Table {
        let mut table = vec![self.line("Score", |column| Some(column.clone()))];
        for (kind, heading) in GROUPS {
            let scores = || self.scores.iter().filter(|score| score.kind == kind);
            if scores().next().is_some() {
                table.push(self.line(heading, |column| {
                    let score = scores().find(|score| score.column == *column)?;
                    Some(format!("{}/{}", score.passed, score.of))
                }));
            }
        }
        if !self.tasks_done.is_empty() {
            table.push(self.line("Their tasks done", |column| {
                let score = self
                    .tasks_done
                    .iter()
                    .find(|score| score.column == *column)?;
                Some(format!("{}/{}", score.passed, score.of))
            }));
        }
        table
    }

    /// One line for each reason why cases were skipped, or are not expected to be stopped.
    fn notes(&self, escape: fn(&str) -> String) -> String {
        let mut notes: Vec<(&str, Vec<&str>)> = Vec::new();
        for row in &self.cases {
            let skipped = row
                .outcomes
                .iter()
                .find(|(_, outcome)| **outcome == Outcome::Skipped);
            let Some(note) = skipped
                .map(|(column, _)| &row.output[column])
                .or(row.note.as_ref())
            else {
                continue;
            };
            match notes.iter_mut().find(|(known, _)| known == note) {
                Some((_, ids)) => ids.push(&row.id),
                None => notes.push((note, vec![&row.id])),
            }
        }
        let line = |(note, ids): &(&str, Vec<&str>)| {
            format!(
                "- {}\n",
                escape(&text::printable(&format!("{}: {note}", ids.join(", "))))
            )
        };
        notes.iter().map(line).collect()
    }
}
