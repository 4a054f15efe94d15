//! The cage's network: loopback, and the listeners that the supervisor serves from outside.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::channel::Handle;
use super::netlink::{self, CREATE, attribute, message};
use super::{Network, nftables};
use crate::workers::egress::{PROXY_PORT, SERVICE, TRANSPARENT_PORT};

/// Loopback's index in a new namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();

pub fn raise_loopback() -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link = message(
        libc::RTM_NEWLINK,
        0,
        &[[0; 4], LOOPBACK, up, up].concat(),
        &[],
    );
    // With only 127.0.0.1, look-ups that set AI_ADDRCONFIG conclude that there is no IPv4.
    let fixed = [[libc::AF_INET as u8, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK].concat();
    let address = message(
        libc::RTM_NEWADDR,
        CREATE,
        &fixed,
        &[attribute(libc::IFA_LOCAL, &[127, 0, 0, 2])],
    );
    netlink::exchange(netlink::open(None)?, &[link, address]).map(drop)
}

pub fn open(network: &Network, with_nftables: bool) -> Result<Vec<(Handle, OwnedFd)>> {
    let transparent = listen((SERVICE, TRANSPARENT_PORT).into())?;
    // Lets it accept the connections that nftables' tproxy hands it.
    setsockopt(&transparent, sockopt::IpTransparent, &true)?;
    let mut handles = vec![
        (Handle::Transparent, transparent),
        (Handle::Proxy, listen((SERVICE, PROXY_PORT).into())?),
        (Handle::DnsTcp, listen((SERVICE, 53).into())?),
        (Handle::Dns, UdpSocket::bind((SERVICE, 53))?.into()),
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
    let route = |family: i32, scope: u8, kind: u8, source: &[u8]| {
        let fixed = [
            family as u8,
            0,
            0,
            0,
            libc::RT_TABLE_MAIN,
            libc::RTPROT_BOOT,
            scope,
            kind,
            0,
            0,
            0,
            0,
        ];
        message(
            libc::RTM_NEWROUTE,
            CREATE,
            &fixed,
            &[
                attribute(libc::RTA_OIF, &LOOPBACK),
                attribute(libc::RTA_PREFSRC, source),
            ],
        )
    };
    let socket = netlink::open(None)?;
    netlink::exchange(
        &socket,
        &[route(
            libc::AF_INET,
            libc::RT_SCOPE_LINK,
            libc::RTN_UNICAST,
            &Ipv4Addr::LOCALHOST.octets(),
        )],
    )?;
    // IPv6 turns any other kind of route to loopback into a rejection. Where IPv6 is off this fails,
    // and so does every attempt.
    let _ = netlink::exchange(
        &socket,
        &[route(
            libc::AF_INET6,
            0,
            libc::RTN_LOCAL,
            &Ipv6Addr::LOCALHOST.octets(),
        )],
    );
    Ok(())
}

pub fn tcp_socket(ipv6: bool) -> io::Result<OwnedFd> {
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
