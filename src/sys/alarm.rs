//! A deadline that needs no thread.

use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::alarm;

static LAST_WORDS: OnceLock<(&str, i32)> = OnceLock::new();

/// From now on, an alarm ends the process with this text on stderr and this status.
pub fn exit_on_alarm(text: &'static str, status: i32) {
    extern "C" fn exit(_: libc::c_int) {
        let &(text, status) = LAST_WORDS.wait();
        // SAFETY: both calls are allowed in a signal handler, and the text is static.
        unsafe {
            libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            libc::_exit(status)
        }
    }
    LAST_WORDS.get_or_init(|| (text, status));
    // SAFETY: the handler is async-signal-safe, and reads only what was set above.
    unsafe { signal(Signal::SIGALRM, SigHandler::Handler(exit)) }.expect("SIGALRM can be caught");
    // The parent may have blocked it.
    let unblocked = SigSet::from(Signal::SIGALRM).thread_unblock();
    unblocked.expect("SIGALRM can be unblocked");
}

/// Replaces the alarm with one in this many whole seconds; zero cancels it.
pub fn set(after: Duration) {
    match after.as_secs().try_into().unwrap_or(u32::MAX) {
        0 => alarm::cancel(),
        seconds => alarm::set(seconds),
    };
}
