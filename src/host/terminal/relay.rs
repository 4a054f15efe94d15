//! Moves bytes between the owner's terminal and the cage's, and puts questions to the owner.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::io::Errno;
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{self, OptionalActions, QueueSelector};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::filter::Filter;
use super::prompt::Prompt;
use super::{Gestures, Terminal};
use crate::host::gate::{Choice, Question};
use crate::sys::reactor::register;

const CHUNK: usize = 16 << 10;
/// The most input that is buffered for the command. Beyond it, the keyboard is not read.
const MAX_TYPED: usize = 1 << 20;

/// The relay's ends of the clipboard.
pub struct Clipboard {
    pub gestures: Arc<Gestures>,
    pub wishes: mpsc::Sender<Vec<u8>>,
    pub granted: mpsc::Receiver<Vec<u8>>,
}

pub struct Relay {
    terminal: Terminal,
    tty: AsyncFd<OwnedFd>,
    master: AsyncFd<OwnedFd>,
    master_open: bool,
    filter: Filter,
    to_owner: Vec<u8>,
    to_cage: Vec<u8>,
    questions: mpsc::Receiver<Question>,
    clipboard: Clipboard,
    /// While a question is open, the cage's output waits and the cage gets no keys.
    prompt: Option<Prompt>,
    /// Until this instant the cage's pty is one column narrower, so that SIGWINCH makes its program redraw.
    nudged_until: Option<Instant>,
    resized: unix::Signal,
    continued: unix::Signal,
}

impl Relay {
    pub fn new(
        mut terminal: Terminal,
        master: OwnedFd,
        questions: mpsc::Receiver<Question>,
        clipboard: Clipboard,
    ) -> Result<Self> {
        // While this job is in the background, the terminal has the settings of the shell's line editor.
        if terminal.has_keyboard() {
            termios::tcsetattr(
                &master,
                OptionalActions::Now,
                &termios::tcgetattr(&terminal.tty)?,
            )?;
        }
        rustix::io::ioctl_fionbio(&master, true)?;
        terminal.enter_raw()?;
        let relay = Self {
            tty: register(terminal.tty.try_clone()?)?,
            terminal,
            master: register(master)?,
            master_open: true,
            filter: Filter::default(),
            to_owner: Vec::new(),
            to_cage: Vec::new(),
            questions,
            clipboard,
            prompt: None,
            nudged_until: None,
            resized: unix::signal(SignalKind::window_change())?,
            continued: unix::signal(SignalKind::from_raw(libc::SIGCONT))?,
        };
        relay.copy_size();
        Ok(relay)
    }

    /// Relays until the owner's terminal is gone. Cancelling it loses nothing.
    pub async fn run(&mut self) {
        while self.step().await.is_some() {}
    }

    async fn step(&mut self) -> Option<()> {
        let (mut keys, mut output) = ([0; 4096], [0; CHUNK]);
        let (asking, raw) = (self.prompt.is_some(), self.terminal.is_raw());
        let withdrawn = async { self.prompt.as_mut()?.withdrawn().await };
        tokio::select! {
            read = read(&self.tty, &mut keys), if raw && (asking || self.to_cage.len() < MAX_TYPED) => self.take_keys(&keys[..read?]),
            read = read(&self.master, &mut output), if self.master_open && !asking && self.to_owner.is_empty() => match read {
                Some(count) => self.take_output(&output[..count]),
                None => self.master_open = false,
            },
            written = write(&self.tty, &self.to_owner), if !self.to_owner.is_empty() => drop(self.to_owner.drain(..written?)),
            written = write(&self.master, &self.to_cage), if !self.to_cage.is_empty() => {
                self.to_cage.drain(..written.unwrap_or(self.to_cage.len()));
            }
            Some(question) = self.questions.recv(), if raw && !asking => {
                let _ = termios::tcflush(&self.terminal.tty, QueueSelector::IFlush);
                let prompt = Prompt::new(question, self.filter.modes.alternate_screen());
                self.to_owner.extend(prompt.open(self.size()));
                self.prompt = Some(prompt);
            }
            Some(sequence) = self.clipboard.granted.recv() => self.to_owner.extend(sequence),
            Some(()) = withdrawn => self.close_prompt(None),
            () = sleep_until(self.nudged_until.unwrap_or_else(Instant::now)), if self.nudged_until.is_some() => {
                self.nudged_until = None;
                self.copy_size();
            }
            _ = self.resized.recv() => self.copy_size(),
            _ = self.continued.recv() => self.resume(),
            // A shell sends no signal when it brings a running job to the foreground.
            () = sleep(Duration::from_millis(200)), if !raw && self.terminal.takes_keys => self.resume(),
        }
        Some(())
    }

