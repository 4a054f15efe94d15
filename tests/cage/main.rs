//! The cage, from outside: its layers, its user, its processes and its terminal.

#[path = "../support/mod.rs"]
mod support;

#[path = "../egress/net.rs"]
#[allow(dead_code, reason = "the tests of egress use the rest")]
mod net;

mod claude;
mod day;
mod debug_log;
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
mod seccomp;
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

/// A Python script that runs its arguments under a seccomp filter: `steps`, with the call's number
/// loaded. What they do not refuse is allowed.
fn filter_script(steps: &str) -> String {
    format!(
        "import ctypes, errno, os, struct, sys
load, equal, has, give, fail = 0x20, 0x15, 0x45, 0x06, 0x50000
steps = [(load, 0, 0, 0), {steps}, (give, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack('HP', len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])"
    )
}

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
