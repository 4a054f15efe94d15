use super::*;
use Verdict::{Deny, Permit};

pub const BLOCKS: &str = include_str!("../../../../tests/policy/team.policy");
pub const TOML: &str = include_str!("../../../../tests/policy/team.toml");

#[track_caller]
fn passes_its_tests(policy: &Policy) {
    assert!(policy.tests.len() >= 4);
    for test in &policy.tests {
        let decision = policy.answer_test(test).unwrap();
        assert_eq!(
            Some(decision.verdict),
            test.expect,
            "{}: {decision:?}",
            test.name
        );
    }
}

#[test]
fn files_as_people_save_them_give_the_same_policy() {
    let owner = Owner::new();
    for (name, text) in [("~/team.policy", BLOCKS), ("~/team.toml", TOML)] {
        let clean = owner.write(name, text).load(&format!("--policy {name}"));
        passes_its_tests(&clean);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            windows.into_bytes(),
            wide,
            text.replace("  ", "\t").into_bytes(),
        ] {
            let policy = owner.write(name, saved).load(&format!("--policy {name}"));
            assert_eq!(policy.to_json(), clean.to_json());
            passes_its_tests(&policy);
        }
    }
}

#[test]
fn blocks_that_permit_something_are_the_whole_policy() {
    let owner = Owner::new();
    owner.write(
        "~/p",
        "allow:\n  tool = fs.read\n  path = **\nallow:\n  tool = fs.write\n  path = out/**",
    );
    let policy = owner.load("--policy ~/p");
    let write =
        |policy: &Policy, name| policy.decide(&Action::Write(owner.path(name)), &State::default());
    assert_eq!(write(&policy, "out/a").verdict, Permit);
    assert_eq!(
        (
            write(&policy, "src/a").verdict,
            write(&policy, "src/a").rule
        ),
        (Deny, None)
    );
    assert!(policy.project_writable() && policy.readable.is_empty());
    let folders = ["src", "out"].map(|name| policy.treatment(&owner.path(name), true));
    assert_eq!(folders, [Treatment::ReadOnly, Treatment::Ordinary]);
    assert_eq!(
        policy.treatment(&owner.path(".env"), false),
        Treatment::Masked
    );
    assert_eq!(
        write(&owner.load("--policy ~/p -p escritor"), "src/a").verdict,
        Permit
    );

    let policy = owner
        .write("~/p", "deny:\n  path = out/**")
        .load("--policy ~/p");
    assert_eq!(
        ["src/a", "out/a"].map(|name| write(&policy, name).verdict),
        [Permit, Deny]
    );
}

#[test]
fn nothing_in_a_block_is_skipped() {
    let owner = Owner::new();
    for (text, expected) in [
        (
            "deny:\n  tool = fs.read\n  risk >= HIGH",
            "p:3: unknown key `risk >`",
        ),
        ("allow:\n  workspace = true", "p:2: unknown key `workspace`"),
        ("allow:\ntool = fs.read", "p:2: a block starts with"),
        ("sanitize:\n  tool = fs.read", "p:1: a block starts with"),
        ("allow:\n", "p:1: the block is empty"),
        (
            "deny:\n  path = a\n  file = b",
            "p:3: the path is given twice",
        ),
        ("deny:\n  reason = \"open", "p:2: a quote is not closed"),
        ("deny:\n  external = yes", "p:2: expected true or false"),
        ("\ndeny:\n  tool = filesystem.raed", "p:2: unknown action"),
        (
            "test \"a\":\n  tool = fs.read",
            "p:1: the test needs an `expect`",
        ),
    ] {
        let error = owner.write("~/p", text).error("--policy ~/p");
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn oversized_input_is_refused() {
    let owner = Owner::new();
    let rule = |path: String| format!("[[rule]]\nverdict = 'deny'\npath = '{path}'\n");
    for (text, expected) in [
        ("#".repeat(2 << 20), "larger than the limit"),
        (rule("{a,b}".repeat(40)), "more than 256 alternatives"),
        (
            rule("{a,b}".repeat(8)).repeat(300),
            "more than 50000 patterns",
        ),
        (format!("a = {}", "[".repeat(100_000)), "blindado.toml:1"),
    ] {
        let error = owner.write("blindado.toml", text).error("");
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_line_of_the_starting_file_can_be_switched_on() {
    let owner = Owner::new();
    let lines = include_str!("../../../../profiles/init.toml").lines();
    let settings =
        lines.filter(|line| line.contains(" = ") || line.trim_start_matches("# ").starts_with('['));
    let settings: Vec<_> = settings.map(|line| line.trim_start_matches("# ")).collect();
    owner
        .write("~/datasets/a", "")
        .configure(&settings.join("\n"));
    assert_eq!(owner.load("").host_ports, [5432]);
}
