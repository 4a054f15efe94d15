//! Long work on many files: bounded, spread over the cores, and with a progress bar once it proves slow.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::report::shortened;
use crate::base::text::printable_path;

/// Fewer items than this are done before a thread would have started.
const WORTH_THREADS: usize = 32;
const MOST_THREADS: usize = 8;
const QUIET_FOR: Duration = Duration::from_millis(400);
const REDRAW_MILLIS: u64 = 100;
const BAR_WIDTH: u64 = 24;

/// The results come in no fixed order. No thread outlives the call.
pub fn spread<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    if items.len() < WORTH_THREADS {
        return items.into_iter().map(work).collect();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let queue = Mutex::new(items.into_iter());
    let drain = || {
        let next = || queue.lock().ok()?.next();
        std::iter::from_fn(next).map(&work).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(MOST_THREADS))
            .map(|_| scope.spawn(drain))
            .collect();
        let mut results = drain();
        for other in others {
            results.extend(
                other
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    })
}

/// Keeps a flood of files from taking all of this process's memory.
#[derive(Default)]
pub struct Budget(u64);

impl Budget {
    /// For the paths of all files together: some ten million of the usual length.
    const LIMIT: u64 = 1 << 30;

    pub fn spend(&mut self, folder: &Path, entries: usize) -> Result<()> {
        self.0 += (folder.as_os_str().len() as u64 + 32) * entries as u64;
        ensure!(
            self.0 <= Self::LIMIT,
            "there are too many files: their paths pass the limit of 1 GiB in {}",
            shortened(&printable_path(folder))
        );
        Ok(())
    }
}

pub struct Progress {
    label: &'static str,
    total: u64,
    done: AtomicU64,
    started: Instant,
    /// Milliseconds from the start to the last drawing; 0 if there was none.
    drawn: AtomicU64,
}

impl Progress {
    pub fn new(label: &'static str, total_bytes: u64) -> Self {
        Self {
            label,
            total: total_bytes.max(1),
            done: AtomicU64::new(0),
            started: Instant::now(),
            drawn: AtomicU64::new(0),
        }
    }

    pub fn advance(&self, bytes: u64) {
        let done = (self.done.fetch_add(bytes, Relaxed) + bytes).min(self.total);
        let elapsed = self.started.elapsed();
        let now = elapsed.as_millis() as u64;
        if elapsed < QUIET_FOR || now < self.drawn.load(Relaxed) + REDRAW_MILLIS {
            return;
        }
        self.drawn.store(now, Relaxed);
        draw(&format!(
            "blindado: {} [{:width$}] {} of {}",
            self.label,
            "#".repeat((done * BAR_WIDTH / self.total) as usize),
            ByteSize(done),
            ByteSize(self.total),
            width = BAR_WIDTH as usize
        ));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.load(Relaxed) != 0 {
            draw("");
        }
    }
}

fn draw(line: &str) {
    if std::io::stderr().is_terminal() {
        let _ = std::io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
    }
}
