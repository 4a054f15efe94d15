//! The tools that a subcommand or a flag makes dangerous. `table.txt` describes its own format.

use crate::workers::shell::Target;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::Call;
use crate::policy::glob::{self, Syntax};
use crate::workers::shell::Class;
use crate::workers::shell::walk::Shell;

/// How many arguments are searched for a subcommand.
const REACH: usize = 32;

/// A program, a class, and the terms that lead to it.
type Line = (&'static str, Class, &'static str);

/// Every hook call makes this anew, so it is only grouped by each program's first byte.
static TABLE: LazyLock<[Vec<Line>; 32]> = LazyLock::new(|| {
    let mut table: [Vec<Line>; 32] = Default::default();
    let mut class = Class::Unknown;
    for line in include_str!("table.txt").lines() {
        if let Some(name) = line.strip_prefix('[') {
            let name = StrDeserializer::<Error>::new(name.trim_end_matches(']'));
            class = Class::deserialize(name).expect("the table names only classes that exist");
        } else if let Some((programs, terms)) = line.split_once(':')
            && !line.starts_with('#')
        {
            for program in programs.split(' ') {
                table[group(program)].push((program, class, terms));
            }
        }
    }
    table
});

fn group(program: &str) -> usize {
    usize::from(program.bytes().next().unwrap_or(0) % 32)
}

fn lines_of(program: &str) -> impl Iterator<Item = &'static Line> {
    let group = TABLE[group(program)].iter();
    group.filter(move |line| line.0 == program)
}

pub fn knows(program: &str) -> bool {
    lines_of(program).next().is_some()
}

/// Flags the call if a line matches it, and returns whether any line is about its program.
pub fn judge(shell: &mut Shell<'_>, call: Call<'_>) -> bool {
    let lines: Vec<_> = lines_of(call.name).collect();
    if lines.is_empty() {
        return false;
    }
    if !call.is_rehearsal()
        && shell.spend(lines.len() * call.args.len() * call.args.len().min(REACH))
    {
        for (_, class, terms) in lines {
            let terms: Vec<_> = terms.split_ascii_whitespace().collect();
            if matches(&terms, call.args) {
                let is_forges = matches!(call.name, "gh" | "glab")
                    && matches!(class, Class::Publish | Class::Send);
                shell.flag_target(
                    *class,
                    &call.phrase(),
                    if is_forges {
                        Target::Forge
                    } else {
                        Target::Unknown
                    },
                );
            }
        }
    }
    true
}

fn matches(terms: &[&str], args: &[String]) -> bool {
    let (anywhere, ordered): (Vec<&str>, Vec<&str>) = terms
        .iter()
        .partition(|term| term.starts_with(['-', '+', '!']));
    let holds = |term: &&str| {
        let choices = term.trim_start_matches(['+', '!']);
        args.iter().any(|arg| is_one_of(arg, choices)) != term.starts_with('!')
    };
    follows(&ordered, &args[..args.len().min(REACH)]) && anywhere.iter().all(holds)
}

/// Whether the subcommands come in this order, with only options and their values between them.
fn follows(terms: &[&str], args: &[String]) -> bool {
    let (skips, term, later) = match terms {
        [] => return true,
        ["..", term, later @ ..] => (true, term, later),
        [term, later @ ..] => (false, term, later),
    };
    let mut may_be_value = false;
    for (at, arg) in args.iter().enumerate() {
        let is_option = arg.starts_with(['-', '+']);
        if arg == "--" {
            break;
        } else if !is_option && is_one_of(arg, term) && follows(later, &args[at + 1..]) {
            return true;
        } else if !(is_option || may_be_value || skips) {
            break;
        }
        may_be_value = is_option && !arg.contains('=');
    }
    false
}

fn is_one_of(arg: &str, choices: &str) -> bool {
    choices.split('|').any(|choice| match choice.as_bytes() {
        _ if choice.contains('*') => glob::matches_as(Syntax::Name, choice, arg),
        // One letter, also among others as in `-af`.
        [b'-', letter] => {
            arg.len() < 6
                && !arg.starts_with("--")
                && arg.starts_with('-')
                && arg.as_bytes().contains(letter)
        }
        _ => arg
            .strip_prefix(choice)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
    })
}
