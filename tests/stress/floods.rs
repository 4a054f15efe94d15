//! A cage floods its supervisor, whose memory, descriptors and log stay bounded.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::support::{Run, Server, World, wait_until};
use crate::{READING, children, next_line};

const FLAGS: &[&str] = &[
    "--allow-host=*.wild.test",
    "--tunnel=a.test:81",
    "--allow-send=a.test:82",
];
/// The share of the log that one source of denials has, and some room for the rest of the run.
const LOG_MIB: u64 = 33;

/// What the supervisor and its workers take together, with the pages that they share counted once.
fn memory_mib(pid: u32) -> u64 {
    let read = |pid: u32, file: &str| {
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
    };
    let is_worker = |pid: &u32| {
        read(*pid, "cmdline").starts_with("blindado-") && !read(*pid, "cmdline").contains("init")
    };
    let kib = |pid: u32, field: &str| {
        let status = read(pid, "status");
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        value.map_or(0, |value| {
            value.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        })
    };
    let workers = children(pid).into_iter().filter(is_worker);
    (kib(pid, "VmRSS:") + workers.map(|pid| kib(pid, "RssAnon:")).sum::<u64>()) >> 10
}

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Runs one function of flood.py, which also checks that the supervisor still serves afterwards.
fn flood(name: &str, count: u32, limit_mib: u64) {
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
    let idle = memory_mib(pid);
    let (open, is_over) = (descriptors(pid), std::sync::atomic::AtomicBool::new(false));
    let peak = std::thread::scope(|scope| {
        let sampling = scope.spawn(|| {
            let mut peak = 0;
            while !is_over.load(std::sync::atomic::Ordering::SeqCst)
                && fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
            {
                peak = peak.max(memory_mib(pid));
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            peak
        });
        writeln!(run.child().stdin.as_ref().unwrap()).unwrap();
        next_line(&mut run);
        is_over.store(true, std::sync::atomic::Ordering::SeqCst);
        sampling.join().unwrap().saturating_sub(idle)
    });
    drop(deaf);
    wait_until("descriptors to be closed", || descriptors(pid) <= open + 8);
    let outcome = run.finish().ok();

    let sizes = "cat ~/.local/state/blindado/projects/*/runs/*/audit.jsonl | wc -c";
    let log: u64 = world.bare(sizes).ok().stdout.trim().parse().unwrap();
    eprintln!("{name} {count}: memory {peak} MiB, log {} KiB", log >> 10);
    let sources = if name == "all_at_once" { 3 } else { 1 };
    assert!(peak <= limit_mib && log <= (LOG_MIB << 20) * sources);
    assert!(outcome.stderr.len() < 64 << 10 && !outcome.stderr.contains("panicked"));
    world.blindado(&["log", "verify"]).run().ok();
}

#[test]
fn small_floods_of_dns_proxy_and_hook() {
    flood("denied_names", 3000, 32);
    flood("short_connections", 900, 32);
    flood("hook_calls", 100, 32);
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

// The flood's size, and the most MiB by which the run's processes may grow. A release build starts with 20,
// and its three workers take about as much less than a debug build's.
slow_floods! {
    denied_names: 100_000, 32;
    allowed_names: 70_000, 64;
    denied_requests: 10_000, 32;
    short_connections: 20_000, 32;
    unfinished_heads: 2000, 96;
    stalled_tunnels: 2000, 112;
    stalled_uploads: 2000, 192;
    slow_connections: 250, 48;
    hook_calls: 3000, 32;
    large_hook_calls: 16, 128;
    slow_hook_calls: 32, 32;
    large_mcp_calls: 4, 128;
    all_at_once: 1, 256;
}
