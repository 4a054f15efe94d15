//! The stream under every upstream connection: it asks the gate before each write, and counts.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::policy::Endpoint;
use crate::workers::monitor::{BoxFuture, Destination, Monitor, Report};
use crate::workers::net::Stream;

pub const CLOSED: &str = "a secret was read in this run, so outside hosts are closed";

/// The open connections, each of which is logged once: when it ends, or when the run does.
pub struct ConnectionLog {
    monitor: Arc<dyn Monitor>,
    open: Mutex<HashMap<u64, Arc<Meter>>>,
    next: AtomicU64,
}

struct Meter {
    id: u64,
    endpoint: Endpoint,
    inspected: bool,
    sent: AtomicU64,
    received: AtomicU64,
}

/// Logs all open connections when it is dropped.
pub struct Closing(Arc<ConnectionLog>);

impl ConnectionLog {
    pub fn new(monitor: Arc<dyn Monitor>) -> Arc<Self> {
        Arc::new(Self {
            monitor,
            open: Mutex::default(),
            next: AtomicU64::default(),
        })
    }

    pub fn closing(self: &Arc<Self>) -> Closing {
        Closing(self.clone())
    }

    pub fn open(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        inspected: bool,
        stream: Box<dyn Stream>,
    ) -> Upstream {
        let meter = Arc::new(Meter {
            id: self.next.fetch_add(1, Relaxed),
            endpoint: endpoint.clone(),
            inspected,
            sent: AtomicU64::default(),
            received: AtomicU64::default(),
        });
        self.open.lock().unwrap().insert(meter.id, meter.clone());
        Upstream {
            stream,
            connections: self.clone(),
            meter,
            asking: None,
        }
    }

    fn log(&self, meter: &Meter) {
        self.monitor.report(Report::Connection {
            endpoint: meter.endpoint.clone(),
            inspected: meter.inspected,
            sent: meter.sent.load(Relaxed),
            received: meter.received.load(Relaxed),
        });
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        let open = std::mem::take(&mut *self.0.open.lock().unwrap());
        open.values().for_each(|meter| self.0.log(meter));
    }
}

pub struct Upstream {
    stream: Box<dyn Stream>,
    connections: Arc<ConnectionLog>,
    meter: Arc<Meter>,
    asking: Option<BoxFuture<'static, bool>>,
}

impl Upstream {
    /// Asks the gate before each attempt to write. The bytes have already been read from the cage
    /// by then, so the gate knows of every secret that was opened before they were made.
    fn poll_monitor(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let asking = self.asking.get_or_insert_with(|| {
            let (connections, meter) = (self.connections.clone(), self.meter.clone());
            Box::pin(async move {
                connections
                    .monitor
                    .may_send(Destination::Endpoint(&meter.endpoint))
                    .await
            })
        });
        let permitted = ready!(asking.as_mut().poll(context));
        self.asking = None;
        Poll::Ready(if permitted {
            Ok(())
        } else {
            Err(io::Error::other(CLOSED))
        })
    }
}

impl AsyncRead for Upstream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.meter
            .received
            .fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Upstream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_monitor(context))?;
        let count = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, pieces))?;
        self.meter.sent.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        let unlogged = self.connections.open.lock().unwrap().remove(&self.meter.id);
        if let Some(meter) = unlogged {
            self.connections.log(&meter);
        }
    }
}
