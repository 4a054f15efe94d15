//! Giving up on a model's host that never answers, which an agent would retry for minutes.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use crate::policy::Endpoint;
use crate::workers::egress::refusal::Refusal;

/// A failure is final once there were this many, or once this long has passed since the first try.
const TRIES: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FirstContact {
    /// When the first failed try began, and how many have failed.
    failures: Mutex<Option<(Instant, u32)>>,
    verdict: SetOnce<Result<(), String>>,
}

impl FirstContact {
    /// Notes how an attempt to connect ended. After one success no failure is final: an outage in
    /// the middle of the work is left to the agent's own retries.
    pub fn note(&self, host: &Endpoint, began: Instant, failure: Option<&Refusal>) {
        let Some(cause) = failure else {
            let _ = self.verdict.set(Ok(()));
            return;
        };
        let mut failures = self.failures.lock().expect("no holder panics");
        let (since, count) = failures.get_or_insert((began, 0));
        *count = count.saturating_add(1);
        if *count >= TRIES || since.elapsed() >= PATIENCE {
            let _ = self.verdict.set(Err(format!(
                "the run was ended, because the model's host {host} cannot be reached: {cause}"
            )));
        }
    }

    /// Never returns once one of the agent's models has been reached.
    pub async fn failed(&self) -> String {
        match self.verdict.wait().await {
            Ok(()) => std::future::pending().await,
            Err(unreachable) => unreachable.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_failure_is_final_unless_the_host_has_answered() {
        let host = Endpoint::parse("model.example.com", 443).unwrap();
        let (long_ago, failure) = (Instant::now() - PATIENCE, Refusal::failure("timed out"));
        let (silent, answered) = (FirstContact::default(), FirstContact::default());
        answered.note(&host, Instant::now(), Some(&failure));
        assert!(answered.verdict.get().is_none());
        answered.note(&host, Instant::now(), None);
        for _ in 0..TRIES {
            answered.note(&host, long_ago, Some(&failure));
        }
        silent.note(&host, long_ago, Some(&failure));
        assert!(answered.verdict.get().unwrap().is_ok() && silent.verdict.get().unwrap().is_err());
    }
}
