//! A deadline that needs no thread.

use std::sync::OnceLock;
use std::time::Duration;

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
    // SAFETY: the handler reads only what was set above, and the set is initialised by sigemptyset.
    unsafe {
        libc::signal(libc::SIGALRM, exit as *const () as libc::sighandler_t);
        // The parent may have blocked it.
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGALRM);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}

/// Replaces the alarm with one in this many whole seconds; zero cancels it.
pub fn set(after: Duration) {
    // SAFETY: it touches no memory.
    unsafe { libc::alarm(after.as_secs() as libc::c_uint) };
}
