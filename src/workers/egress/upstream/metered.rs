//! The stream under every upstream connection: it asks the gate before each write, and counts.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::policy::Endpoint;
use crate::workers::monitor::{Connected, Monitor, Report};
use crate::workers::net::Stream;

pub const CLOSED: &str = "a secret was read in this run, so outside hosts are closed";

/// The open connections, each of which is logged once: when it ends, or when the run does.
pub struct ConnectionLog {
    monitor: Monitor,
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

impl ConnectionLog {
    pub fn new(monitor: Monitor) -> Arc<Self> {
        Arc::new(Self {
            monitor,
            open: Mutex::default(),
            next: AtomicU64::default(),
        })
    }

    pub fn log_all(&self) {
        let open = std::mem::take(&mut *self.open.lock().unwrap());
        open.values().for_each(|meter| self.log(meter));
    }

    pub fn open(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        inspected: bool,
        connected: Connected,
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
            stream: connected.stream,
            connections: self.clone(),
            meter,
            _lease: connected.lease,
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

pub struct Upstream {
    stream: Box<dyn Stream>,
    connections: Arc<ConnectionLog>,
    meter: Arc<Meter>,
    _lease: Option<std::os::fd::OwnedFd>,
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
        // The bytes have already been read from the cage, so the gate knows of every secret that was
        // opened before they were made.
        if !self
            .connections
            .monitor
            .may_send(Some(&self.meter.endpoint))
        {
            return Poll::Ready(Err(io::Error::other(CLOSED)));
        }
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
