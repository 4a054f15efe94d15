//! The private socket between the supervisor and the cage's init: messages with descriptors.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most descriptors that the kernel passes in one message.
const MAX_FDS: usize = 253;
const MAX_BYTES: usize = 256 << 20;

/// What the supervisor sends after the cage's spec.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Starts the command.
    Start,
    /// Sends this signal to the command's process group.
    Signal(i32),
    /// Stops every process in the cage.
    Freeze,
    Thaw,
}

/// What init sends.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A step of building the cage is over, and took this long. It only goes to the debug log.
    Step(String, Duration),
    /// The cage is built. The list names the descriptors that come with this message, in order.
    Built(Vec<Handle>),
    Failed(String),
    /// The command could not be executed: the shell's status for that, and why.
    NotStarted(u8, String),
    /// The command was stopped, as by Ctrl-Z.
    Stopped,
    /// The command's status, or 128 plus its fatal signal. No other process is left.
    Exited(u8),
}

/// The role of a descriptor that init passes to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handle {
    Proxy,
    Transparent,
    Dns,
    DnsTcp,
    HostPort,
    Nftables,
    Socket,
    Terminal,
    Calls,
    Twin,
    Root,
    UserNamespace,
    MountNamespace,
}

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let body = postcard::to_stdvec(message)?;
        let frame = [&u32::try_from(body.len())?.to_le_bytes(), &body[..]].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        ensure!(
            fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)),
            "too many ports and sockets"
        );
        let sent = retry_on_intr(|| {
            sendmsg(
                &self.0,
                &[IoSlice::new(&frame)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })?;
        Ok((&self.0).write_all(&frame[sent..])?)
    }

    /// The next message; none when the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        match retry_on_intr(|| {
            recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                flags,
            )
        }) {
            Ok(received) if received.bytes == length.len() => {}
            Ok(_) | Err(Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let length = u32::from_le_bytes(length) as usize;
        ensure!(
            length <= MAX_BYTES,
            "the description of the cage is too large"
        );
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((postcard::from_bytes(&body)?, fds)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
