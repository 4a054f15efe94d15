//! Redacts and truncates the texts of each event, and adds it to the log and to the tally.

use std::sync::Mutex;

use anyhow::Result;

use super::lock;
use super::tally::{Denial, Tally};
use crate::host::audit::{Event, Log};
use crate::host::runs::Run;
use crate::policy::Verdict;
use crate::policy::secrets::{self, Known};

/// The most bytes that are kept of one text, in the log and in the tally.
const LOGGED_LIMIT: usize = 4096;
const TALLIED_LIMIT: usize = 400;
/// Redaction reads this far past the point of truncation, so that the first half of a secret is not
/// left in.
const CUT_MARGIN: usize = 16 << 10;

/// How a denial is counted in the tally.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tallied<'a> {
    ByResource,
    /// Together with the other denials for this `HOST:PORT`.
    ByHost(&'a str),
    AsHeldChange,
}

pub(super) struct Journal {
    log: Mutex<Log>,
    tally: Mutex<Tally>,
    known: Mutex<Known>,
}

impl Journal {
    pub(super) fn create(run: &Run, to_journald: bool) -> Result<Self> {
        Ok(Self {
            log: Mutex::new(Log::create(run, to_journald)?),
            tally: Mutex::default(),
            known: Mutex::default(),
        })
    }

    pub(super) fn learn(&self, known: Known) {
        lock(&self.known).absorb(known);
    }

    pub(super) fn holds_secret(&self, text: &str) -> bool {
        lock(&self.known).found_in(text.as_bytes())
    }

    /// `text` with secrets blanked, cut to the limit.
    pub(super) fn fit(&self, text: &str) -> String {
        let (start, rest) = text.split_at(text.floor_char_boundary(LOGGED_LIMIT + CUT_MARGIN));
        let blanked = secrets::redact(start, &lock(&self.known));
        cut(&blanked, LOGGED_LIMIT, rest.len())
    }

    pub(super) fn write(&self, mut event: Event, tallied: Tallied) -> Result<()> {
        for text in event.texts_mut() {
            *text = self.fit(text);
        }
        self.count(&event, tallied);
        lock(&self.log).append(event)
    }

    fn count(&self, event: &Event, tallied: Tallied) {
        let group = match tallied {
            Tallied::ByHost(host) => Some(self.fit(host)),
            Tallied::ByResource | Tallied::AsHeldChange => None,
        };
        let count = match event {
            Event::Refusal { count, .. } => *count,
            _ => 1,
        };
        match event {
            Event::Decision {
                verdict: Verdict::Deny,
                via,
                resource,
                reason,
                remediation,
                ..
            }
            | Event::Refusal {
                via,
                resource,
                reason,
                remediation,
                ..
            } => lock(&self.tally).add_denial(Denial {
                via: *via,
                resource: cut(group.as_ref().unwrap_or(resource), TALLIED_LIMIT, 0),
                reason: cut(reason, TALLIED_LIMIT, 0),
                remediation: remediation.clone(),
                count,
                is_held_change: tallied == Tallied::AsHeldChange,
            }),
            Event::Connection {
                endpoint,
                sent,
                received,
                ..
            } => lock(&self.tally).add_connection(endpoint, *sent, *received),
            _ => {}
        }
    }

    pub(super) fn tally(&self) -> Tally {
        lock(&self.tally).clone()
    }
}

/// At most `limit` bytes of `text`, followed by a count of the missing bytes.
fn cut(text: &str, limit: usize, cut_before: usize) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(limit));
    match rest.len() + cut_before {
        0 => kept.to_owned(),
        missing => format!("{kept}… ({missing} more bytes are not shown)"),
    }
}
