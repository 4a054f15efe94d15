//! The command's stdin, stdout and stderr.
//!
//! A terminal becomes the cage's own, and pipes stay pipes. A file or a network socket is relayed
//! through a pipe: given its descriptor, the agent could reopen, truncate or redirect it. So is
//! a pipe on stdin; [`Feed`] says why.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{Builder, JoinHandle};

use anyhow::Result;
use rustix::fs::{FileType, Gid, Stat, Uid, fchown, fstat, fstatfs, makedev};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::client::Client;
use super::feed::Feed;
use crate::base::stream;

const PIPEFS_MAGIC: i64 = 0x5049_5045;

pub struct Streams {
    pub on_terminal: [bool; 3],
    input: Option<Feed>,
    outputs: Vec<(io::PipeReader, File)>,
    to_client: Option<JoinHandle<io::Result<()>>>,
}

impl Streams {
    /// Also returns what the cage gets for each stream that is no terminal. `own_stdin` says that
    /// stdin was made for this run, and has no other reader.
    pub fn new(
        dedicated: Option<(u32, u32)>,
        own_stdin: bool,
        client: Option<&Client>,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        let (relayed, to_client) = client.map(Client::relay).transpose()?.unzip();
        let [input, output] = match &relayed {
            Some([input, output]) => [input.as_fd(), output.as_fd()],
            None => [rustix::stdio::stdin(), rustix::stdio::stdout()],
        };
        let (ours, own_stdin) = (
            [input, output, rustix::stdio::stderr()],
            own_stdin || client.is_some(),
        );
        let mut streams = Self {
            on_terminal: ours.map(|fd| fd.is_terminal()),
            input: None,
            outputs: Vec::new(),
            to_client,
        };
        let mut passed: Vec<OwnedFd> = Vec::new();
        let identity = |fd: BorrowedFd<'_>| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino)).ok();
        for (index, fd) in ours
            .into_iter()
            .enumerate()
            .filter(|(_, fd)| !fd.is_terminal())
        {
            let own = fd.try_clone_to_owned()?;
            let is_shared_input = index == 0 && !own_stdin && is_pipe(fd);
            let theirs = if can_pass(fd, &fstat(fd)?) && !is_shared_input {
                own
            } else if index == 0 {
                let (feed, reader) = Feed::new(own.into())?;
                streams.input = Some(feed);
                reader.into()
            } else if let Some(stdout) = passed
                .last()
                .filter(|_| index == 2 && identity(ours[1]) == identity(fd))
            {
                // One pipe for both keeps their order.
                stdout.try_clone()?
            } else {
                let (reader, writer) = io::pipe()?;
                streams.outputs.push((reader, own.into()));
                writer.into()
            };
            // Opening /dev/stdout checks the owner of the pipe.
            if let Some((uid, gid)) = dedicated.filter(|_| is_pipe(&theirs)) {
                match fchown(&theirs, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid))) {
                    // Another user's pipe, which the owner could not reopen either.
                    Err(rustix::io::Errno::PERM) => {}
                    given => given?,
                }
            }
            passed.push(theirs);
        }
        Ok((streams, passed))
    }

    /// Starts a thread for each stream that is relayed.
    pub fn relay(self) -> io::Result<Relays> {
        let (mut threads, mut stop_feed) = (Vec::from_iter(self.to_client), None);
        if let Some(feed) = self.input {
            let (stop, writer) = io::pipe()?;
            stop_feed = Some(writer);
            threads.push(Builder::new().spawn(move || feed.run(stop.as_fd()))?);
        }
        for (pipe, sink) in self.outputs {
            // On an error the pipe closes, and the command sees that its output failed.
            threads.push(Builder::new().spawn(move || stream::copy(pipe, sink))?);
        }
        Ok(Relays { threads, stop_feed })
    }
}

pub struct Relays {
    threads: Vec<JoinHandle<io::Result<()>>>,
    /// Closing it stops the thread that feeds stdin.
    stop_feed: Option<io::PipeWriter>,
}

impl Relays {
    /// Waits until the last output is written. The cage must have ended.
    pub fn finish(self) {
        drop(self.stop_feed);
        for thread in self.threads {
            let _ = thread.join();
        }
    }
}

/// Whether the descriptor gives nothing but its stream of bytes.
fn can_pass(fd: BorrowedFd<'_>, stat: &Stat) -> bool {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Fifo => is_pipe(fd),
        FileType::CharacterDevice => stat.st_rdev == makedev(1, 3),
        FileType::Socket => {
            sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX)
                && sockopt::socket_type(fd) == Ok(SocketType::STREAM)
                && rustix::net::getpeername(fd).is_ok()
        }
        _ => false,
    }
}

fn is_pipe(fd: impl AsFd) -> bool {
    fstatfs(fd).is_ok_and(|found| found.f_type == PIPEFS_MAGIC)
}
