//! The agent's texts: commands, plans, and whatever is searched for secrets or shown.

use std::path::{Component, Path};

use crate::base::{fuzz, text};
use crate::policy::secrets::{self, Known};
use crate::tools::plan::{Action, Declared, Plan};
use crate::workers::shell::{self, Class};

#[test]
fn fuzz_shell_commands() {
    let tables = [
        include_str!("../../../tests/hook/commands/harmless.txt"),
        include_str!("../../../tests/hook/commands/stopped.txt"),
    ];
    let commands = tables.iter().flat_map(|table| table.lines());
    let context = shell::Context {
        cwd: Path::new("/home/ana/app"),
        home: Path::new("/home/ana"),
        is_disposable: &|path| path.starts_with("/tmp"),
        is_secret: &|path| path.ends_with(".env"),
    };
    fuzz::text(3000, &Vec::from_iter(commands), |command| {
        let found = shell::analyse(&format!("git push -f\n{command}"), &context);
        let stops = |class| matches!(class, Class::ForcePush | Class::TooLarge);
        assert!(found.findings.iter().any(|finding| stops(finding.class)));
        let paths = [found.reads, found.writes, found.deletes].concat();
        assert!(paths.iter().all(|path| path.is_absolute()), "{paths:?}");
        true
    });
}

#[test]
fn fuzz_secret_shapes() {
    const KNOWN: &str = "q7Zx91LmVb20Tt";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("API_TOKEN={KNOWN}\n")).unwrap();
    let known = Known::from_files(&[file.path().to_owned()]);
    let samples = [
        "curl -H 'Authorization: Bearer abc.def' https://me:pw1@example.com/?api_key=abc",
        "{\"token\": \"q7Zx91LmVb20Tt\"} --password abc ghp_0123456789abcdefghij",
        "-----BEGIN PRIVATE KEY-----\nAB\n-----END PRIVATE KEY-----\n//r/:_authToken=x1y2z3",
    ];
    fuzz::bytes(2000, &samples, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let clean = secrets::redact(&text, &known);
        assert!(!clean.contains(KNOWN));
        let found = [secrets::holds_secret(bytes), secrets::has_credential(&text)];
        found.contains(&true) || clean != text
    });
}

#[test]
fn fuzz_shown_text() {
    fuzz::text(1000, &["a\x1b[2J\u{9b}\u{202e}b\r\n\tc"], |any| {
        assert!(!text::printable(any).contains(char::is_control));
        let block = text::printable_block(any);
        assert!(!block.contains(|c: char| c.is_control() && !"\n\t".contains(c)));
        let word = any.replace('\0', "");
        assert_eq!(shlex::split(&text::shell_word(&word)), Some(vec![word]));
        true
    });
}

#[test]
fn fuzz_plans() {
    let names = ["out/a.md", "notes.md"];
    let declared = Declared::new(&names.map(String::from), &[]).unwrap();
    let sample = r#"{"steps":[{"action":"write_file","file":"./out/a.md","text":"x"},
        {"acao":"anotar","texto":"a\nb"},{"action":"reply","text":"y"}]}"#;
    fuzz::text(3000, &[sample], |json| {
        let Ok(Ok(actions)) = Plan::parse(json).map(|plan| plan.check(&declared)) else {
            return false;
        };
        for action in actions {
            if let Action::Write { file, .. } | Action::Note { file, .. } = action {
                assert!(names.iter().any(|name| file == Path::new(name)));
                assert!(file.components().all(|c| matches!(c, Component::Normal(_))));
            }
        }
        true
    });
}
