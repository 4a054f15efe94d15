//! Appends to a run's log, with limits on rate and size that a flood cannot use to hide an event.
//!
//! What had no effect (denials, notes, and all that the agent reports) may be dropped and counted.
//! What had one is never dropped: if it cannot be written, the log is broken for good.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use super::journald::Journald;
use super::{Event, HEAD_FILE, Head, LOG_FILE, Record, VERSION, Via, inert_json};
use crate::host::runs::Run;
use crate::policy::Verdict;

const SIZE_LIMIT: u64 = 512 << 20;
/// Each source of droppable records has a share of its own, so that one cannot drown another.
const SHARE_SIZE: u64 = 32 << 20;
const BURST: u32 = 2000;
const REFILL: Duration = Duration::from_millis(10);
/// The head keeps one size, so that a single write replaces it, even on a full disk.
const HEAD_SIZE: usize = 160;

pub struct Log {
    file: File,
    head_file: File,
    head: Head,
    size: u64,
    shares: HashMap<Option<Via>, Share>,
    journald: Option<Journald>,
}

struct Share {
    /// A rate limiter's clock: each record moves it on by [`REFILL`], and it may be at most
    /// [`BURST`] records ahead of the present.
    paid_at: Instant,
    size: u64,
    dropped: u64,
}

impl Share {
    fn admit(&mut self, now: Instant) -> bool {
        let admitted = self.size < SHARE_SIZE && self.paid_at < now + REFILL * BURST;
        if admitted {
            self.paid_at = self.paid_at.max(now) + REFILL;
        } else {
            self.dropped += 1;
        }
        admitted
    }
}

impl Log {
    pub fn create(run: &Run, to_journald: bool) -> Result<Self> {
        let create = |name: &str| {
            let path = run.dir.join(name);
            let mut options = File::options();
            let file = options.write(true).create_new(true).mode(0o600).open(&path);
            file.with_context(|| format!("cannot create the audit log {}", path.display()))
        };
        let log = Self {
            journald: (to_journald.then(|| Journald::connect(&run.id))).transpose()?,
            file: create(LOG_FILE)?,
            head_file: create(HEAD_FILE)?,
            head: Head::start(&run.id),
            size: 0,
            shares: HashMap::new(),
        };
        log.write_head().context("cannot write the audit log")?;
        Ok(log)
    }

    /// Writes an event, or counts it if it is part of a flood. Its texts are already redacted and
    /// truncated.
    pub fn append(&mut self, event: Event) -> Result<()> {
        if let Event::End { status } = event {
            self.head.status = Some(status);
            for via in self.shares.keys().copied().collect::<Vec<_>>() {
                self.write_dropped(via)?;
            }
        }
        if !had_no_effect(&event) {
            return self.write(event);
        }
        let (via, size_before) = (event.via(), self.size);
        if self.share(via).admit(Instant::now()) {
            self.write_dropped(via)?;
            self.write(event)?;
            self.share(via).size += self.size - size_before;
        }
        Ok(())
    }

    fn share(&mut self, via: Option<Via>) -> &mut Share {
        self.shares.entry(via).or_insert_with(|| Share {
            paid_at: Instant::now(),
            size: 0,
            dropped: 0,
        })
    }

    fn write_dropped(&mut self, via: Option<Via>) -> Result<()> {
        match std::mem::take(&mut self.share(via).dropped) {
            0 => Ok(()),
            count => self.write(Event::Dropped { via, count }),
        }
    }

    fn write(&mut self, event: Event) -> Result<()> {
        ensure!(
            self.size < SIZE_LIMIT || matches!(event, Event::End { .. }),
            "it has reached its limit of {} MiB",
            SIZE_LIMIT >> 20
        );
        let record = Record {
            version: VERSION,
            seq: self.head.records + 1,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            reported_by_agent: event.via() == Some(Via::Hook),
            event,
            prev: self.head.hash.clone(),
        };
        let mut line = inert_json(&record)?;
        line.push('\n');
        if let Err(error) = self.file.write_all_at(line.as_bytes(), self.size) {
            // Half a line would look like tampering.
            self.file.set_len(self.size)?;
            return Err(error.into());
        }
        self.size += line.len() as u64;
        line.pop();
        self.head.advance(line.as_bytes());
        if let Some(journald) = &mut self.journald {
            journald.send(&record, &line, &self.head.hash);
        }
        self.write_head()
    }

    fn write_head(&self) -> Result<()> {
        let mut head = serde_json::to_vec(&self.head)?;
        head.resize(HEAD_SIZE - 1, b' ');
        head.push(b'\n');
        Ok(self.head_file.write_all_at(&head, 0)?)
    }
}

fn had_no_effect(event: &Event) -> bool {
    match event {
        Event::Decision { via, verdict, .. } => *via == Via::Hook || *verdict == Verdict::Deny,
        Event::Refusal { .. } | Event::Note { .. } => true,
        _ => false,
    }
}
