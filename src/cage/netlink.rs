//! Just enough netlink to set up loopback and to load nftables.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const APPEND: u16 = libc::NLM_F_APPEND as u16;
const HEADER: usize = 16;
const NESTED: u16 = 1 << 15;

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
        &(4 + value.len() as u16).to_ne_bytes(),
        &kind.to_ne_bytes(),
        value,
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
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
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([k0, k1]) & !NESTED == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub fn message(kind: u16, flags: u16, fixed: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [fixed, &attributes.concat()].concat();
    let (length, flags) = (
        (HEADER + body.len()) as u32,
        flags | libc::NLM_F_REQUEST as u16,
    );
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &body,
    ]
    .concat()
}

/// Sends messages, and returns the body of the first reply, which is empty if there is none.
/// The kernel handles them within the send, and answers a change only if it fails.
pub fn exchange(socket: impl AsFd, messages: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    send(&socket, &messages.concat(), SendFlags::empty())?;
    let mut reply = [0; 1024];
    let length = match recv(&socket, &mut reply, RecvFlags::DONTWAIT) {
        Err(rustix::io::Errno::AGAIN) => return Ok(Vec::new()),
        received => received?.0,
    };
    let body = reply
        .get(HEADER..length)
        .ok_or(io::ErrorKind::InvalidData)?;
    match body.first_chunk() {
        Some(&code) if i32::from(u16::from_ne_bytes([reply[4], reply[5]])) == libc::NLMSG_ERROR => {
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)))
        }
        _ => Ok(body.to_vec()),
    }
}
