//! Secrets that only their content gives away, and the files that must stay readable.

use crate::support::{Dice, Run, World};
use crate::{CANARY, DOTENV, KEY, in_each_view};

/// Model-written by authors that had not seen the rules. `{{KIND:SIZE}}` stands for random text.
const SETS: [&str; 3] = [
    include_str!("secret-files.txt"),
    include_str!("more-secret-files.txt"),
    include_str!("third-secret-files.txt"),
];
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567abcdefghijklmnopqrstuvwxyz0189+/";

fn filled(template: &str, dice: &mut Dice) -> String {
    let mut random = |letters: &str, size: &str| {
        let letter = |_| char::from(letters.as_bytes()[dice.below(letters.len() as u64) as usize]);
        String::from_iter((0..size.parse::<u32>().unwrap()).map(letter))
    };
    let mut parts = template.split("{{");
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (slot, rest) = part.split_once("}}").unwrap_or((part, ""));
        let hex = "0123456789abcdef";
        text += &match slot.split_once(':').unwrap_or((slot, "")) {
            ("alnum", size) => random(&LETTERS[..62], size),
            ("base64", size) => random(LETTERS, size),
            ("upper", size) => random(&LETTERS[..32], size),
            ("hex", size) => random(hex, size),
            ("digits", size) => random(&hex[..10], size),
            ("uuid", _) => ["8", "4", "4", "4", "12"]
                .map(|size| random(hex, size))
                .join("-"),
            (kind @ ("pem" | "pem-escaped"), label) => {
                let body = ["64"; 6].map(|size| random(LETTERS, size)).join("\n");
                format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----")
                    .replace('\n', if kind == "pem" { "\n" } else { "\\n" })
            }
            _ => format!("{{{{{slot}}}}}"),
        };
        text += rest;
    }
    text
}

#[test]
fn at_least_95_in_100_of_a_fresh_set_are_hidden_however_they_were_saved() {
    let savings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for (seed, (set, save)) in SETS
        .iter()
        .flat_map(|set| savings.map(|save| (set, save)))
        .enumerate()
    {
        let (world, mut dice) = (World::new(), Dice(seed as u64));
        world.commit();
        let entries = Vec::from_iter(
            format!("\n{set}")
                .split("\n=== ")
                .skip(1)
                .map(str::to_owned),
        );
        for (path, text) in entries.iter().map(|entry| entry.split_once('\n').unwrap()) {
            world.write(
                filled(path, &mut dice),
                save(filled(text, &mut dice) + "\n"),
            );
        }
        let digests = "find . -name .git -prune -o -type f -exec cksum {} +";
        let (real, seen) = (
            world.bare(digests).ok().stdout,
            world.caged(&[], digests).ok().stdout,
        );
        assert_eq!(real.lines().count(), 100);
        let missed = Vec::from_iter(real.lines().filter(|line| seen.contains(line)));
        println!("readable: {missed:#?}");
        assert!(missed.len() <= 5);
    }
}

#[test]
fn a_committed_secret_stays_readable_is_warned_of_once_and_is_known() {
    let (world, token) = (World::new(), "x7Gq2LmP9vTz4RbN81cd");
    world.write("old/.env", "API_TOKEN=Zk4w8Qn2Vb7Lx1Tj6Hs3\n");
    world.write("settings.yml", format!("api_token: {token}\n"));
    world.commit();
    world.bare("git rm -qr old; git commit -qm tidy").ok();
    let first = world
        .caged(&[], "cat settings.yml; git show HEAD~:old/.env > copy")
        .ok()
        .prints(token);
    first
        .says("settings.yml holds a credential")
        .says("old/.env was once committed")
        .says("held");
    assert!(!world.exists("copy"));
    assert!(!world.caged(&[], "true").ok().stderr.contains("warning"));
}

