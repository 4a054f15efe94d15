//! The pipes of a local server, which carry one message a line.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::ChildStderr;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Arrivals, Channels, GRACE, Outgoing};
use crate::base::text;
use crate::workers::mcp::{Redactor, message};

const KEPT_LINES: usize = 12;
const LINE_BYTES: u64 = 300;

/// Carries messages until the server closes its output. Returns true if it gave up instead, because
/// the output was still open [`GRACE`] after the server's input had ended.
pub async fn relay(
    channels: Channels,
    redactor: Arc<Redactor>,
    stdin: impl AsyncWrite + Unpin,
    stdout: impl AsyncRead + Unpin,
) -> bool {
    let (outgoing, arrivals) = channels.split(redactor);
    let overdue = async {
        write(outgoing, stdin).await;
        sleep(GRACE).await;
    };
    tokio::select! {
        () = read(stdout, &arrivals) => false,
        () = overdue => true,
    }
}

async fn write(mut outgoing: mpsc::Receiver<Outgoing>, mut stdin: impl AsyncWrite + Unpin) {
    while let Some(next) = outgoing.recv().await
        && message::write_line(&mut stdin, &next.message).await.is_ok()
    {}
}

async fn read(stdout: impl AsyncRead + Unpin, arrivals: &Arrivals) {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    while let Some(line) = message::read_line(&mut stdout).await {
        arrivals.send(arrivals.parse(line)).await;
    }
}

/// Reads a server's stderr to its end, and returns the last lines. It is not passed on, because it
/// would be written over the agent's screen.
pub async fn last_lines(stderr: ChildStderr, redactor: &Redactor) -> String {
    let (mut stderr, mut lines) = (BufReader::new(stderr), VecDeque::new());
    loop {
        let mut line = Vec::new();
        let mut piece = (&mut stderr).take(LINE_BYTES);
        if !matches!(piece.read_until(b'\n', &mut line).await, Ok(1..)) {
            let all = redactor.hide(lines.into_iter().flatten().collect());
            return text::printable_block(&String::from_utf8_lossy(&all));
        }
        lines.push_back(line);
        lines.drain(..lines.len().saturating_sub(KEPT_LINES));
    }
}
