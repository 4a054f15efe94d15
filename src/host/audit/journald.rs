//! A copy of each record for the systemd journal, in its native protocol.

use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Event, Record};
use crate::base::text::{printable, warn};
use crate::host::runs::RunId;
use crate::policy::Verdict;

const SOCKET: &str = "/run/systemd/journal/socket";
/// How long the run waits for a journal that has fallen behind, once.
const PATIENCE: Duration = Duration::from_secs(2);
/// Together these keep an entry within one datagram.
const MESSAGE_LIMIT: usize = 2000;
const RECORD_LIMIT: usize = 128 << 10;
const WARNING: u8 = 4;
const INFO: u8 = 6;

pub struct Journald {
    socket: UnixDatagram,
    run: RunId,
    has_lost: bool,
}

impl Journald {
    pub fn connect(run: &RunId) -> Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket
            .connect(SOCKET)
            .with_context(|| format!("cannot log to the journal, at {SOCKET}"))?;
        Ok(Self {
            socket,
            run: run.clone(),
            has_lost: false,
        })
    }

    /// `line` is the record as the log has it, and `head` its hash. The log is the record that
    /// counts, so a journal that fails stops nothing.
    pub fn send(&mut self, record: &Record, line: &str, head: &str) {
        let entry = self.entry(record, line, head);
        let sent = loop {
            match self.socket.send(entry.as_bytes()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => break sent,
            }
        };
        if let Err(error) = sent
            && !std::mem::replace(&mut self.has_lost, true)
        {
            let _ = self.socket.set_nonblocking(true);
            warn(format!(
                "the journal is losing records ({error}); `blindado log {}` has them all",
                self.run
            ));
        }
    }

    /// One journal entry. No value holds a line break, so none can inject a field.
    fn entry(&self, record: &Record, line: &str, head: &str) -> String {
        let label = record.event.label();
        let priority = match &record.event {
            Event::Decision {
                verdict: Verdict::Deny,
                ..
            }
            | Event::Refusal { .. }
            | Event::TouchedSecret { .. }
            | Event::Dropped { .. }
            | Event::End { status: 1.. } => WARNING,
            _ => INFO,
        };
        let detail = printable(&record.event.detail());
        let detail = &detail[..detail.floor_char_boundary(MESSAGE_LIMIT)];
        let source = match record.reported_by_agent {
            true => " (reported by the agent)",
            false => "",
        };
        let mut entry = format!(
            "MESSAGE={label}{source}: {detail}\nPRIORITY={priority}\nSYSLOG_IDENTIFIER=blindado\n\
             BLINDADO_RUN={}\nBLINDADO_EVENT={label}\nBLINDADO_HEAD={head}\n",
            self.run
        );
        if line.len() <= RECORD_LIMIT {
            entry += &format!("BLINDADO_RECORD={line}\n");
        }
        entry
    }
}
