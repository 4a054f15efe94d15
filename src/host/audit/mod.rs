//! The log of a run, and its reports.

mod event;
mod journald;
mod reader;
mod verify;
mod writer;

use serde::{Deserialize, Serialize};

pub use event::{Answer, Event, Record, Via};
pub use reader::{Reader, Summary};
pub use verify::verify;
pub use writer::Log;

use crate::host::runs::RunId;

const VERSION: u32 = 1;
const LOG_FILE: &str = "audit.jsonl";
const HEAD_FILE: &str = "audit.head";

/// The end of the hash chain. It is kept in a file beside the log, because the chain alone cannot
/// show that the log was truncated.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Head {
    version: u32,
    records: u64,
    /// The SHA-256 of the last line, without its line break.
    hash: String,
    /// The exit status, once the run has ended.
    status: Option<u8>,
}

impl Head {
    /// The chain starts from the run's id, so that one run's log cannot pass for another's.
    fn start(run: &RunId) -> Self {
        Self {
            version: VERSION,
            records: 0,
            hash: crate::base::token::sha256(run.to_string().as_bytes()),
            status: None,
        }
    }

    fn advance(&mut self, line: &[u8]) {
        self.records += 1;
        self.hash = crate::base::token::sha256(line);
    }
}

/// JSON on one line that is safe to print: serde escapes only the controls below the space.
pub fn inert_json(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\x7f' && crate::base::text::needs_escape(c) {
            let mut buffer = [0; 2];
            let units = c.encode_utf16(&mut buffer).iter();
            line.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(c);
        }
    }
    Ok(line)
}
