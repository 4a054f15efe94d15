//! Mutated pushes, config files, indexes, pointers and commits.

use std::fs;
use std::path::{Component, Path};
use std::process::Command;

use super::config::{self, Config};
use super::history::History;
use super::settings::Settings;
use super::wire::{self, Push};
use super::{Repo, index};
use crate::base::fuzz;
use crate::policy::secrets::git_config;

/// What a script prints in a scratch repository with one commit.
fn in_repository(top: &Path, script: &str) -> Vec<u8> {
    let start = "git init -q; mkdir -p a/b; : >a/b/c; : >a/b/d; : >e; git add .; \
                 git -c user.name=A -c user.email=a@example.com commit -qm start --allow-empty";
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{start}; {script}")]);
    let output = shell.current_dir(top).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn packets(lines: &[&str]) -> String {
    let packet = |line: &&str| match line.replace('A', &"a".repeat(40)) {
        line if line.is_empty() => "0000".to_owned(),
        line => format!("{:04x}{line}", line.len() + 4),
    };
    lines.iter().map(packet).collect()
}

#[test]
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

#[test]
fn fuzz_git_config() {
    const REAL: &str = "[remote \"origin\"]\n\turl = https://me:hunter2@example.com/a\n";
    let samples = [
        "[remote \"origin\"]\n\turl = https://example.com/a\n[user]\n\tname = \"A\\tB\" ; c\n",
        "\u{feff}[core] bare\r\n[a.B]k=x \\\n y\n[branch \"a\\\"b\"]\nremote = origin # c\n",
    ];
    fuzz::bytes(3000, &samples, |bytes| {
        let Ok(edited) = Config::parse(bytes) else {
            return false;
        };
        let again = Config::parse(config::render(&edited.entries).as_bytes());
        assert!(again.is_ok_and(|again| again.entries == edited.entries));
        let planted = [bytes, b"\n\n[core]\nhooksPath = planted\n"].concat();
        let planted = Config::parse(&planted).unwrap();
        assert!(config::risky_change(Some(&edited), &planted).is_some());

        // No edit leads the owner's token to another address.
        let restored = git_config::restore(REAL.as_bytes(), bytes).unwrap();
        let real = Config::parse(REAL.as_bytes()).unwrap().entries;
        for entry in Config::parse(&restored).unwrap().entries {
            assert!(real.contains(&entry) || edited.entries.contains(&entry));
        }
        git_config::scrub(bytes).is_ok()
    });
}

#[test]
fn fuzz_git_includes() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    in_repository(&top, "git config -f .git/other core.hooksPath planted");
    let repo = Repo::at(&top).unwrap().unwrap();
    let conditions = ["gitdir:./{a,b}/[c-d]?/", "gitdir/i:~/**/É*", "onbranch:a"];
    let deep = format!("gitdir:{}a{}", "{".repeat(300), "}".repeat(300));
    fuzz::text(300, &[&conditions[..], &[&deep]].concat(), |condition| {
        let quoted = condition.replace(['\n', '\0', '"', '\\'], "");
        let config = format!("[includeIf \"{quoted}\"]\npath = other\n");
        fs::write(top.join(".git/config"), config).unwrap();
        // The file and its hooks are protected, whether the condition holds or not.
        let settings = Settings::of_repo(&repo, &top);
        (settings.inspect(|found| assert_eq!(found.hook_paths, [Path::new("planted")]))).is_ok()
    });
}

#[test]
fn fuzz_git_index() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let forms = [
        "--index-version 2",
        "--skip-worktree e",
        "--index-version 4",
    ];
    let samples =
        forms.map(|form| in_repository(&top, &format!("git update-index {form}; cat .git/index")));
    let repo = Repo::at(&top).unwrap().unwrap();
    fuzz::bytes(3000, &samples, |bytes| {
        let file = fs::File::options().write(true).open(top.join(".git/index"));
        let file = file.unwrap();
        std::io::Write::write_all(&mut &file, bytes).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
        let found = index::read(&repo, &[&top, &top.join("a"), &top.join("e")]);
        for path in found.iter().flat_map(|found| found.keys()) {
            let climbs = path.components().any(|part| part == Component::ParentDir);
            assert!(path.starts_with(&top) && !climbs, "{path:?}");
        }
        index::same_entries(bytes, bytes) && found.is_ok()
    });
}

#[test]
fn fuzz_git_pointers() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    in_repository(&top, "mkdir a/inner");
    let project = top.join("a");
    fuzz::bytes(300, &["gitdir: ../.git/../a/inner\n"], |bytes| {
        fs::write(project.join(".git"), bytes).unwrap();
        let repo = Repo::at(&project).ok().flatten();
        repo.inspect(|repo| assert!(repo.common_dir.starts_with(&project)))
            .is_some()
    });
}

#[test]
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
