//! The cage, from outside: its layers, its user, its processes and its terminal.

#[path = "../support/mod.rs"]
mod support;

#[path = "../egress/net.rs"]
#[allow(dead_code, reason = "the tests of egress use the rest")]
mod net;

mod claude;
mod day;
mod desk;
mod etc;
mod everyday;
mod extras;
mod layers;
mod managers;
mod network;
mod owner;
mod packages;
mod process;
mod terminal;
mod toolchains;
mod troubles;
mod usage;
mod user;

use support::{Background, wait_until};

/// Leaves only the namespaces and the mounts, which must be enough alone.
const MOUNTS_ALONE: &[&str] = &[
    "--live",
    "--without",
    "landlock",
    "--without",
    "seccomp",
    "--without",
    "nftables",
];

fn children(pid: u32) -> Vec<u32> {
    let list =
        std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace()
        .map(|child| child.parse().unwrap())
        .collect()
}

/// The host's id of a running cage's first process, once the command has written a line.
fn init_of(run: &mut Background) -> u32 {
    let mut byte = [0];
    wait_until("a line from the cage", || {
        std::io::Read::read_exact(run.child().stdout.as_mut().unwrap(), &mut byte)
            .expect("the command starts");
        byte == *b"\n"
    });
    children(run.child().id())[0]
}
