//! The owner's terminal, which the cage never holds: it gets a pty of its own, and this relays.

pub mod clipboard;
mod filter;
#[cfg(test)]
mod fuzz;
mod gestures;
mod modes;
mod prompt;
mod relay;

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, OptionalActions, Termios};

pub use gestures::Gestures;
pub use relay::{Clipboard, Relay};

use crate::base::handles::proc_name;

pub struct Terminal {
    /// Opened anew, so that O_NONBLOCK is not shared with the shell.
    tty: OwnedFd,
    /// Whether keys are the command's; they are not when only stderr is the terminal.
    takes_keys: bool,
    /// Whether the command's stdout goes elsewhere, so that another program may write here too.
    shared: bool,
    /// The owner's settings, while ours are in force.
    saved: Option<Termios>,
}

impl Terminal {
    /// The terminal on stdin, stdout or stderr.
    pub fn find() -> Result<Option<Self>> {
        let streams = [
            rustix::stdio::stdin(),
            rustix::stdio::stdout(),
            rustix::stdio::stderr(),
        ];
        let Some(stream) = streams.into_iter().find(IsTerminal::is_terminal) else {
            return Ok(None);
        };
        // After `su`, the device belongs to another user, but /dev/tty still opens.
        let path = match termios::tcgetsid(stream) {
            Ok(_) => "/dev/tty".into(),
            Err(_) => proc_name(&stream),
        };
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let tty =
            rustix::fs::open(path, flags, Mode::empty()).context("cannot open the terminal")?;
        let shared = !streams[1].is_terminal();
        Ok(Some(Self {
            tty,
            takes_keys: streams[0].is_terminal() || !shared,
            shared,
            saved: None,
        }))
    }

    /// Whether somebody can answer here now.
    pub fn has_keyboard(&self) -> bool {
        self.takes_keys
            && termios::tcgetpgrp(&self.tty)
                .ok()
                .is_none_or(|group| group == rustix::process::getpgrp())
    }

    fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    /// Passes every key through untouched, if the keyboard is ours.
    fn enter_raw(&mut self) -> io::Result<()> {
        if self.has_keyboard() {
            let saved = self
                .saved
                .take()
                .map_or_else(|| termios::tcgetattr(&self.tty), Ok)?;
            let mut raw = saved.clone();
            raw.make_raw();
            if self.shared {
                raw.output_modes = saved.output_modes;
            }
            self.saved = Some(saved);
            termios::tcsetattr(&self.tty, OptionalActions::Now, &raw)?;
        }
        Ok(())
    }

    /// Restores the owner's settings, and drops unread input: the terminal's answers to the agent's
    /// queries must not reach the shell.
    fn leave_raw(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ = termios::tcsetattr(&self.tty, OptionalActions::Flush, &saved);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leave_raw();
    }
}
