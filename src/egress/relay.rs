//! Copying bytes. They are never spliced: the cage could change spliced pages after the check.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const SMALL: usize = 4 * 1024;
const LARGE: usize = 256 * 1024;
/// How long a quiet stream keeps a large buffer.
const LINGER: Duration = Duration::from_secs(1);

/// Copies until `from` ends, and passes the end on. Nothing waits for more, and no pause is too long.
pub async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(SMALL);
    loop {
        let large = buffer.capacity() >= LARGE;
        let read = from.read_buf(&mut buffer);
        let count = if !large {
            read.await?
        } else if let Ok(count) = timeout(LINGER, read).await {
            count?
        } else {
            buffer.shrink_to(SMALL);
            continue;
        };
        if count == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
        if count == buffer.capacity() {
            buffer.reserve_exact(LARGE);
        }
    }
}
