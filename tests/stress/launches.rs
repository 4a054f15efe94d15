//! Many cages at once, and many in a row.

use std::process::Stdio;

use crate::support::{Run, Server, World};
use crate::{READING, next_line, processes, wait_for_no_process};

/// All are running before the first ends, in one project, and each uses the network and writes.
fn at_once(count: usize, view: &str) {
    let world = World::new();
    let server = Server::hello("127.0.0.1:80");
    world.write(".env", "KEY=fake-0123456789abcdef");
    world.write("kept", "");
    world.commit();
    let start = |n| {
        let script =
            format!("echo; read go; curl -sSf -o file-{n} http://a.test/{n}; ! grep fake .env");
        let mut cage = world.cage(&[READING, &[view]].concat(), &script);
        cage.stdin(Stdio::piped()).start()
    };
    let mut runs: Vec<_> = (0..count).map(start).collect();
    runs.iter_mut().for_each(|run| drop(next_line(run)));
    assert!(processes(&world).len() >= 3 * count);
    runs.iter_mut().for_each(|run| run.child().stdin = None);
    runs.into_iter().for_each(|run| drop(run.finish().ok()));

    assert_eq!(server.requests().len(), count);
    (0..count).for_each(|n| assert_eq!(world.read(format!("file-{n}")), "hello"));
    world.bare("git fsck && git diff --exit-code").ok();
    wait_for_no_process(&world);
}

#[test]
fn a_dozen_cages_share_a_project() {
    at_once(12, "--staged");
    at_once(12, "--live");
}

#[test]
#[ignore = "slow: 100 cages"]
fn a_hundred_staged_cages_share_a_project() {
    at_once(100, "--staged");
}

#[test]
#[ignore = "slow: 100 cages"]
fn a_hundred_live_cages_share_a_project() {
    at_once(100, "--live");
}

/// Runs of every view, ending in every way, leave their logs and nothing else.
fn in_a_row(count: usize) {
    let world = World::new();
    world.admin("for folder in /tmp /run /dev/shm; do mount -t tmpfs none $folder; done");
    world.write(".env", "KEY=fake-0123456789abcdef");
    world.commit();
    let launch = |n: usize| {
        let flags = ["--staged", "--live", "--profile=lector"][n % 3];
        let (script, status) = [
            ("true", 0),
            ("setsid -f sleep 600; echo x > /tmp/x; echo x > ~/x", 0),
            ("kill -KILL $$", 137),
            ("exec no-such-program", 127),
        ][n % 4];
        // This reads its pipes to their end, so a descriptor that lives on would hang it.
        world.caged(&["-q", flags], script).exits(status);
    };
    let traces = || {
        let files = "find ~ /tmp /run /dev/shm | grep -vE '/runs/[^/]+(/audit\\.(jsonl|head)|/unstarted)?$|/spent/'";
        let all = format!("cat /proc/self/mountinfo /proc/net/unix; {files} | sort");
        world.bare(&all).ok().stdout
    };
    (0..12).for_each(launch);
    let before = traces();
    (0..count).for_each(launch);

    assert_eq!(processes(&world), [0; 0]);
    // One listing can catch the socket with which this test starts its own shell.
    let (after, again) = (traces(), traces());
    let stays = |line: &&str| !before.contains(line) && again.contains(line);
    let new: Vec<_> = after.lines().filter(stays).collect();
    assert!(new.is_empty(), "{:#?}", &new[..new.len().min(20)]);
    let spent = "ls ~/.local/state/blindado/projects/*/workspace/spent | wc -l";
    assert!(["0\n", "1\n"].contains(&&*world.bare(spent).ok().stdout));
    let logs = world.bare("du -sk ~/.local/state/blindado").ok().stdout;
    eprintln!(
        "{count} launches leave {} KiB",
        logs.split('\t').next().unwrap()
    );
}

#[test]
fn launches_leave_no_process_mount_or_file() {
    in_a_row(24);
}

#[test]
#[ignore = "slow: 2,000 launches"]
fn two_thousand_launches_leave_no_process_mount_or_file() {
    in_a_row(2000);
}
