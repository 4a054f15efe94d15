//! Seeded, so that every run tries the same cases.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::policy::Rule;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const NAMES: &[&str] = &[
    "a", "src", "Docs", "año", "AÑO", "x.db", ".env", ".git", "config", "build",
];

fn segments(extra: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select([NAMES, extra].concat()), 1..4)
}

fn rules() -> impl Strategy<Value = Vec<String>> {
    let verdicts = select(&["permit", "hold", "deny"][..]);
    let actions = select(&["fs.read", "fs.write", "fs.delete", "fs.*"][..]);
    let pattern = segments(&["*", "**", "**", "*.db", "s?c", "conf*"]);
    let rule = (verdicts, actions, pattern).prop_map(|(verdict, action, path)| {
        let path = path.join("/");
        format!("[[rule]]\nverdict = '{verdict}'\naction = '{action}'\npath = '{path}'\n")
    });
    prop::collection::vec(rule, 0..8)
}

fn verdicts(policy: &Policy, path: &std::path::Path) -> [Verdict; 3] {
    [Action::Read, Action::Write, Action::Delete].map(|action| verdict(policy, action(path.into())))
}

/// The definition of a match, with no regard for speed.
fn plainly_matches(pattern: &[char], text: &[char]) -> bool {
    let from = |pattern, at: usize| plainly_matches(pattern, &text[at..]);
    match pattern {
        [] => text.is_empty(),
        ['/', '*', '*'] if text.is_empty() => true,
        ['/', '*', '*', rest @ ..] if rest.first() == Some(&'/') && from(rest, 0) => true,
        ['*', '*', rest @ ..] => (0..=text.len()).any(|at| from(rest, at)),
        ['*', rest @ ..] => {
            (0..=text.iter().take_while(|&&c| c != '/').count()).any(|at| from(rest, at))
        }
        ['?', rest @ ..] => text.first().is_some_and(|&c| c != '/') && from(rest, 1),
        [c, rest @ ..] => text.first() == Some(c) && from(rest, 1),
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn the_order_and_the_layer_of_rules_change_nothing(
        (rules, shuffled) in rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle())),
        split: Index,
        paths in prop::collection::vec(segments(&[]), 20),
    ) {
        let owner = Owner::new();
        let first = owner.configure(&rules.concat()).load("");
        let (earlier, later) = shuffled.split_at(split.index(shuffled.len() + 1));
        owner.configure(&earlier.concat()).write("~/p.toml", later.concat());
        let second = owner.load("--policy ~/p.toml");
        for path in paths.iter().map(|path| owner.path(&path.join("/"))) {
            prop_assert_eq!(verdicts(&first, &path), verdicts(&second, &path));
            prop_assert_eq!(first.treatment(&path, false), second.treatment(&path, false));
        }
    }

    #[test]
    fn an_untrusted_file_never_loosens(
        own in rules(), untrusted in rules(), paths in prop::collection::vec(segments(&[".."]), 20),
    ) {
        let owner = Owner::new();
        let before = owner.configure(&own.concat()).load("");
        let after = owner.write("blindado.toml", untrusted.concat()).load("");
        for path in paths.iter().map(|path| owner.path(&path.join("/"))) {
            let mut pairs = verdicts(&before, &path).into_iter().zip(verdicts(&after, &path));
            prop_assert!(pairs.all(|(before, after)| before <= after), "{path:?}");
        }
    }

    #[test]
    fn the_spelling_of_a_path_changes_nothing(
        rules in rules(),
        path in segments(&[]),
        joints in prop::collection::vec(select(&["/", "//", "/./", "/x/../", "/.env/y/../../"][..]), 4),
    ) {
        let owner = Owner::new();
        let policy = owner.configure(&rules.concat()).load("");
        let plain = owner.path(&path.join("/"));
        let spelled: String = path.iter().zip(joints).flat_map(|(name, joint)| [joint, name]).collect();
        for other in [format!(".{spelled}/"), format!("../Añ[o]*{}", spelled.to_uppercase())] {
            prop_assert_eq!(verdicts(&policy, &plain), verdicts(&policy, other.as_ref()), "{}", other);
        }
    }

    #[test]
    fn the_cage_treats_a_file_as_the_verdicts_say(
        rules in rules(), paths in prop::collection::vec(segments(&[]), 30),
    ) {
        let owner = Owner::new();
        let policy = owner.configure(&rules.concat()).load("");
        for path in paths.iter().map(|path| owner.path(&path.join("/"))) {
            let [read, write, _] = verdicts(&policy, &path);
            let treatment = policy.treatment(&path, false);
            prop_assert_eq!(read == Verdict::Deny, treatment == Treatment::Masked, "{:?}", path);
            let fixed = matches!(treatment, Treatment::Masked | Treatment::ReadOnly);
            prop_assert_eq!(write == Verdict::Deny, fixed || !policy.project_writable(), "{:?}", path);
            prop_assert!(write != Verdict::Hold || treatment == Treatment::Protected, "{path:?}");
            let elsewhere = owner.path("~/shown").join(path.strip_prefix(&owner.project).unwrap());
            let read_there = policy.decide(&Action::Read(elsewhere.clone()), &State::default());
            let masked = policy.treatment(&elsewhere, false) == Treatment::Masked;
            prop_assert_eq!(masked, read_there.verdict == Verdict::Deny && read_there.rule.is_some());
            // What is said of a folder holds for all that is in it.
            if policy.treatment(path.parent().unwrap(), true) == Treatment::Masked {
                prop_assert_eq!(read, Verdict::Deny);
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn the_matcher_agrees_with_the_definition(
        pattern in "(/(\\*\\*|[añ*?]{1,2}|a\\*\\*ñ)){1,4}", text in "(/[añ]{1,3}){0,5}",
    ) {
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        let expected = plainly_matches(&chars(&pattern), &chars(&text));
        prop_assert_eq!(glob::matches(&pattern, &text), expected);
    }

    #[test]
    fn a_damaged_policy_is_an_error_with_a_line_or_a_policy(
        text in select(&[formats::BLOCKS, formats::TOML][..]),
        damage in prop::collection::vec((any::<Index>(), 0..12usize, "[\\]\\[{}*/@~:=\"'#%,.\\\\\n\t ñ\u{0}a]{0,4}"), 1..4),
    ) {
        let mut text: Vec<char> = text.chars().collect();
        for (at, removed, added) in damage {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + removed), added.chars());
        }
        let roots = crate::policy::Roots { project: "/p".into(), home: "/h".into() };
        match ConfigFile::parse(&String::from_iter(text), "file") {
            Err(error) => prop_assert!(error.to_string().starts_with("file:"), "{error}"),
            Ok(config) => for (spec, source) in config.rules {
                let verdict = spec.verdict;
                prop_assert!(Rule::new(spec, source, &roots).ok().is_none_or(|rule| Some(rule.verdict) == verdict));
            },
        }
    }

    #[test]
    fn a_path_that_a_permit_matches_is_one_that_a_denial_matches(path in "/([a/.;ñ\\\\]|%[2u5][efF5]?){0,8}") {
        let path = url_pattern::UrlPath::new(&path);
        for pattern in ["/a/**", "/*", "/a/*/a"] {
            prop_assert!(!path.matches(pattern, true) || path.matches(pattern, false));
        }
    }
}
