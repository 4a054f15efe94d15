//! The private socket between the supervisor and the cage's init, or a worker: messages with descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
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

pub type Frame = (Vec<u8>, Vec<OwnedFd>);

pub struct Channel(pub UnixStream);

/// Sends a frame's length, its descriptors, and as much of its body as the socket takes. Returns how much that was.
pub fn begin_frame(socket: impl AsFd, body: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let length = u32::try_from(body.len())
        .map_err(io::Error::other)?
        .to_le_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many ports and sockets"));
    }
    let pieces = [IoSlice::new(&length), IoSlice::new(body)];
    let sent = retry_on_intr(|| sendmsg(&socket, &pieces, &mut control, SendFlags::NOSIGNAL))?;
    sent.checked_sub(length.len())
        .ok_or(io::ErrorKind::WriteZero.into())
}

impl Channel {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
        self.send_frame(&postcard::to_stdvec(message)?, fds)
    }

    pub fn send_frame(&self, body: &[u8], fds: &[BorrowedFd<'_>]) -> Result<()> {
        let sent = begin_frame(&self.0, body, fds)?;
        Ok((&self.0).write_all(&body[sent..])?)
    }

    /// The next message; none when the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let decode = |(body, fds): Frame| Ok((postcard::from_bytes(&body)?, fds));
        self.receive_frame(MAX_BYTES)?.map(decode).transpose()
    }

    pub fn receive_frame(&self, limit: usize) -> Result<Option<Frame>> {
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
            Err(error) => return Err(io::Error::from(error).into()),
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let length = u32::from_le_bytes(length) as usize;
        ensure!(
            length <= limit,
            "a message between blindado's processes is larger than {} MiB",
            limit >> 20
        );
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((body, fds)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
