//! The sum of many runs' reports.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tables::{Table, aligned, piped};
use crate::policy::Endpoint;

/// How many rows a table has at most.
const ROWS: usize = 50;

/// What is read of a report. One of a run that could not start has only its status and its error.
#[derive(Deserialize)]
struct Report {
    version: u32,
    status: u8,
    error: Option<String>,
    #[serde(default)]
    denials: Vec<Denial>,
    #[serde(default)]
    hosts: Vec<Traffic>,
    #[serde(default)]
    touched_secret: bool,
    #[serde(default)]
    changes: Changes,
}

#[derive(Deserialize)]
struct Denial {
    resource: String,
    reason: String,
    count: u64,
}

#[derive(Deserialize)]
struct Traffic {
    endpoint: Endpoint,
    sent: u64,
    received: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Changes {
    applied: u64,
    held: Vec<Value>,
    more_held: u64,
    branch: Option<String>,
}

#[derive(Default, Serialize)]
struct Job {
    job: String,
    status: u8,
    error: Option<String>,
    branch: Option<String>,
    applied: u64,
    held: u64,
    refused: u64,
    touched_secret: bool,
}

#[derive(Default, Serialize)]
struct Refusal {
    reason: String,
    count: u64,
    runs: u64,
}

#[derive(Default, Serialize)]
struct Bytes {
    sent: u64,
    received: u64,
}

#[derive(Default, Serialize)]
pub struct Sum {
    version: u32,
    pub failed: usize,
    runs: Vec<Job>,
    refusals: BTreeMap<String, Refusal>,
    hosts: BTreeMap<String, Bytes>,
    /// For each job, its starts less its reports.
    #[serde(skip)]
    unfinished: BTreeMap<String, i64>,
}

impl Sum {
    /// Adds a report, or each report among the lines of `blindado-job`. `name` stands for a report with no job's name.
    /// A fault does not keep the rest from being read. The first one is returned.
    pub fn add(&mut self, name: &str, mut text: &str) -> Result<()> {
        let (before, mut fault) = (self.runs.len() + self.unfinished.len(), None);
        loop {
            let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
            let Some(value) = values.next() else { break };
            text = &text[values.byte_offset()..];
            if value.is_err() {
                text = text.trim_start().split_once('\n').unwrap_or_default().1;
            }
            let added = value.context("it is not JSON");
            fault = fault.or(added.and_then(|value| self.add_line(name, &value)).err());
        }
        fault.map_or(Ok(()), Err)?;
        ensure!(
            self.runs.len() + self.unfinished.len() > before,
            "it holds no report"
        );
        Ok(())
    }

    fn add_line(&mut self, name: &str, line: &Value) -> Result<()> {
        let job = line["job"].as_str().unwrap_or(name);
        match line["kind"].as_str() {
            None => self.add_one(name, line)?,
            Some("start") => *self.unfinished.entry(job.into()).or_default() += 1,
            Some("report") => {
                self.add_one(job, &line["report"])?;
                *self.unfinished.entry(job.into()).or_default() -= 1;
            }
            Some(_) => {}
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn add_failure(&mut self, job: String, error: String) {
        (self.version, self.failed) = (1, self.failed + 1);
        self.runs.push(Job {
            job,
            status: 125,
            error: Some(error),
            ..Job::default()
        });
    }

    /// Counts each job that started and wrote no report as failed.
    pub fn finish(&mut self) {
        for (job, count) in std::mem::take(&mut self.unfinished) {
            for _ in 0..count {
                self.add_failure(job.clone(), "it was killed, or is still running".into());
            }
        }
    }

    fn add_one(&mut self, job: &str, report: &Value) -> Result<()> {
        let report =
            Report::deserialize(report).context("it is not a report of `blindado run --report`")?;
        ensure!(
            report.version == 1,
            "it is of version {}, and this blindado reads version 1",
            report.version
        );
        let mut refused = 0_u64;
        for Denial {
            resource,
            reason,
            count,
        } in report.denials
        {
            let known = self.refusals.entry(resource).or_default();
            *known = Refusal {
                reason,
                count: known.count.saturating_add(count),
                runs: known.runs + 1,
            };
            refused = refused.saturating_add(count);
        }
        for Traffic {
            endpoint,
            sent,
            received,
        } in report.hosts
        {
            let known = self.hosts.entry(endpoint.to_string()).or_default();
            *known = Bytes {
                sent: known.sent.saturating_add(sent),
                received: known.received.saturating_add(received),
            };
        }
        let Changes {
            applied,
            held,
            more_held,
            branch,
        } = report.changes;
        (self.version, self.failed) = (1, self.failed + usize::from(report.status != 0));
        let (held, touched_secret) = (
            more_held.saturating_add(held.len() as u64),
            report.touched_secret,
        );
        self.runs.push(Job {
            job: job.into(),
            status: report.status,
            error: report.error,
            branch,
            applied,
            held,
            refused,
            touched_secret,
        });
        Ok(())
    }

    /// The runs that need a look come first.
    pub fn show(&self, as_markdown: bool) -> String {
        let mut runs = Vec::from_iter(&self.runs);
        runs.sort_by_key(|run| {
            (
                run.status == 0,
                !run.touched_secret,
                run.refused == 0 && run.held == 0,
            )
        });
        let runs = runs.into_iter().map(|run| {
            let note = run
                .error
                .clone()
                .or(run.touched_secret.then(|| "a secret was read".into()));
            let counts = [run.applied, run.held, run.refused].map(|count| count.to_string());
            [
                &[
                    run.job.clone(),
                    run.status.to_string(),
                    run.branch.clone().unwrap_or_default(),
                ][..],
                &counts,
                &[note.unwrap_or_default()],
            ]
            .concat()
        });
        let mut refusals = Vec::from_iter(&self.refusals);
        refusals.sort_by_key(|(_, refusal)| std::cmp::Reverse((refusal.runs, refusal.count)));
        let refusals = refusals.into_iter().map(|(what, refusal)| {
            vec![
                what.clone(),
                refusal.runs.to_string(),
                refusal.count.to_string(),
                refusal.reason.clone(),
            ]
        });
        let size = |bytes| bytesize::ByteSize(bytes).to_string();
        let hosts = self
            .hosts
            .iter()
            .map(|(host, bytes)| vec![host.clone(), size(bytes.sent), size(bytes.received)]);
        let tables = [
            table(
                "Run|Status|Branch|Applied|Held|Refused|Note",
                runs.collect(),
            ),
            table("Refused|Runs|Times|Why", refusals.collect()),
            table("Host|Sent|Received", hosts.collect()),
        ];
        let shown = tables
            .iter()
            .filter(|table| table.len() > 1)
            .map(if as_markdown { piped } else { aligned });
        let headline = format!("Runs: {}. Failed: {}.\n", self.runs.len(), self.failed);
        Vec::from_iter([headline].into_iter().chain(shown)).join("\n")
    }
}

fn table(head: &str, rows: Table) -> Table {
    let head = Vec::from_iter(head.split('|').map(String::from));
    let more = rows.len().checked_sub(ROWS + 1).map(|more| {
        let mut row = vec![String::new(); head.len()];
        row[0] = format!("and {} more", more + 1);
        row
    });
    let short = |row: Vec<String>| {
        Vec::from_iter(
            row.iter()
                .map(|cell| crate::base::text::printable(&format!("{cell:.160}"))),
        )
    };
    [head]
        .into_iter()
        .chain(rows.into_iter().take(ROWS).map(short))
        .chain(more)
        .collect()
}
