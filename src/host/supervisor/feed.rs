//! Feeds the owner's stdin to the command through a pipe of the cage's own.
//!
//! Whoever holds one end of a pipe can open the other through /proc, and the owner's may be the one
//! from which their shell reads its script. For that same shell, and for `while read` loops, input
//! is taken from the source only once the command has read it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionbio, ioctl_fionread, retry_on_intr};
use rustix::pipe::{PIPE_BUF, SpliceFlags, fcntl_setpipe_size, splice, tee};

/// A command that has read this much is taken to want the rest, and is fed ahead.
const STREAMING: usize = 64 << 10;

enum Source {
    /// Holds /dev/null, into which the bytes that the command has read are discarded.
    Pipe(File),
    File,
    /// A socket or a device, which cannot be read without consuming the bytes.
    Stream,
}

pub struct Feed {
    input: File,
    source: Source,
    pipe: PipeWriter,
}

impl Feed {
    /// Also returns the command's end.
    pub fn new(input: File) -> io::Result<(Self, PipeReader)> {
        let source = match input.metadata()?.file_type() {
            kind if kind.is_fifo() => Source::Pipe(File::options().write(true).open("/dev/null")?),
            kind if kind.is_file() => Source::File,
            _ => Source::Stream,
        };
        let (reader, pipe) = io::pipe()?;
        // A pipe with one buffer polls as writable only when the command has emptied it.
        fcntl_setpipe_size(&pipe, PIPE_BUF)?;
        ioctl_fionbio(&pipe, true)?;
        Ok((
            Self {
                input,
                source,
                pipe,
            },
            reader,
        ))
    }

    /// Feeds until the input ends, the command closes its end, or `stop` is readable.
    pub fn run(mut self, stop: BorrowedFd<'_>) -> io::Result<()> {
        let mut fed = 0;
        while ready(&self.input, PollFlags::IN, stop)? {
            let offered = match self.offer() {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                offered => offered?,
            };
            if !ready(&self.pipe, PollFlags::OUT, stop)? {
                return self.take(offered.saturating_sub(ioctl_fionread(&self.pipe)? as usize));
            }
            self.take(offered)?;
            if (fed..fed + offered).contains(&STREAMING) {
                // This fails beyond the user's limit of pipe buffers, which only costs speed.
                let _ = fcntl_setpipe_size(&self.pipe, 4 * STREAMING);
            }
            fed += offered;
        }
        Ok(())
    }

    /// Copies input into the command's pipe, if possible without consuming it.
    fn offer(&mut self) -> io::Result<usize> {
        let mut block = [0; PIPE_BUF];
        let length = match self.source {
            Source::Pipe(_) => {
                return Ok(tee(
                    &self.input,
                    &self.pipe,
                    STREAMING,
                    SpliceFlags::NONBLOCK,
                )?);
            }
            Source::File => self
                .input
                .read_at(&mut block, (&self.input).stream_position()?)?,
            Source::Stream => self.input.read(&mut block)?,
        };
        self.pipe.write(&block[..length])
    }

    /// Consumes input that the command has read.
    fn take(&mut self, count: usize) -> io::Result<()> {
        match &self.source {
            Source::Pipe(sink) => drop(splice(
                &self.input,
                None,
                sink,
                None,
                count,
                SpliceFlags::NONBLOCK,
            )?),
            Source::File => self.input.seek_relative(count as i64)?,
            Source::Stream => {}
        }
        Ok(())
    }
}

/// Waits for `fd`. False if it has failed, or if it is time to stop.
fn ready(fd: &impl AsFd, event: PollFlags, stop: BorrowedFd<'_>) -> io::Result<bool> {
    let mut fds = [PollFd::new(fd, event), PollFd::new(&stop, PollFlags::IN)];
    retry_on_intr(|| poll(&mut fds, None))?;
    Ok(fds[1].revents().is_empty() && !fds[0].revents().contains(PollFlags::ERR))
}
