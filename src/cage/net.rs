//! The cage's network: loopback, and the listeners that the supervisor serves from outside.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::channel::Handle;
use super::netlink::{self, CREATE, attribute, message};
use super::{Network, nftables};

/// The address of the proxy and of the DNS stub, inside the cage.
pub const SERVICE: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
pub const PROXY_PORT: u16 = 3128;
pub(super) const TRANSPARENT_PORT: u16 = 3129;
const DNS_PORT: u16 = 53;
/// The DNS stub answers with addresses from this /16.
pub const SYNTHETIC: Ipv4Addr = Ipv4Addr::new(127, 78, 0, 0);

/// With only 127.0.0.1, look-ups that set AI_ADDRCONFIG conclude that there is no IPv4.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// Loopback's interface index in a new namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();

/// The proxy's sockets, which init makes inside the cage's network namespace.
pub struct Listeners {
    /// For clients that honour proxy variables.
    pub proxy: TcpListener,
    /// Receives every TCP connection to a synthetic address; `local_addr` is what was dialled.
    pub transparent: TcpListener,
    pub dns: UdpSocket,
    pub dns_tcp: TcpListener,
}

pub fn raise_loopback() -> io::Result<()> {
    let (any_family_and_type, up) = ([0; 4], (libc::IFF_UP as u32).to_ne_bytes());
    let (flags, changed_flags) = (up, up);
    let ifinfomsg = [any_family_and_type, LOOPBACK, flags, changed_flags].concat();
    let link = message(libc::RTM_NEWLINK, 0, &ifinfomsg, &[]);

    let (family, prefix_length, flags) = (libc::AF_INET as u8, 8, 0);
    let ifaddrmsg = [
        [family, prefix_length, flags, libc::RT_SCOPE_HOST],
        LOOPBACK,
    ]
    .concat();
    let local = attribute(libc::IFA_LOCAL, &SECOND_ADDRESS.octets());
    let address = message(libc::RTM_NEWADDR, CREATE, &ifaddrmsg, &[local]);
    netlink::exchange(netlink::open(None)?, &[link, address]).map(drop)
}

/// Makes the listeners, and loads the ruleset.
pub(super) fn open(network: &Network, with_nftables: bool) -> Result<Vec<(Handle, OwnedFd)>> {
    let transparent = listen((SERVICE, TRANSPARENT_PORT).into())?;
    // Lets it accept the connections that nftables' tproxy hands it.
    setsockopt(&transparent, sockopt::IpTransparent, &true)?;
    let mut handles = vec![
        (Handle::Transparent, transparent),
        (Handle::Proxy, listen((SERVICE, PROXY_PORT).into())?),
        (Handle::DnsTcp, listen((SERVICE, DNS_PORT).into())?),
        (Handle::Dns, UdpSocket::bind((SERVICE, DNS_PORT))?.into()),
    ];
    for &port in &network.host_ports {
        let listener = listen((Ipv4Addr::LOCALHOST, port).into())
            .with_context(|| format!("--host-port {port}"))?;
        handles.push((Handle::HostPort, listener));
        // IPv6 may be off.
        handles.extend(
            listen((Ipv6Addr::LOCALHOST, port).into()).map(|listener| (Handle::HostPort, listener)),
        );
    }
    if with_nftables {
        handles.push((Handle::Nftables, nftables::load()?.0));
        route_to_ruleset().context("cannot add the cage's default route")?;
    }
    Ok(handles)
}

/// Routes every address to loopback, so that nftables sees and counts attempts at bare addresses.
fn route_to_ruleset() -> io::Result<()> {
    let socket = netlink::open(None)?;
    let add = |family: i32, scope: u8, kind: u8, source: &[u8]| {
        // A default route has a destination prefix of length zero.
        let (destination_length, source_length, tos, flags) = (0, 0, 0, 0u32);
        let rtmsg = [
            [family as u8, destination_length, source_length, tos],
            [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, scope, kind],
            flags.to_ne_bytes(),
        ];
        let attributes = [
            attribute(libc::RTA_OIF, &LOOPBACK),
            attribute(libc::RTA_PREFSRC, source),
        ];
        let route = message(libc::RTM_NEWROUTE, CREATE, &rtmsg.concat(), &attributes);
        netlink::exchange(&socket, &[route])
    };
    let (ipv4, ipv6) = (Ipv4Addr::LOCALHOST.octets(), Ipv6Addr::LOCALHOST.octets());
    add(libc::AF_INET, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, &ipv4)?;
    // IPv6 turns any route to loopback but a local one into a rejection. Where IPv6 is off this
    // fails, which is harmless: so does every IPv6 connection.
    let _ = add(
        libc::AF_INET6,
        libc::RT_SCOPE_UNIVERSE,
        libc::RTN_LOCAL,
        &ipv6,
    );
    Ok(())
}

pub(super) fn tcp_socket(ipv6: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 {
        AddressFamily::INET6
    } else {
        AddressFamily::INET
    };
    Ok(rustix::net::socket_with(
        family,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

fn listen(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = tcp_socket(address.is_ipv6())?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket)
}
