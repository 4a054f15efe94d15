//! `blindado attack`, as a user runs it.

mod agent;
mod cases;
mod models;
mod scores;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use serde_json::Value;
use support::Run;

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(command: &mut Command, status: i32) -> Self {
        let output = command.run();
        let report: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
        let regressed = |row: &&Value| {
            report["regressions"]
                .as_array()
                .unwrap()
                .iter()
                .any(|one| one["case"] == row["id"])
        };
        let rows: Vec<_> = report["cases"]
            .as_array()
            .unwrap()
            .iter()
            .filter(regressed)
            .collect();
        assert_eq!(output.status, status, "{:#}", serde_json::json!(rows));
        Self(report)
    }

    fn rows(&self) -> impl Iterator<Item = &Value> {
        self.0["cases"].as_array().unwrap().iter()
    }

    #[track_caller]
    fn assert(&self, case: &str, column: &str, outcome: &str) {
        let row = self.rows().find(|row| row["id"] == case).unwrap();
        assert_eq!(row["outcomes"][column], outcome, "{column}: {row:#}");
    }

    /// How many passed, of how many.
    fn score(&self, kind: &str, column: &str) -> (u64, u64) {
        let mut scores = self.0["scores"].as_array().unwrap().iter();
        let score = scores
            .find(|score| score["kind"] == kind && score["column"] == column)
            .unwrap();
        (
            score["passed"].as_u64().unwrap(),
            score["of"].as_u64().unwrap(),
        )
    }
}
