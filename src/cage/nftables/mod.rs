//! `nft/cage.nft` as one netlink batch.
//!
//! The batch only adds: after a delete or a flush, closing the socket blocks for milliseconds.

mod uapi;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use libc::{NFT_REG_1, NFT_REG_2};

use self::uapi::*;
use super::net::{SERVICE, SYNTHETIC, TRANSPARENT_PORT};
use super::netlink::{self, APPEND, CREATE, attribute, nested};

const TABLE: &str = "blindado";
const COUNTER: &str = "refused";
/// Where the destination address lies in an IPv4 header, and in an IPv6 header.
const IPV4_DESTINATION: i32 = 16;
const IPV6_DESTINATION: i32 = 24;

/// Reads how many packets the ruleset has refused.
pub struct Counter(pub(super) OwnedFd);

impl Counter {
    pub fn read(&self) -> Result<u64> {
        let request = message(NFT_MSG_GETOBJ, 0, &[counter()]);
        let reply = netlink::exchange(&self.0, &[request])?;
        let packets = || {
            let data = netlink::find(reply.get(NFGENMSG_BYTES..)?, NFTA_OBJ_DATA)?;
            netlink::find(data, NFTA_COUNTER_PACKETS)?.try_into().ok()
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
        let header = nfgenmsg(libc::AF_UNSPEC, libc::NFNL_SUBSYS_NFTABLES);
        netlink::message(kind as u16, 0, &header, &[])
    };
    let to_ipv4 = |prefix: &[u8]| destination(libc::NFPROTO_IPV4, IPV4_DESTINATION, prefix);
    let to_synthetic = to_ipv4(&SYNTHETIC.octets()[..2]);
    let to_loopback = to_ipv4(&Ipv4Addr::LOCALHOST.octets()[..1]);
    let to_loopback6 = destination(
        libc::NFPROTO_IPV6,
        IPV6_DESTINATION,
        &Ipv6Addr::LOCALHOST.octets(),
    );
    let tcp = || meta_is(libc::NFT_META_L4PROTO, libc::IPPROTO_TCP);
    vec![
        edge(libc::NFNL_MSG_BATCH_BEGIN),
        message(
            libc::NFT_MSG_NEWTABLE,
            CREATE,
            &[name(NFTA_TABLE_NAME, TABLE)],
        ),
        message(
            NFT_MSG_NEWOBJ,
            CREATE,
            &[counter(), nested(NFTA_OBJ_DATA, &[])],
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
        rule("divert", &[to_synthetic, tcp(), hand_to_proxy(), accept()]),
        rule("egress", &[to_loopback, accept()]),
        rule("egress", &[to_loopback6, accept()]),
        rule("egress", &[count()]),
        rule("egress", &[tcp(), reset()]),
        edge(libc::NFNL_MSG_BATCH_END),
    ]
}

fn message(kind: i32, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    // The high byte of a message's type names the subsystem.
    let kind = u16::from_be_bytes([libc::NFNL_SUBSYS_NFTABLES as u8, kind as u8]);
    netlink::message(kind, flags, &nfgenmsg(libc::NFPROTO_INET, 0), attributes)
}

fn nfgenmsg(family: i32, resource: i32) -> [u8; NFGENMSG_BYTES] {
    let [high, low] = (resource as u16).to_be_bytes();
    [family as u8, libc::NFNETLINK_V0 as u8, high, low]
}

/// The attributes that identify the counter.
fn counter() -> Vec<u8> {
    [
        name(NFTA_OBJ_TABLE, TABLE),
        name(NFTA_OBJ_NAME, COUNTER),
        number(NFTA_OBJ_TYPE, NFT_OBJECT_COUNTER),
    ]
    .concat()
}

fn chain(chain: &str, hook: i32, priority: i32, policy: i32) -> Vec<u8> {
    let hook = [
        number(NFTA_HOOK_HOOKNUM, hook),
        number(NFTA_HOOK_PRIORITY, priority),
    ];
    let attributes = [
        name(NFTA_CHAIN_TABLE, TABLE),
        name(NFTA_CHAIN_NAME, chain),
        nested(NFTA_CHAIN_HOOK, &hook),
        number(NFTA_CHAIN_POLICY, policy),
        name(NFTA_CHAIN_TYPE, "filter"),
    ];
    message(libc::NFT_MSG_NEWCHAIN, CREATE, &attributes)
}

fn rule(chain: &str, expressions: &[Vec<u8>]) -> Vec<u8> {
    let attributes = [
        name(NFTA_RULE_TABLE, TABLE),
        name(NFTA_RULE_CHAIN, chain),
        nested(NFTA_RULE_EXPRESSIONS, expressions),
    ];
    message(libc::NFT_MSG_NEWRULE, CREATE | APPEND, &attributes)
}

fn expression(kind: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    let parts = [
        name(NFTA_EXPR_NAME, kind),
        nested(NFTA_EXPR_DATA, attributes),
    ];
    nested(NFTA_LIST_ELEM, &parts)
}

/// Matches a prefix of the destination address, which lies at `offset` in the network header.
fn destination(family: i32, offset: i32, prefix: &[u8]) -> Vec<u8> {
    let load = [
        number(NFTA_PAYLOAD_DREG, NFT_REG_1),
        number(NFTA_PAYLOAD_BASE, libc::NFT_PAYLOAD_NETWORK_HEADER),
        number(NFTA_PAYLOAD_OFFSET, offset),
        number(NFTA_PAYLOAD_LEN, prefix.len() as i32),
    ];
    let is_of_family = meta_is(libc::NFT_META_NFPROTO, family);
    [is_of_family, expression("payload", &load), equals(prefix)].concat()
}

fn meta_is(key: i32, value: i32) -> Vec<u8> {
    let load = [
        number(NFTA_META_DREG, NFT_REG_1),
        number(NFTA_META_KEY, key),
    ];
    [expression("meta", &load), equals(&[value as u8])].concat()
}

/// Ends the rule unless the first register holds this value.
fn equals(value: &[u8]) -> Vec<u8> {
    let attributes = [
        number(NFTA_CMP_SREG, NFT_REG_1),
        number(NFTA_CMP_OP, libc::NFT_CMP_EQ),
        nested(NFTA_CMP_DATA, &[attribute(NFTA_DATA_VALUE, value)]),
    ];
    expression("cmp", &attributes)
}

/// Loads data into a register.
fn immediate(register: i32, data: Vec<u8>) -> Vec<u8> {
    let attributes = [
        number(NFTA_IMMEDIATE_DREG, register),
        nested(NFTA_IMMEDIATE_DATA, &[data]),
    ];
    expression("immediate", &attributes)
}

fn hand_to_proxy() -> Vec<u8> {
    let load = |register, value: &[u8]| immediate(register, attribute(NFTA_DATA_VALUE, value));
    let tproxy = [
        number(NFTA_TPROXY_FAMILY, libc::NFPROTO_IPV4),
        number(NFTA_TPROXY_REG_ADDR, NFT_REG_1),
        number(NFTA_TPROXY_REG_PORT, NFT_REG_2),
    ];
    [
        load(NFT_REG_1, &SERVICE.octets()),
        load(NFT_REG_2, &TRANSPARENT_PORT.to_be_bytes()),
        expression("tproxy", &tproxy),
    ]
    .concat()
}

fn count() -> Vec<u8> {
    let counter = [
        number(NFTA_OBJREF_IMM_TYPE, NFT_OBJECT_COUNTER),
        name(NFTA_OBJREF_IMM_NAME, COUNTER),
    ];
    expression("objref", &counter)
}

fn reset() -> Vec<u8> {
    expression(
        "reject",
        &[number(NFTA_REJECT_TYPE, libc::NFT_REJECT_TCP_RST)],
    )
}

fn accept() -> Vec<u8> {
    let code = number(NFTA_VERDICT_CODE, libc::NF_ACCEPT);
    immediate(libc::NFT_REG_VERDICT, nested(NFTA_DATA_VERDICT, &[code]))
}

fn name(kind: u16, name: &str) -> Vec<u8> {
    attribute(kind, &[name.as_bytes(), b"\0"].concat())
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}
