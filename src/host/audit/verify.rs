//! Checks a log against its chain of hashes and its head.

use anyhow::{Result, ensure};

use super::reader::read_head;
use super::{Event, Head, Reader};
use crate::host::runs::Run;

/// A log in which nothing was found changed.
pub struct Intact {
    pub records: u64,
    /// The hash of the last line, which vouches for all of them.
    pub hash: String,
    /// Whether it records the run's end.
    pub ended: bool,
}

/// The error says what was changed, and where.
pub fn verify(run: &Run) -> Result<Intact> {
    // The head is read before the log, so a log that is still growing can only be ahead of it.
    let active = run.is_active();
    let head = read_head(run)?;
    let mut reader = Reader::open(run)?;
    let (mut chain, mut ended) = (Head::start(&run.id), false);
    while let Some((line, record)) = reader.next_line()? {
        let number = chain.records + 1;
        ensure!(
            record.seq == number,
            "line {number} holds record {}: lines were removed, added or reordered",
            record.seq
        );
        if record.prev != chain.hash {
            ensure!(number > 1, "line 1 was edited, or belongs to another run");
            anyhow::bail!("line {} or line {number} was edited", number - 1);
        }
        chain.advance(&line);
        ensure!(
            number != head.records || chain.hash == head.hash,
            "line {number} was edited"
        );
        ended |= matches!(record.event, Event::End { .. });
    }
    ensure!(
        chain.records >= head.records,
        "the tail was cut: {} of {} records are left",
        chain.records,
        head.records
    );
    // A kill can fall between the writing of a line and that of the head.
    let unwitnessed = chain.records - head.records + u64::from(reader.ends_in_half_a_line());
    ensure!(
        active || unwitnessed <= u64::from(head.status.is_none()),
        "lines were added after line {}",
        head.records
    );
    Ok(Intact {
        records: chain.records,
        hash: chain.hash,
        ended,
    })
}
