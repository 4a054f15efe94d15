//! Just enough netlink to set up loopback and to load nftables.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const APPEND: u16 = libc::NLM_F_APPEND as u16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
const ALIGNMENT: usize = libc::NLA_ALIGNTO as usize;
const ATTRIBUTE_HEADER: usize = size_of::<libc::nlattr>();
const MESSAGE_HEADER: usize = size_of::<libc::nlmsghdr>();
const TYPE_OFFSET: usize = std::mem::offset_of!(libc::nlmsghdr, nlmsg_type);
/// Enough for a counter. An error may be cut short, since only its code is read.
const REPLY_BYTES: usize = 1024;

pub fn open(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [
        &((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes(),
        &kind.to_ne_bytes(),
        value,
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// The value of the first attribute of this kind.
pub fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[l0, l1, k0, k1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = attributes.get(ATTRIBUTE_HEADER..length)?;
        if u16::from_ne_bytes([k0, k1]) & !NESTED == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(ALIGNMENT)..)?;
    }
}

/// A request. `fixed` is the structure that its kind puts before the attributes.
pub fn message(kind: u16, flags: u16, fixed: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [fixed, &attributes.concat()].concat();
    let length = (MESSAGE_HEADER + body.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    let (sequence, port) = (0u32, 0u32);
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence.to_ne_bytes(),
        &port.to_ne_bytes(),
        &body,
    ]
    .concat()
}

/// Sends messages, and returns the body of the first reply, which is empty if there is none.
/// The kernel handles them within the send, and answers a change only if it fails.
pub fn exchange(socket: impl AsFd, messages: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    send(&socket, &messages.concat(), SendFlags::empty())?;
    let mut reply = [0; REPLY_BYTES];
    let length = match recv(&socket, &mut reply, RecvFlags::DONTWAIT) {
        Err(rustix::io::Errno::AGAIN) => return Ok(Vec::new()),
        received => received?.0,
    };
    let body = reply
        .get(MESSAGE_HEADER..length)
        .ok_or(io::ErrorKind::InvalidData)?;
    let kind = u16::from_ne_bytes([reply[TYPE_OFFSET], reply[TYPE_OFFSET + 1]]);
    match body.first_chunk() {
        Some(&code) if i32::from(kind) == libc::NLMSG_ERROR => {
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)))
        }
        _ => Ok(body.to_vec()),
    }
}
