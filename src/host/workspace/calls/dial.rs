//! A `connect` to the cage's loopback, which waits in case the owner has to be asked for the port.
//!
//! Nothing is enforced here: the call always proceeds, in the cage's own network.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::Caller;
use crate::sys::notify::{Answer, Call};

/// Dropping it lets the call proceed.
pub struct Dial {
    pub port: u16,
    call: Option<Call>,
    listener: Arc<OwnedFd>,
}

impl Dial {
    /// None, and the call proceeds at once, for any other address.
    pub fn of(call: Call, listener: &Arc<OwnedFd>) -> Option<Self> {
        let [_, address, length, ..] = call.arguments;
        let bytes = Caller {
            thread: call.thread,
        }
        .bytes(address, (length as u32 as usize).min(24));
        let port = loopback_port(&bytes.unwrap_or_default());
        let dial = Self {
            port: port.unwrap_or(0),
            call: Some(call),
            listener: listener.clone(),
        };
        port.map(|_| dial)
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            call.answer(self.listener.as_fd(), Answer::Proceed);
        }
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn loopback_port(address: &[u8]) -> Option<u16> {
    let (&[low, high, port_high, port_low], rest) = address.split_first_chunk()?;
    let is_loopback = match i32::from(u16::from_ne_bytes([low, high])) {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?) == Ipv4Addr::LOCALHOST,
        libc::AF_INET6 => {
            let address = Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?);
            address.is_loopback() || address.to_ipv4_mapped() == Some(Ipv4Addr::LOCALHOST)
        }
        _ => false,
    };
    is_loopback.then_some(u16::from_be_bytes([port_high, port_low]))
}
