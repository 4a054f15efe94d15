//! `nft/cage.nft` as one netlink batch. The numbers are those of `linux/netfilter/nf_tables.h`.
//!
//! The batch only adds: after a delete or a flush, closing the socket blocks for milliseconds.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};

use super::netlink::{self, APPEND, CREATE, attribute, nested};
use crate::workers::egress::{SERVICE, SYNTHETIC, TRANSPARENT_PORT};

const TABLE: &str = "blindado";
const COUNTER: &str = "refused";
const OBJECT_COUNTER: i32 = 1;
const NEW_OBJECT: i32 = 18;
const GET_OBJECT: i32 = 19;

/// Reads how many packets the ruleset has refused.
pub struct Counter(pub(super) OwnedFd);

impl Counter {
    pub fn read(&self) -> Result<u64> {
        let request = message(
            GET_OBJECT,
            0,
            &[name(1, TABLE), name(2, COUNTER), number(3, OBJECT_COUNTER)],
        );
        let reply = netlink::exchange(&self.0, &[request])?;
        let packets = || {
            netlink::find(netlink::find(reply.get(4..)?, 4)?, 2)?
                .try_into()
                .ok()
        };
        packets()
            .map(u64::from_be_bytes)
            .context("cannot read the nftables counter")
    }
}

/// Loads the ruleset into this thread's network namespace.
pub fn load() -> Result<Counter> {
    let load = || -> std::io::Result<Counter> {
        let socket = netlink::open(Some(rustix::net::netlink::NETFILTER))?;
        netlink::exchange(&socket, &batch())?;
        Ok(Counter(socket))
    };
    load().context(
        "cannot load the nftables rules. Fix: sudo modprobe -a nf_tables nft_tproxy nft_reject_inet; \
         or waive the layer with --without nftables",
    )
}

fn batch() -> Vec<Vec<u8>> {
    let edge = |kind: i32| {
        netlink::message(
            kind as u16,
            0,
            &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8],
            &[],
        )
    };
    let to_ipv4 = |prefix: &[u8]| destination(libc::NFPROTO_IPV4, 16, prefix);
    let tcp = || meta_is(libc::NFT_META_L4PROTO, libc::IPPROTO_TCP);
    let to_proxy = [
        immediate(1, attribute(1, &SERVICE.octets())),
        immediate(2, attribute(1, &TRANSPARENT_PORT.to_be_bytes())),
        expression(
            "tproxy",
            &[number(1, libc::NFPROTO_IPV4), number(2, 1), number(3, 2)],
        ),
    ];
    vec![
        edge(libc::NFNL_MSG_BATCH_BEGIN),
        message(libc::NFT_MSG_NEWTABLE, CREATE, &[name(1, TABLE)]),
        message(
            NEW_OBJECT,
            CREATE,
            &[
                name(1, TABLE),
                name(2, COUNTER),
                number(3, OBJECT_COUNTER),
                nested(4, &[]),
            ],
        ),
        chain(
            "divert",
            libc::NF_INET_PRE_ROUTING,
            libc::NF_IP_PRI_MANGLE,
            libc::NF_ACCEPT,
        ),
        chain(
            "egress",
            libc::NF_INET_LOCAL_OUT,
            libc::NF_IP_PRI_FILTER,
            libc::NF_DROP,
        ),
        rule(
            "divert",
            &[
                to_ipv4(&SYNTHETIC.octets()[..2]),
                tcp(),
                to_proxy.concat(),
                accept(),
            ],
        ),
        rule(
            "egress",
            &[to_ipv4(&Ipv4Addr::LOCALHOST.octets()[..1]), accept()],
        ),
        rule(
            "egress",
            &[
                destination(libc::NFPROTO_IPV6, 24, &Ipv6Addr::LOCALHOST.octets()),
                accept(),
            ],
        ),
        rule(
            "egress",
            &[expression(
                "objref",
                &[number(1, OBJECT_COUNTER), name(2, COUNTER)],
            )],
        ),
        rule(
            "egress",
            &[
                tcp(),
                expression("reject", &[number(1, libc::NFT_REJECT_TCP_RST)]),
            ],
        ),
        edge(libc::NFNL_MSG_BATCH_END),
    ]
}

fn message(kind: i32, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
    netlink::message(
        kind,
        flags,
        &[libc::NFPROTO_INET as u8, 0, 0, 0],
        attributes,
    )
}

fn chain(chain: &str, hook: i32, priority: i32, policy: i32) -> Vec<u8> {
    let hook = nested(4, &[number(1, hook), number(2, priority)]);
    message(
        libc::NFT_MSG_NEWCHAIN,
        CREATE,
        &[
            name(1, TABLE),
            name(3, chain),
            hook,
            number(5, policy),
            name(7, "filter"),
        ],
    )
}

fn rule(chain: &str, expressions: &[Vec<u8>]) -> Vec<u8> {
    message(
        libc::NFT_MSG_NEWRULE,
        CREATE | APPEND,
        &[name(1, TABLE), name(2, chain), nested(4, expressions)],
    )
}

fn expression(kind: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[name(1, kind), nested(2, attributes)])
}

/// Matches a prefix of the destination address, which lies at `offset` in the network header.
fn destination(family: i32, offset: i32, prefix: &[u8]) -> Vec<u8> {
    let fields = [
        number(1, 1),
        number(2, libc::NFT_PAYLOAD_NETWORK_HEADER),
        number(3, offset),
        number(4, prefix.len() as i32),
    ];
    [
        meta_is(libc::NFT_META_NFPROTO, family),
        expression("payload", &fields),
        equals(prefix),
    ]
    .concat()
}

fn meta_is(key: i32, value: i32) -> Vec<u8> {
    [
        expression("meta", &[number(1, 1), number(2, key)]),
        equals(&[value as u8]),
    ]
    .concat()
}

fn equals(value: &[u8]) -> Vec<u8> {
    expression(
        "cmp",
        &[
            number(1, 1),
            number(2, libc::NFT_CMP_EQ),
            nested(3, &[attribute(1, value)]),
        ],
    )
}

fn immediate(register: i32, data: Vec<u8>) -> Vec<u8> {
    expression("immediate", &[number(1, register), nested(2, &[data])])
}

fn accept() -> Vec<u8> {
    immediate(
        libc::NFT_REG_VERDICT,
        nested(2, &[number(1, libc::NF_ACCEPT)]),
    )
}

fn name(kind: u16, name: &str) -> Vec<u8> {
    attribute(kind, &[name.as_bytes(), &[0]].concat())
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}