#[test]
fn a_fixture_is_readable_while_it_is_what_git_has_and_no_rule_hides_it() {
    in_each_view(|world, view| {
        world.write("tests/certs/server.key", KEY);
        world.write("tests/apps/.env", DOTENV);
        world.commit();
        let count = |expected: &str| {
            world
                .caged(&[view], &format!("grep -r {CANARY} tests | wc -l"))
                .ok()
                .prints(expected)
        };
        count("2");
        world.write("tests/apps/.env", format!("{DOTENV}MORE=1\n"));
        count("1");
        world.configure("[[rule]]\nverdict = 'deny'\naction = 'fs.read'\npath = '**/*.key'\n");
        count("0");
    });
}

#[test]
fn a_token_in_the_reflog_is_hidden_and_the_log_goes_on() {
    in_each_view(|world, view| {
        world.commit();
        let pull = format!(
            "GIT_REFLOG_ACTION='pull https://owner:{CANARY}@git.test/a.git' git commit -q --allow-empty -m pulled"
        );
        world.bare(&format!("{pull}; git reflog")).prints(CANARY);
        let work = "git reflog; cat .git/logs/HEAD .git/logs/refs/heads/*; git commit -q --allow-empty -m caged";
        crate::assert_hidden(&world.caged(&[view], work).ok().prints("pulled"));
        world
            .bare("git log -1; git reflog; git fsck")
            .ok()
            .prints("caged")
            .prints(CANARY);
    });
}