    fn take_output(&mut self, output: &[u8]) {
        self.filter.pass(output, &mut self.to_owner);
        // A wish that comes while another is being decided is dropped.
        if let Some(wish) = self.filter.copied.take() {
            let _ = self.clipboard.wishes.try_send(wish);
        }
    }

    fn take_keys(&mut self, keys: &[u8]) {
        match &mut self.prompt {
            None => {
                self.clipboard.gestures.observe(keys);
                self.to_cage.extend(keys);
            }
            Some(prompt) => {
                if let Some(answer) = prompt.take_keys(keys, &mut self.to_owner) {
                    self.close_prompt(Some(answer));
                }
            }
        }
    }

    fn close_prompt(&mut self, answer: Option<Choice>) {
        let Some(prompt) = self.prompt.take() else {
            return;
        };
        self.to_owner.extend(prompt.close(answer));
        // The question was drawn over a program on the alternate screen. A change of size makes it redraw.
        if self.filter.modes.alternate_screen() {
            self.nudged_until = Some(Instant::now() + Duration::from_millis(150));
            self.copy_size();
        }
    }

    fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(&self.terminal.tty)
            .ok()
            .filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
    }

    fn copy_size(&self) {
        if let Ok(mut size) = termios::tcgetwinsize(&self.terminal.tty) {
            size.ws_col = size
                .ws_col
                .saturating_sub(self.nudged_until.is_some().into());
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    fn resume(&mut self) {
        let _ = self.terminal.enter_raw();
        self.copy_size();
    }

    /// Hands the terminal back and stops this job, as the command did. Returns when it is continued.
    pub async fn suspend(&mut self) {
        self.hand_back().await;
        let _ = kill_current_process_group(Signal::TSTP);
        self.resume();
    }

    /// Shows the cage's last output, and leaves the terminal as it was found.
    pub async fn finish(mut self) {
        self.hand_back().await;
    }

    async fn hand_back(&mut self) {
        self.close_prompt(None);
        let mut output = [0; CHUNK];
        // A pty holds less than this, so a writer that goes on cannot keep us here.
        for _ in 0..64 {
            let Ok(count @ 1..) = rustix::io::read(&self.master, &mut output) else {
                break;
            };
            self.filter.pass(&output[..count], &mut self.to_owner);
        }
        self.to_owner.extend(self.filter.modes.reset());
        let queried = std::mem::take(&mut self.filter.queried) && self.terminal.is_raw();
        if queried {
            // Terminals answer in order, so the answer to this comes after all that the agent asked for.
            self.to_owner.extend(b"\x1b[5n");
        }
        while let Some(count @ 1..) = write(&self.tty, &self.to_owner).await {
            self.to_owner.drain(..count);
        }
        if queried {
            let _ = timeout(Duration::from_millis(500), self.discard_answers()).await;
        }
        self.terminal.leave_raw();
    }

    async fn discard_answers(&self) {
        let (mut answers, mut chunk) = (Vec::new(), [0; 4096]);
        while let Some(count) = read(&self.tty, &mut chunk).await {
            answers.extend(&chunk[..count]);
            if answers.ends_with(b"\x1b[0n") {
                return;
            }
        }
    }
}

/// None at the end of the stream, which a pty reports as an error.
async fn read(fd: &AsyncFd<OwnedFd>, buffer: &mut [u8]) -> Option<usize> {
    fd.async_io(Interest::READABLE, |fd| {
        Ok(rustix::io::read(fd, &mut *buffer)?)
    })
    .await
    .ok()
    .filter(|&count| count > 0)
}

async fn write(fd: &AsyncFd<OwnedFd>, bytes: &[u8]) -> Option<usize> {
    if bytes.is_empty() {
        return Some(0);
    }
    let attempt = |fd: &OwnedFd| match rustix::io::write(fd, bytes) {
        Err(Errno::INTR) => Ok(0),
        written => Ok(written?),
    };
    fd.async_io(Interest::WRITABLE, attempt).await.ok()
}
