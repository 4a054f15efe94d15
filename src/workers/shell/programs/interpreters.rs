//! Shells and other interpreters: where each takes its script from.

use super::{Call, Family, Output, code, run_child, verbs};
use crate::workers::shell::Class;
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{CONTENT, FETCHED, among, base_name, is_known};
use crate::workers::shell::variables::ARGUMENTS;
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "sh bash dash zsh ksh mksh ash rbash fish csh tcsh",
        shell_script,
    ),
    ("python pypy ipython", |shell, call| {
        interpret(shell, call, "c", "W X")
    }),
    ("node nodejs tsx ts-node zx", |shell, call| {
        interpret(
            shell,
            call,
            "e p eval print",
            "r require import loader env-file input-type",
        )
    }),
    ("perl", |shell, call| {
        interpret(shell, call, "e E", "I M m F x")
    }),
    (
        "ruby lua luajit Rscript julia elixir osascript",
        |shell, call| interpret(shell, call, "e", "r I"),
    ),
    ("php", |shell, call| interpret(shell, call, "r", "d c S t")),
    ("deno", deno),
    ("pwsh powershell cmd", |shell, call| {
        if !among(call.first(), "--version -Version") {
            shell.flag(Class::Unknown, "runs PowerShell, which is not parsed");
        }
        None
    }),
];

fn is_stdin(file: &str) -> bool {
    among(file, "- /dev/stdin /dev/fd/0")
}

fn shell_script(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (options, rest) = Options::leading(call.args, "o O rcfile init-file");
    match rest {
        _ if options.has("n version help") => None,
        [script, rest @ ..] if options.has("c") => {
            let args = rest.get(1..).unwrap_or_default();
            shell.apart(|shell| {
                rest.iter()
                    .take(1)
                    .for_each(|name| shell.variables.set("0", name));
                with_arguments(shell, script, Call { args, ..call })
            })
        }
        [file, args @ ..] if !options.has("s") && !is_stdin(file) => match shell.written(file) {
            Some(script) => with_arguments(shell, &script, Call { args, ..call }),
            None => run_by_name(shell, rest, call),
        },
        args => with_arguments(
            shell,
            call.stdin,
            Call {
                args,
                stdin: "",
                ..call
            },
        ),
    }
}

fn with_arguments(shell: &mut Shell<'_>, script: &str, call: Call<'_>) -> Output {
    Some(shell.apart(|shell| {
        shell.variables.set_all(ARGUMENTS, call.args.into());
        shell.run_text(script, call.stdin)
    }))
}

/// Runs a file that the command itself has written, by its first line.
pub fn run_file(shell: &mut Shell<'_>, script: &str, call: Call<'_>) -> Output {
    let first = script
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"));
    let languages = ["python", "node", "perl", "ruby", "php"];
    match languages
        .iter()
        .find(|name| first.is_some_and(|line| line.contains(*name)))
    {
        Some(language) => code::judge(shell, language, script, call.stdin),
        None => with_arguments(shell, script, call),
    }
}

/// A script on disk is not read: its name and its arguments are all that is known.
fn run_by_name(shell: &mut Shell<'_>, words: &[String], call: Call<'_>) -> Output {
    let (file, args) = words.split_first()?;
    if file.contains("://") || shell.unpacked && file.ends_with(".sh") {
        shell.flag(Class::DownloadAndRun, format!("runs {file}"));
    }
    shell.touch(file);
    let name = base_name(file);
    if among(name, "manage.py artisan rails rake console setup.py") {
        return run_child(shell, words, call.stdin);
    }
    verbs::other(shell, Call { name, args, ..call }, false)
}

/// `inline` are the options that carry code, and `valued` the others that take a value.
fn interpret(shell: &mut Shell<'_>, call: Call<'_>, inline: &str, valued: &str) -> Output {
    let module = call
        .args
        .iter()
        .take_while(|arg| arg.starts_with('-'))
        .position(|arg| arg == "-m");
    if let Some(at) = module.filter(|_| inline == "c") {
        return run_child(shell, &call.args[at + 1..], call.stdin);
    }
    // `node -pe` is `-p`, and the suffix in `perl -i.bak` is no list of options.
    let plain = |arg: &String| match arg.split_once('.') {
        _ if arg == "-pe" && call.name.starts_with("node") => "-p".into(),
        Some((options @ ("-i" | "-pi"), _)) => options.into(),
        _ => arg.clone(),
    };
    let args: Vec<String> = call.args.iter().map(plain).collect();
    let (options, rest) = Options::leading(&args, &format!("{inline} {valued}"));
    let mut script = options.values(inline).join("\n");
    if inline.contains("print") && options.value("p print").is_some() && is_known(&script) {
        script = format!("console.log({script})");
    }
    match rest {
        files if !script.is_empty() => {
            let mut input = call.stdin.to_owned();
            for file in files {
                input.extend(shell.touch(file).then_some(CONTENT));
                if options.has("i") && among(call.name, "perl ruby") {
                    shell.write(file);
                }
            }
            code::judge(shell, call.name, &script, &input)
        }
        [file, ..] if !is_stdin(file) => match shell.written(file) {
            Some(script) => code::judge(shell, call.name, &script, call.stdin),
            None => run_by_name(shell, rest, call),
        },
        _ => code::judge(shell, call.name, call.stdin, ""),
    }
}

fn deno(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    match call.options("").operands[..] {
        ["eval", script, ..] => code::judge(shell, "node", script, call.stdin),
        ["run", "-", ..] => code::judge(shell, "node", call.stdin, ""),
        ["run", file, ..] if file.contains("://") => {
            code::judge(shell, "node", &FETCHED.to_string(), "")
        }
        _ => None,
    }
}