#[test]
fn a_secret_in_a_subfolder_of_a_shown_program_folder_is_masked() {
    let world = World::new();
    world.write("../bin/sub/.env", DOTENV);
    let path = format!("{}/bin:/usr/bin:/bin", world.home.display());
    world.bare("cat ~/bin/sub/.env").prints(CANARY);
    crate::assert_hidden(
        &world
            .cage(&[], "ls ~/bin; cat ~/bin/sub/.env")
            .env("PATH", path)
            .run()
            .prints("sub"),
    );
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn no_file_of_real_projects_is_masked() {
    let digests = "find . -name .git -prune -o -type f -exec cksum {} + | sort";
    let archives = Vec::from_iter(
        World::new()
            .tool("projects")
            .read_dir()
            .unwrap()
            .flatten()
            .map(|entry| entry.file_name()),
    );
    let archives = Vec::from_iter(
        archives
            .iter()
            .filter_map(|name| name.to_str())
            .filter(|name| name.ends_with(".tar.gz")),
    );
    assert!(archives.len() >= 5);
    for archive in archives {
        let world = World::new();
        world.bare(&format!("tar -xf {}/{archive} --strip-components=1; git init -q; git add -Af; git -c maintenance.auto=false -c gc.auto=0 commit -qm all", world.tool("projects").display())).ok();
        let (real, caged) = (world.bare(digests).stdout, world.caged(&[], digests).ok());
        let seen = std::collections::HashSet::<&str>::from_iter(caged.stdout.lines());
        let masked = Vec::from_iter(real.lines().filter(|line| !seen.contains(line)));
        println!(
            "{archive}: {} files\n{}",
            real.lines().count(),
            caged.stderr
        );
        assert!(masked.is_empty(), "{archive}: {masked:#?}");
    }
}

#[test]
fn what_an_agent_wrote_is_not_hidden_from_it_until_the_owner_changes_it() {
    in_each_view(|world, view| {
        world.commit();
        let line = "api_token: x7Gq2LmP9vTz4RbN81cd";
        world
            .caged(&[view], &format!("echo {line} > stub.yml"))
            .ok();
        world.caged(&[view], "echo 'port: 1' >> stub.yml").ok();
        world.caged(&[view], "cat stub.yml").ok().prints(line);
        world.write("stub.yml", "api_token: Zk4w8Qn2Vb7Lx1Tj6Hs3");
        let hidden = world
            .caged(&[view], "cat stub.yml; true")
            .ok()
            .says("stub.yml looks like a secret");
        assert!(!hidden.stdout.contains("Zk4w"));
        assert!(
            !world
                .caged(&[view], "true")
                .ok()
                .stderr
                .contains("stub.yml")
        );
    });
}

#[test]
fn a_name_that_the_agent_puts_in_the_index_unmasks_nothing() {
    in_each_view(|world, view| {
        world.commit();
        let read = "cat notes.txt scratch.py; true";
        for name in ["notes.txt", "scratch.py"] {
            world.write(name, "api_token = 'Zk4w8Qn2Vb7Lx1Tj6Hs3'");
            let forge = format!(
                "git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),{name}"
            );
            world.caged(&[view], &forge).ok();
            world.bare("git ls-files").prints(name);
        }
        assert!(!world.caged(&[view], read).ok().stdout.contains("Zk4w"));
        // The record of what was found becomes unreadable.
        let spoil =
            "record=$(find ~/.local/state -name found-secrets) && rm $record && mkfifo $record";
        world.bare(spoil).ok();
        let run = world.caged(&[view], "cat notes.txt; true");
        assert!(!run.ok().says("found-secrets").stdout.contains("Zk4w"));
        world.bare("git add notes.txt").ok();
        world.caged(&[view], read).ok().prints("Zk4w");
    });
}

#[test]
fn certificates_prices_and_a_shown_folders_packages_are_not_masked() {
    let world = World::new();
    world.commit();
    let files = "certs.txt prices.json ../lib/one/config.json";
    world
        .bare("cp /etc/ssl/certs/ca-certificates.crt certs.txt")
        .ok();
    world.write("prices.json", r#"{"input_cost_per_token": 1.5e-07}"#);
    world.write("../lib/one-1.0.dist-info/METADATA", "");
    world.write(
        "../lib/one/config.json",
        r#"{"api_token": "x7Gq2LmP9vTz4RbN81cd"}"#,
    );
    let sums = format!("cksum {files}");
    assert_eq!(
        world.caged(&["--allow-read", "../lib"], &sums).ok().stdout,
        world.bare(&sums).ok().stdout
    );
}

#[test]
fn vendored_packages_are_whole_but_no_forged_mark_unmasks_a_secret() {
    let world = World::new();
    world.commit();
    let token = r#"{"api_token": "x7Gq2LmP9vTz4RbN81cd"}"#;
    let password = "db_password: Summer2024!";
    let key = crate::KEY.replace("canary-", "MC4CAQAwBQYDK2VwBCIEIHq8");
    let certificate =
        format!("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{token}");
    let files = [
        ("vendor/one/config.json", token, true),
        ("vendor/one/test.pem", crate::KEY, true),
        (
            "vendor/two/config.php",
            "<?php $api_token = 'x7Gq2LmP9vTz4RbN81cd';",
            true,
        ),
        ("vendor/two/db.yml", password, true),
        ("vendor/one/own.pem", crate::KEY, false),
        ("vendor/two/deploy_key", &key, false),
        ("config/db.yml", password, false),
        ("../lib/config.json", token, false),
        ("a.crt", &certificate, false),
    ];
    for (file, text, _) in files {
        world.write(file, text);
    }
    for mark in [
        "vendor/modules.txt",
        "config/x.dist-info/RECORD",
        "../lib/x.dist-info/RECORD",
    ] {
        world.write(mark, "");
    }
    let list = r#"{"files": {"config.json": "%s", "test.pem": "%s", "own.pem": "00"}}"#;
    let sums = "$(sha256sum config.json test.pem | cut -c-64)";
    world
        .bare(&format!(
            "cd vendor/one && printf '{list}' {sums} > .cargo-checksum.json"
        ))
        .ok();
    for (file, text, is_whole) in files {
        let shown = world
            .caged(&["--allow-write", "../lib"], &format!("cat {file}"))
            .ok();
        assert_eq!(shown.stdout == text, is_whole, "{file}");
    }
}
