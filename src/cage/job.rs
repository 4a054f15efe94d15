//! The init's work while the command runs: reaping, and carrying out the supervisor's orders.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{SIGCHLD, SIGTTOU, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::channel::{Channel, Order, Report};
use super::net;
use crate::sys::process::{restore_default, start_job};

/// The command's process group.
pub struct Job {
    leader: Pid,
    /// Kept open, so that the terminal does not hang up when the command closes its streams.
    terminal: Option<OwnedFd>,
    /// Readable when a child has exited or stopped.
    children: SignalFd,
}

impl Job {
    /// Starts the command, in the foreground of `terminal` if there is one.
    pub fn start(command: Command, terminal: Option<OwnedFd>) -> io::Result<Self> {
        // If the launcher's parent ignored SIGCHLD, the kernel would discard the command's status.
        restore_default(&[Signal::CHILD]);
        (SIGCHLD | SIGTTOU).thread_block()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let children = SignalFd::with_flags(&SigSet::from(SIGCHLD), flags)?;
        let foreground = terminal.as_ref().map(OwnedFd::try_clone).transpose()?;
        Ok(Self {
            leader: start_job(command, foreground)?,
            terminal,
            children,
        })
    }

    /// Serves the supervisor and reaps orphans, until the command ends.
    pub fn attend(&self, channel: &Channel, dialer: &Channel) -> Result<u8> {
        let mut dialling = true;
        loop {
            let mut fds = [self.children.as_fd(), channel.as_fd(), dialer.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            retry_on_intr(|| poll(&mut fds[..2 + usize::from(dialling)], None))?;
            let [child_news, ordered, dialled] = fds.map(|fd| !fd.revents().is_empty());
            if child_news {
                self.children.read_signal()?;
                if let Some(status) = self.reap(channel)? {
                    return Ok(status);
                }
            }
            if ordered {
                self.obey(channel.receive()?.context("the supervisor is gone")?.0);
            }
            if dialled {
                match dialer.receive()? {
                    Some((ipv6, _)) => dialer.send(
                        &(),
                        net::tcp_socket(ipv6)
                            .ok()
                            .as_ref()
                            .map(AsFd::as_fd)
                            .as_slice(),
                    )?,
                    None => dialling = false,
                }
            }
        }
    }

    fn reap(&self, channel: &Channel) -> Result<Option<u8>> {
        loop {
            match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(None) | Err(Errno::CHILD) => return Ok(None),
                Ok(Some((pid, _))) if pid != self.leader => {}
                Ok(Some((_, status))) => match status
                    .exit_status()
                    .or(status.terminating_signal().map(|signal| 128 + signal))
                {
                    Some(code) => return Ok(Some(code as u8)),
                    None if self.terminal.is_some() => channel.send(&Report::Stopped, &[])?,
                    None => {}
                },
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn obey(&self, order: Order) {
        match order {
            Order::Signal(number) => {
                if let Some(signal) = Signal::from_named_raw(number) {
                    // The command may have left its group.
                    let _ = process::kill_process_group(self.leader, signal)
                        .or_else(|_| process::kill_process(self.leader, signal));
                }
            }
            Order::Freeze => signal_all(Signal::STOP),
            Order::Thaw => signal_all(Signal::CONT),
            Order::Start => {}
        }
    }
}

/// `kill(-1)`: every other process of this pid namespace.
fn signal_all(signal: Signal) {
    let _ = process::kill_process_group(Pid::INIT, signal);
}

/// Kills and reaps whatever the command left behind.
pub fn end_all() {
    signal_all(Signal::KILL);
    while retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
}
