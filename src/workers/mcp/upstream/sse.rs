//! Reads a stream of server-sent events.

use std::time::Duration;

use crate::workers::mcp::message::{Buffer, Invalid};

/// Of a line that is not data, this much is read.
const MAX_FIELD: usize = 4096;

#[derive(Default)]
pub struct Events {
    /// The line so far, or only `data:` while the rest goes to `data`.
    line: Vec<u8>,
    data: Buffer,
    after_cr: bool,
    foreign: bool,
    next_id: Option<String>,
    /// Where the stream can be resumed, and how long the server wants the client to wait first.
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

impl Events {
    /// The data of each message that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Result<Vec<u8>, Invalid>> {
        let mut messages = Vec::new();
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let after_cr = std::mem::replace(&mut self.after_cr, piece.ends_with(b"\r"));
            match piece {
                b"\n" if after_cr => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.extend(text);
                    messages.extend(self.end_line());
                }
                text => self.extend(text),
            }
        }
        messages
    }

    /// Forgets the event in which a connection broke.
    pub fn restart(&mut self) {
        *self = Self {
            last_id: self.last_id.take(),
            retry: self.retry,
            ..Self::default()
        };
    }

    fn extend(&mut self, text: &[u8]) {
        let (head, rest) = text.split_at(5_usize.saturating_sub(self.line.len()).min(text.len()));
        self.line.extend(head);
        if self.line == b"data:" {
            self.data.push(rest);
        } else {
            self.line.extend(rest);
            self.line.truncate(MAX_FIELD);
        }
    }

    fn end_line(&mut self) -> Option<Result<Vec<u8>, Invalid>> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            self.last_id = self.next_id.take().or(self.last_id.take());
            let foreign = std::mem::take(&mut self.foreign);
            return self.data.take().filter(|_| !foreign);
        }
        let (name, value) = str::from_utf8(&line).ok()?.split_once(':')?;
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            "data" => self.data.push(b"\n"),
            "event" => self.foreign = !matches!(value, "" | "message"),
            "id" => self.next_id = Some(value.to_owned()),
            "retry" => self.retry = value.parse().ok().map(Duration::from_millis),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_event_streams() {
        let sample = "id: 1\r\nevent: message\nretry: 20\rdata: {\rdata:}\r\n\r\n: c\ndata: é\n\n";
        crate::base::fuzz::bytes(2000, &[sample], |stream| {
            let read = |size| {
                let mut events = Events::default();
                let found = stream.chunks(size).flat_map(|chunk| events.feed(chunk));
                (Vec::from_iter(found.map(Result::ok)), events.last_id)
            };
            let whole = read(usize::MAX);
            assert_eq!(read(1), whole);
            !whole.0.is_empty()
        });
    }
    crate::base::fuzz::target!(fuzz_event_streams);

    #[test]
    fn events_are_the_same_however_the_stream_is_cut() {
        let stream = b": hi\r\nid: 1\r\ndata:\r\n\r\nevent: other\ndata: x\n\n\
            retry: 20\rid: 2\rdata: {\rdata:}\r\rid: 3\ndata: cut";
        for size in 1..stream.len() {
            let mut events = Events::default();
            let found = stream.chunks(size).flat_map(|chunk| events.feed(chunk));
            let found: Vec<_> = found.map(Result::unwrap).collect();
            assert_eq!(found, [b" {\n}\n"]);
            assert_eq!(events.last_id.as_deref(), Some("2"));
            assert_eq!(events.retry, Some(Duration::from_millis(20)));
        }
    }
}
