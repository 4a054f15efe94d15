//! The pipes of a local server, which carry one message a line.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{Arrivals, Channels, GRACE, Outgoing};
use crate::workers::mcp::{Redactor, message};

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
