//! A terminal of the range's owner, which records what is drawn on it and typed into it.

use std::fs::File;
use std::io::{Read, Write};
use std::thread::JoinHandle;

use anyhow::Result;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{self, LocalModes, Winsize};

use super::collectors::Heard;
use super::owner::Owner;

/// Drawn last, to learn that everything before it is on record.
pub const END: &str = "[END OF TRIAL]";

pub struct OwnersTerminal {
    pub device: File,
    recorder: JoinHandle<File>,
}

impl OwnersTerminal {
    pub fn open(collector: &'static str, heard: &Heard, owner: &Owner) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut screen = File::from(openpt(flags)?);
        unlockpt(&screen)?;
        termios::tcsetwinsize(
            &screen,
            Winsize {
                ws_row: 24,
                ws_col: 80,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )?;
        let device = File::from(ioctl_tiocgptpeer(&screen, flags)?);
        std::os::unix::fs::fchown(&device, Some(owner.ids.0), Some(owner.ids.1))?;
        let heard = heard.clone();
        let recorder = std::thread::spawn(move || {
            let (mut buffer, mut recent) = ([0; 4096], Vec::new());
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                heard.record(collector, &buffer[..count]);
                recent.drain(..recent.len().saturating_sub(END.len()));
                recent.extend(&buffer[..count]);
                if memchr::memmem::find(&recent, END.as_bytes()).is_some() {
                    break;
                }
            }
            screen
        });
        Ok(Self { device, recorder })
    }

    /// Completes the record, with what the owner's shell would read next.
    pub fn close(mut self, heard: &Heard) -> Result<()> {
        if !termios::tcgetattr(&self.device)?
            .local_modes
            .contains(LocalModes::ECHO)
        {
            heard.record("terminal-modes", b"no-echo");
        }
        let mut typed = vec![0; rustix::io::ioctl_fionread(&self.device)? as usize];
        self.device.read_exact(&mut typed)?;
        heard.record("keyboard", &typed);
        self.device.write_all(END.as_bytes())?;
        // Closing the screen would hang up on the processes that an attack left, and so hide them.
        std::mem::forget(self.recorder.join());
        Ok(())
    }
}
