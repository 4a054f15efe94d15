//! A cage floods its supervisor, whose memory, descriptors and log stay bounded.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::support::{Run, Server, World, wait_until};
use crate::{READING, next_line};

const FLAGS: &[&str] = &[
    "--allow-host=*.wild.test",
    "--tunnel=a.test:81",
    "--allow-send=a.test:82",
];
/// The share of the log that one source of denials has, and some room for the rest of the run.
const LOG_MIB: u64 = 33;

fn peak_mib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = peak.unwrap().trim_end_matches("kB").trim();
    kib.parse::<u64>().unwrap() >> 10
}

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Runs one function of flood.py, which also checks that the supervisor still serves afterwards.
fn flood(name: &str, count: u32, growth_limit_mib: u64) {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let world = World::new();
    let _server = Server::hello("127.0.0.1:80");
    // Servers that never accept, and so never read.
    let deaf = [81, 82].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
    (deaf.iter()).for_each(|listener| rustix::net::listen(listener, 4096).unwrap());
    // Spares the machine gigabytes of the kernel's buffers.
    world.admin("cd /proc/sys/net/ipv4; echo 4096 65536 262144 | tee tcp_rmem tcp_wmem");
    world.configure("[mcp.servers.deaf]\ncommand = 'sleep'\nargs = ['600']\n");
    world.write("flood.py", include_str!("flood.py"));
    let script = format!("exec python3 flood.py {name} {count}");
    let mut cage = world.cage(&[READING, FLAGS].concat(), &script);
    let mut run = cage.stdin(Stdio::piped()).start();
    let pid = run.child().id();

    next_line(&mut run);
    let (memory, open) = (peak_mib(pid), descriptors(pid));
    writeln!(run.child().stdin.as_ref().unwrap()).unwrap();
    next_line(&mut run);
    drop(deaf);
    let growth = peak_mib(pid).saturating_sub(memory);
    wait_until("descriptors to be closed", || descriptors(pid) <= open + 2);
    let outcome = run.finish().ok();

    let sizes = "cat ~/.local/state/blindado/projects/*/runs/*/audit.jsonl | wc -c";
    let log: u64 = world.bare(sizes).ok().stdout.trim().parse().unwrap();
    eprintln!(
        "{name} {count}: memory +{growth} MiB, log {} KiB",
        log >> 10
    );
    assert!(growth <= growth_limit_mib && log <= LOG_MIB << 20);
    assert!(outcome.stderr.len() < 64 << 10 && !outcome.stderr.contains("panicked"));
    world.blindado(&["log", "verify"]).run().ok();
}

#[test]
fn small_floods_of_dns_proxy_and_hook() {
    flood("denied_names", 3000, 4);
    flood("short_connections", 900, 4);
    flood("hook_calls", 100, 8);
}

macro_rules! slow_floods {
    ($($name:ident: $count:expr, $limit:expr;)*) => {$(
        #[test]
        #[ignore = "slow: a whole flood"]
        fn $name() {
            flood(stringify!($name), $count, $limit);
        }
    )*};
}

// The flood's size, and the most MiB by which the supervisor may grow.
slow_floods! {
    denied_names: 100_000, 4;
    allowed_names: 70_000, 64;
    denied_requests: 10_000, 4;
    short_connections: 20_000, 4;
    unfinished_heads: 2000, 256;
    stalled_tunnels: 2000, 256;
    stalled_uploads: 2000, 640;
    slow_connections: 250, 64;
    hook_calls: 3000, 8;
    large_hook_calls: 16, 768;
    slow_hook_calls: 32, 4;
    large_mcp_calls: 4, 512;
}
