//! The memory that the messages of all of this process's gateways may take together.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const BUDGET: usize = 48 << 20;
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// A part of the budget, given back when it is dropped.
#[derive(Debug, Default)]
pub struct Share(usize);

impl Share {
    /// Fails rather than waits. Waiting could deadlock, because the holders of the budget may be
    /// waiting for this message.
    pub fn grow(&mut self, bytes: usize) -> Result<(), String> {
        let with_ours = |taken: usize| Some(taken + bytes).filter(|sum| *sum <= BUDGET);
        if TAKEN.fetch_update(Relaxed, Relaxed, with_ours).is_err() {
            return Err(format!(
                "this message and those that wait would take more than {} MiB of memory",
                BUDGET >> 20
            ));
        }
        self.0 += bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}
