//! The hook's own deadline. Claude Code runs the tool when a hook overstays, so it never does.

use std::time::Duration;

use crate::sys::alarm;

/// For reading the call and deciding it.
const DEADLINE: Duration = Duration::from_secs(5);
/// For an approver's answer.
pub const PATIENCE: Duration = Duration::from_mins(50);

/// Ends the process with the blocking status, unless it is dropped in time.
pub struct Watchdog(());

impl Watchdog {
    pub fn start() -> Self {
        alarm::exit_on_alarm("blindado: denied: no decision within the deadline\n", 2);
        alarm::set(DEADLINE);
        Self(())
    }

    pub fn await_approver(&self) {
        alarm::set(PATIENCE);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        alarm::set(Duration::ZERO);
    }
}
