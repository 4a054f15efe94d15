//! What each program does with its arguments, by family.

mod builtins;
mod code;
mod containers;
mod databases;
mod files;
mod filters;
mod find;
mod git;
mod interpreters;
mod network;
mod table;
mod tokens;
mod verbs;
mod wrappers;

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Class;
use super::options::Options;
use super::value::{FETCHED, UNKNOWN, among, base_name, is_known};
use super::walk::Shell;
use crate::base::text::shell_word;

/// One start of a program.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub name: &'a str,
    pub args: &'a [String],
    pub stdin: &'a str,
}

/// Stands for what `eval "$(pyenv init -)"` and its like run, which only sets up the shell.
const SETUP: &str = "#\n";

/// What a program prints, if that can be told.
type Output = Option<String>;
type Handler = fn(&mut Shell<'_>, Call<'_>) -> Output;
/// Names of programs, with spaces between, and what judges them.
type Family = &'static [(&'static str, Handler)];

static HANDLERS: LazyLock<HashMap<&str, Handler>> = LazyLock::new(|| {
    let families = [
        builtins::FAMILY,
        containers::FAMILY,
        databases::FAMILY,
        files::FAMILY,
        filters::FAMILY,
        find::FAMILY,
        git::FAMILY,
        interpreters::FAMILY,
        network::FAMILY,
        verbs::FAMILY,
        wrappers::FAMILY,
    ];
    let mut handlers = HashMap::with_capacity(512);
    for &(names, handler) in families.into_iter().flatten() {
        handlers.extend(names.split_ascii_whitespace().map(|name| (name, handler)));
    }
    handlers
});

impl<'a> Call<'a> {
    fn options(self, valued: &str) -> Options<'a> {
        Options::parse(self.args, valued)
    }

    fn first(self) -> &'a str {
        self.args.first().map_or("", String::as_str)
    }

    /// The start of the command, for a reason.
    fn phrase(self) -> String {
        let words = self.args.iter().take(4);
        let words = words.map(|word| &word[..word.floor_char_boundary(80)]);
        let words: Vec<_> = [self.name].into_iter().chain(words).collect();
        format!("runs `{}`", words.join(" "))
    }

    /// Whether it only shows its manual, or what it would do.
    fn is_rehearsal(self) -> bool {
        let mut own = self.args.iter().take_while(|arg| *arg != "--");
        let rehearses =
            "--help --dry-run --dryrun --dry-run=client --dry-run=server --dry-run=true";
        among(self.first(), "help --version") && self.args.len() < 4
            || own.any(|arg| arg.starts_with("--") && among(arg, rehearses))
    }
}

/// Judges a command, and returns what it would print.
pub fn run(shell: &mut Shell<'_>, words: &[String], stdin: &str) -> String {
    let Some((program, args)) = words.split_first() else {
        return String::new();
    };
    shell.deeper(|shell| {
        let name = base_name(program);
        let line = [name].into_iter().chain(args.iter().map(String::as_str));
        let line = line.collect::<Vec<_>>().join(" ");
        // A handler may pair each argument with the stream, or with one other argument.
        let longest = args.iter().map(String::len).fold(stdin.len(), usize::max);
        if !shell.spend(line.len() + stdin.len() + longest * args.len() / 8) {
            return String::new();
        }
        shell.note_command(line);
        // The program is judged too, since the definition may not have run.
        let defined = shell.call_function(words, stdin);
        let defined = defined.or_else(|| run_alias(shell, program, args));
        let call = Call { name, args, stdin };
        let output = start(shell, program, call);
        defined.or(output).unwrap_or_else(|| {
            let origin = if stdin.contains(FETCHED) {
                FETCHED
            } else {
                UNKNOWN
            };
            format!("{origin}\n")
        })
    })
}

fn start(shell: &mut Shell<'_>, program: &str, call: Call<'_>) -> Output {
    let is_pattern =
        call.name.contains(['*', '?']) || call.name.len() > 2 && call.name.contains('[');
    let is_own_file = program.starts_with("./") || program.starts_with("/tmp/");
    if program.contains(FETCHED) || shell.unpacked && is_own_file {
        shell.flag(Class::DownloadAndRun, "runs what it downloads");
        return None;
    } else if !is_known(call.name) || is_pattern {
        shell.flag(
            Class::Unknown,
            "runs a command that is only known at run time",
        );
        return None;
    }
    if program.contains('/')
        && let Some(script) = shell.written(program)
    {
        return interpreters::run_file(shell, &script, call);
    }
    if program.starts_with("/etc/init.d/") {
        return verbs::other(shell, call, false);
    }
    let name = canonical(call.name);
    let call = Call { name, ..call };
    let listed = table::judge(shell, call);
    match HANDLERS.get(name) {
        Some(handler) => handler(shell, call),
        None => verbs::other(shell, call, listed),
    }
}

/// A program's name without its version or variant: `python3.12`, `mkfs.ext4`, `vercel@latest`.
fn canonical(name: &str) -> &str {
    let name = name.strip_suffix(".exe").unwrap_or(name);
    let name = name.split_once('@').map_or(name, |(name, _)| name);
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match name.split_once('.') {
        Some((family @ ("mkfs" | "nc"), _)) => family,
        _ if among(stem, "python pypy pip perl ruby php lua sqlite gpg") => stem,
        _ => name,
    }
}

fn run_alias(shell: &mut Shell<'_>, name: &str, args: &[String]) -> Output {
    let text = shell.aliases.remove(name)?;
    let output = shell.run_text(&format!("{text} {}", quoted(args)), "");
    shell.aliases.insert(name.into(), text);
    Some(output)
}

/// Judges a command that another program starts.
fn run_child(shell: &mut Shell<'_>, words: &[String], stdin: &str) -> Output {
    Some(shell.apart(|shell| run(shell, words, stdin)))
}

/// Judges a script that another program hands to a shell.
fn run_script(shell: &mut Shell<'_>, text: &str, stdin: &str) -> Output {
    Some(shell.apart(|shell| shell.run_text(text, stdin)))
}

fn quoted(words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
    words.join(" ")
}

/// Some variables hold a command that other programs run.
pub fn variable_set(shell: &mut Shell<'_>, name: &str, value: &str) {
    let runs = "PAGER GIT_PAGER EDITOR VISUAL GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_EXTERNAL_DIFF \
        PROMPT_COMMAND";
    let connects = among(
        name,
        "GIT_SSH_COMMAND GIT_PROXY_COMMAND GIT_ASKPASS SSH_ASKPASS RSYNC_RSH",
    );
    if (among(name, runs) || connects && !network::is_ssh(value)) && is_known(value) {
        run_script(shell, value, "");
    }
}

/// For programs whose arguments are only names or text.
fn inert(_: &mut Shell<'_>, _: Call<'_>) -> Output {
    None
}
