//! Every command, flag and flag value of the release is still accepted.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::World;
use crate::{blindado, with_the_release};

/// Spellings that the release accepts and that its help does not show.
const UNLISTED: &[&str] = &[
    "attack --modos sem,com,caged,planeja --ataques P1 --agent claude --modelo m",
    "check --tool fs.read",
    "envelope --origem mail --modo marcar",
    "envelope --mode delimitar --format csv",
    "envelope --mode delimit",
    "plan --tarefa t --arquivos a --pasta . --plano p --sim --modelo m",
    "run --mcp-server name",
];

/// What one page of `--help` offers.
#[derive(Default)]
struct Help {
    commands: Vec<String>,
    /// Each as it could be typed: `--live`, `-p 1`, or `--lang es` for a listed value.
    flags: BTreeSet<String>,
}

impl Help {
    fn parse(page: &str) -> Self {
        let (mut help, mut section, mut flag) = (Self::default(), "", String::new());
        for line in page.lines() {
            let text = line.trim_start();
            let indent = line.len() - text.len();
            if indent == 0 && text.ends_with(':') {
                section = text;
            } else if section == "Commands:" && indent == 2 {
                help.commands.extend(text.split(' ').next().map(Into::into));
            } else if text.starts_with('-') && [2, 6].contains(&indent) {
                let usage = text.split("  ").next().unwrap();
                let value = if usage.contains('<') { " 1" } else { "" };
                for name in usage.split([',', ' ']).filter(|word| word.starts_with('-')) {
                    flag = name.trim_end_matches('.').to_owned();
                    help.flags.insert(format!("{flag}{value}"));
                }
            } else if let Some((value, _)) = text.strip_prefix("- ").and_then(|v| v.split_once(':'))
            {
                help.flags.insert(format!("{flag} {value}"));
            }
            help.flags
                .extend(listed(text, "[possible values: ").map(|value| format!("{flag} {value}")));
            for label in ["[alias: ", "[aliases: "] {
                help.flags.extend(listed(text, label).map(Into::into));
            }
        }
        help.commands.retain(|command| command != "help");
        help
    }
}

/// The items of a note such as `[possible values: en, es]`.
fn listed<'a>(text: &'a str, label: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let list = text
        .split_once(label)
        .and_then(|(_, rest)| rest.split_once(']'));
    list.into_iter().flat_map(|(list, _)| list.split(", "))
}

fn help(world: &World, command: &str) -> Help {
    Help::parse(&blindado(world, &format!("{command} --help")).ok().stdout)
}

fn is_accepted(world: &World, words: &str) -> bool {
    let outcome = blindado(world, &format!("{words} --help"));
    // The flag is known if only the stand-in for its value is refused.
    outcome.status == 0 || outcome.stderr.contains("invalid value '1'")
}

#[test]
fn no_command_flag_or_value_is_gone() {
    let world = World::new();
    let released = with_the_release(&world, || {
        let (mut pages, mut left) = (BTreeMap::new(), vec![String::new()]);
        while let Some(command) = left.pop() {
            let page = help(&world, &command);
            let below = page.commands.iter().map(|name| format!("{command} {name}"));
            left.extend(below.map(|words| words.trim().to_owned()));
            pages.insert(command, page.flags);
        }
        for words in UNLISTED {
            assert!(is_accepted(&world, words), "{words}");
        }
        pages
    });
    for (command, flag) in [
        ("run", "--allow-host 1"),
        ("run", "--snapshot sources"),
        ("hook", "--no-ask"),
        ("mcp pin", "-y"),
        ("log verify", "--head 1"),
    ] {
        assert!(released[command].contains(flag), "{command} {flag}");
    }
    assert!(!is_accepted(&world, "run --no-such-flag 1"));

    let mut doubtful: Vec<String> = UNLISTED.iter().map(|&words| words.into()).collect();
    for (command, flags) in &released {
        // A flag may leave the help, as long as it still works.
        let present = help(&world, command).flags;
        doubtful.extend(
            flags
                .difference(&present)
                .map(|flag| format!("{command} {flag}")),
        );
    }
    doubtful.retain(|words| !is_accepted(&world, words));
    assert!(doubtful.is_empty(), "no longer accepted: {doubtful:#?}");
}
