//! Mutated pushes and commits.

use super::history::History;
use super::wire::{self, Push};
use crate::base::fuzz::{self, in_repository};

fn packets(lines: &[&str]) -> String {
    let packet = |line: &&str| match line.replace('A', &"a".repeat(40)) {
        line if line.is_empty() => "0000".to_owned(),
        line => format!("{:04x}{line}", line.len() + 4),
    };
    lines.iter().map(packet).collect()
}

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_wire() {
    let first = "A A refs/heads/año\0 report-status side-band-64k push-options";
    let samples = [
        packets(&["shallow A\n", first, "A A refs/tags/v1", "", "ci.skip", ""]),
        packets(&["# service=git-receive-pack\n", "", "A refs/heads/a\0x", ""]),
    ];
    fuzz::bytes(5000, &samples, |bytes| {
        let Ok(push) = Push::read(&mut &bytes[..]) else {
            return wire::advertised_refs(bytes).is_ok();
        };
        for update in &push.updates {
            assert!(update.name.starts_with("refs/") && !update.name.contains("/."));
            assert!(!update.name.contains(|c: char| c.is_control() || c == ' '));
            let mut ids = update.old.iter().chain(&update.new);
            assert!(ids.all(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit())));
        }
        assert!(push.rejection("é").is_none_or(|all| all.ends_with(b"0000")));
        true
    });
}
crate::base::fuzz::target!(fuzz_git_wire);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_commits() {
    let folder = tempfile::tempdir().unwrap();
    let batch = in_repository(folder.path(), "echo HEAD | git cat-file --batch");
    let tip = str::from_utf8(&batch[..40]).unwrap();
    let samples = [[&batch[..], b"x missing\n", &batch].concat()];
    fuzz::bytes(2000, &samples, |bytes| {
        let history = History::from_batch(bytes);
        let walk = history.walk(history.peel(tip), |_| false);
        // The commit is read as it was made, or not at all.
        assert!(["", "start (A)"].contains(&history.summary(tip)));
        assert_eq!([&walk.commits[..], &walk.unknown].concat(), [tip]);
        walk.unknown.is_empty()
    });
}
crate::base::fuzz::target!(fuzz_git_commits);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_git_trees() {
    let entry = |head: &str, id: u8| [head.as_bytes(), &[0], &[id; 20]].concat();
    let samples = [
        [entry("100644 a", 1), entry("40000 b", 0x11)].concat(),
        entry("120000 é", 2),
    ];
    crate::base::fuzz::bytes(3000, &samples, |bytes| {
        let (mut trees, mut changes, id) = (
            super::trees::Trees::default(),
            super::trees::Changes::default(),
            "11".repeat(20),
        );
        trees.add(&id, &samples[1]);
        trees.add(&"22".repeat(20), bytes);
        trees.compare(Some(&"22".repeat(20)), Some(&id), "", &mut changes);
        assert!(
            !changes.is_complete
                || bytes == samples[1]
                || !changes.paths.is_empty()
                || bytes.len() > 20
        );
        changes.is_complete
    });
}
crate::base::fuzz::target!(fuzz_git_trees);
