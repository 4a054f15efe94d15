//! Many cages, many launches, floods and a full disk. docs/limits.md describes the method.

#[path = "../support/mod.rs"]
mod support;

mod accidents;
mod floods;
mod launches;
mod workers;

use std::fs;
use std::io::Read;

use support::{Background, World, wait_until};

/// Flags that let the cage read from the test's server on port 80.
const READING: &[&str] = &["-q", "--allow-host=a.test", "--resolve=a.test=127.0.0.1"];

/// The next line that a run prints; a run that ends first fails the test.
#[track_caller]
fn next_line(run: &mut Background) -> String {
    let (mut line, mut byte) = (Vec::new(), [0]);
    let child = run.child();
    while child.stdout.as_mut().unwrap().read(&mut byte).unwrap() == 1 {
        if byte == *b"\n" {
            return String::from_utf8(line).unwrap();
        }
        line.push(byte[0]);
    }
    let stderr = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    panic!("the run ended early, with {:?}:\n{stderr}", child.wait());
}

/// The other processes that have a mount of this world: its supervisors, and all in their cages.
fn processes(world: &World) -> Vec<u32> {
    let name = world.root.file_name().unwrap().to_str().unwrap();
    let is_ours = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/mountinfo")).is_ok_and(|all| all.contains(name))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| *pid != std::process::id())
        .filter(is_ours)
        .collect()
}

fn wait_for_no_process(world: &World) {
    wait_until("every process to end", || processes(world).is_empty());
}

/// The processes that any thread of this one has started.
fn children(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect()
}
