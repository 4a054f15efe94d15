//! Copying bytes. They are never spliced: the cage could change spliced pages after the check.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::workers::net::MAX_HEAD;

const SMALL: usize = 4 * 1024;
/// How long a quiet stream keeps a large buffer.
const LINGER: Duration = Duration::from_secs(1);
/// How many streams may have a buffer of each size. All others get [`LEAST`].
static SIZES: [(Semaphore, usize); 2] = [
    (Semaphore::const_new(16), 256 << 10),
    (Semaphore::const_new(64), MAX_HEAD),
];
const LEAST: usize = 16 << 10;

/// A stream's allowance for buffering. Large buffers are faster, but only a few streams get one:
/// otherwise a cage could fill one on every connection, by writing to a server that does not read.
pub struct Room(Option<(SemaphorePermit<'static>, usize)>);

impl Room {
    pub fn take() -> Self {
        Self(
            SIZES
                .iter()
                .find_map(|(free, bytes)| Some((free.try_acquire().ok()?, *bytes))),
        )
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(LEAST, |(_, bytes)| *bytes)
    }
}

/// Copies until `from` ends, and then shuts `to` down. Each read is written at once, and there is
/// no idle timeout.
pub async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(SMALL);
    let mut room = None;
    loop {
        let read = from.read_buf(&mut buffer);
        let count = if room.is_none() {
            read.await?
        } else if let Ok(count) = timeout(LINGER, read).await {
            count?
        } else {
            buffer.shrink_to(SMALL);
            room = None;
            continue;
        };
        if count == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
        if count == buffer.capacity() {
            buffer.reserve_exact(room.get_or_insert_with(Room::take).bytes());
        }
    }
}
