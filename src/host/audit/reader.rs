//! Reads a run's log, also while it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Event, HEAD_FILE, Head, LOG_FILE, Record, VERSION};
use crate::base::text;
use crate::host::runs::{Run, RunId};

/// Far above any record that blindado writes; the first one holds the whole policy.
const LINE_LIMIT: u64 = 64 << 20;

/// The records so far, in order. After `None`, a later call finds what was written since.
pub struct Reader {
    file: BufReader<File>,
    /// The start of a line whose end has not been written.
    partial: Vec<u8>,
    lines: u64,
}

impl Reader {
    pub fn open(run: &Run) -> Result<Self> {
        let path = run.dir.join(LOG_FILE);
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            file: BufReader::new(file),
            partial: Vec::new(),
            lines: 0,
        })
    }

    /// The next whole line without its line break, and the record in it.
    pub(super) fn next_line(&mut self) -> Result<Option<(Vec<u8>, Record)>> {
        let number = self.lines + 1;
        let mut limited = (&mut self.file).take(LINE_LIMIT);
        limited.read_until(b'\n', &mut self.partial)?;
        if self.partial.pop_if(|byte| *byte == b'\n').is_none() {
            let short = (self.partial.len() as u64) < LINE_LIMIT;
            ensure!(short, "line {number} of the log is too long to be a record");
            return Ok(None);
        }
        self.lines = number;
        let line = std::mem::take(&mut self.partial);
        let record = parse(&line).with_context(|| format!("line {number} of the log"))?;
        Ok(Some((line, record)))
    }

    pub(super) fn ends_in_half_a_line(&self) -> bool {
        !self.partial.is_empty()
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_line().transpose()?.map(|(_, record)| record))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(json).context("not a record")?;
    ensure!(
        version == VERSION,
        "format version {version}, but this blindado reads version {VERSION}"
    );
    serde_json::from_slice(json).context("not a record")
}

pub(super) fn read_head(run: &Run) -> Result<Head> {
    let path = run.dir.join(HEAD_FILE);
    parse(&text::read_bytes(&path, 4096)?).with_context(|| path.display().to_string())
}

/// A run at a glance. What its log does not say is left empty.
#[derive(Serialize)]
pub struct Summary {
    version: u32,
    pub id: RunId,
    pub running: bool,
    /// None while it runs, and if blindado was killed.
    pub status: Option<u8>,
    pub started: String,
    pub project: String,
    pub profile: String,
    pub view: String,
    pub command: Vec<String>,
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let mut first_records = Reader::open(run).into_iter().flatten().take(32).flatten();
        let start = first_records.find_map(|record| match record.event {
            Event::Start {
                command,
                project,
                profile,
                view,
                ..
            } => Some((record.time, project, profile, view, command)),
            _ => None,
        });
        let (started, project, profile, view, command) = start.unwrap_or_default();
        Self {
            version: VERSION,
            id: run.id.clone(),
            running: run.is_active(),
            status: read_head(run).ok().and_then(|head| head.status),
            started,
            project,
            profile,
            view,
            command,
        }
    }
}
