//! git: what discards work, and what leaves the machine.

use super::{Call, Family, Output, quoted, run_child, run_script};
use crate::workers::shell::Class;
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{CONTENT, among, base_name, is_known};
use crate::workers::shell::variables::CWD;
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    ("git hub", git),
    (
        "git-push git-reset git-clean git-filter-repo git-filter-branch",
        |shell, call| subcommand(shell, call.name.strip_prefix("git-")?, call),
    ),
];

/// Settings whose value git runs.
const COMMANDS: &str = "core.pager core.editor core.fsmonitor sequence.editor diff.external";

fn git(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (options, rest) = Options::leading(call.args, "C c git-dir work-tree namespace config-env");
    let (verb, args) = rest.split_first()?;
    shell.apart(|shell| {
        for folder in options.values("C") {
            shell.change_folder(folder);
        }
        for (key, value) in options
            .values("c")
            .iter()
            .filter_map(|pair| pair.split_once('='))
        {
            let invoked = key.strip_prefix("alias.") == Some(verb);
            setting(shell, key, value, if invoked { args } else { &[] });
        }
        subcommand(shell, verb, Call { args, ..call })
    })
}

fn setting(shell: &mut Shell<'_>, key: &str, value: &str, args: &[String]) {
    let key = key.to_ascii_lowercase();
    if key.starts_with("alias.") {
        let script = value
            .strip_prefix('!')
            .map_or_else(|| format!("git {value}"), Into::into);
        run_script(shell, &format!("{script} {}", quoted(args)), "");
    } else if among(&key, "core.hookspath core.sshcommand") && !value.starts_with("ssh ") {
        shell.flag(Class::System, format!("changes what git runs, by {key}"));
    } else if key.starts_with("credential.") && key.ends_with(".helper") && !value.is_empty() {
        shell.flag(
            Class::Secret,
            format!("redirects git's passwords, by {key}"),
        );
    } else if among(&key, COMMANDS) {
        run_script(shell, value, "");
    } else if key.starts_with("remote.")
        && (key.ends_with(".mirror") || value.starts_with('+') && key.ends_with(".push"))
    {
        shell.flag(Class::ForcePush, format!("makes pushes forced, by {key}"));
    }
}

fn subcommand(shell: &mut Shell<'_>, verb: &str, call: Call<'_>) -> Output {
    let options = call.options(match verb {
        "push" => "o push-option repo receive-pack",
        "clean" => "e exclude",
        "checkout" | "switch" => "b B c C orphan",
        "restore" => "s source",
        "rebase" => "x exec onto",
        "config" => "f file",
        "grep" => "e A B C",
        _ => "m F S G message file author grep format",
    });
    let phrase = format!("git {verb}");
    let phrase = Call {
        name: &phrase,
        ..call
    }
    .phrase();
    let operands = &options.operands[..];
    match (verb, operands) {
        _ if !is_known(verb) => shell.flag(Class::Unknown, phrase),
        _ if options.has("help dry-run") => {}
        ("push" | "send-pack" | "http-push", _) => push(shell, &options, &phrase),
        ("subtree" | "lfs" | "svn" | "p4", [action, ..])
            if among(action, "push dcommit submit") =>
        {
            shell.flag(Class::Push, phrase);
        }
        ("send-email" | "imap-send", _) => shell.flag(Class::Send, phrase),
        ("credential" | "credential-store" | "credential-cache", _) => {
            shell.flag(Class::Secret, phrase)
        }
        ("rm", paths) if !options.has("cached n") => {
            paths.iter().for_each(|path| shell.delete(path))
        }
        ("clean", paths) if !options.has("n") => {
            if paths.is_empty() || !paths.iter().all(|path| shell.is_disposable(path)) {
                shell.flag(Class::GitDiscard, phrase);
            }
        }
        ("config", [key, value] | ["set", key, value]) => setting(shell, key, value, &[]),
        ("rev-parse", []) if options.has("show-toplevel") && !shell.is_disposable(".") => {
            // Deleting is judged alike in every folder of the sources.
            return shell.variables.first(CWD).map(Into::into);
        }
        ("show" | "cat-file" | "diff" | "blame" | "add" | "grep" | "log", _) => {
            return shows(shell, verb, &options);
        }
        _ if discards(verb, &options) => shell.flag(Class::GitDiscard, phrase),
        _ => return runs_command(shell, verb, call, &options),
    }
    None
}

fn push(shell: &mut Shell<'_>, options: &Options<'_>, phrase: &str) {
    if options.has("n") {
        return;
    }
    let forces =
        |refspec: &&str| refspec.starts_with('+') || refspec.len() > 1 && refspec.starts_with(':');
    let forced =
        options.has("f force d delete mirror prune") || options.operands.iter().any(forces);
    shell.flag(
        if forced {
            Class::ForcePush
        } else {
            Class::Push
        },
        phrase,
    );
    if !forced && options.has("force-with-lease") {
        shell.flag_target(
            Class::ForcePush,
            phrase,
            crate::workers::shell::Target::Lease,
        );
    }
}

fn shows(shell: &mut Shell<'_>, verb: &str, options: &Options<'_>) -> Output {
    if verb == "log" && !options.has("p patch") || options.has("stat name-only name-status") {
        return None;
    }
    let pattern = usize::from(verb == "grep" && !options.has("e"));
    for operand in options
        .operands
        .iter()
        .skip(pattern)
        .filter(|operand| !operand.starts_with(":!"))
    {
        shell.touch(operand.split_once(':').map_or(operand, |(_, path)| path));
    }
    Some(CONTENT.into())
}

fn discards(verb: &str, options: &Options<'_>) -> bool {
    let action = options.first();
    match verb {
        "reset" => options.has("hard merge"),
        "checkout" => options.has("f force p patch ours theirs B") || checks_out_files(options),
        "switch" => options.has("f force discard-changes C"),
        "restore" => options.has("W worktree") || !options.has("S staged"),
        "stash" => among(action, "drop clear"),
        "branch" => options.has("D f force"),
        "tag" => options.has("d delete"),
        "reflog" => among(action, "expire delete drop"),
        "gc" => options
            .value("prune")
            .is_some_and(|when| among(when, "now all")),
        "prune" => !options.has("n"),
        "filter-branch" | "filter-repo" => !options.has("analyze"),
        "update-ref" => true,
        "worktree" => action == "remove" && options.has("f force"),
        "submodule" => among(action, "deinit update") && options.has("f force"),
        "remote" => among(action, "remove rm"),
        "checkout-index" => options.has("f force"),
        "read-tree" => options.has("reset") && options.has("u"),
        "lfs" => action == "migrate" && !options.operands.contains(&"info"),
        _ => false,
    }
}

/// Without `--`, only its spelling tells a file from a branch.
fn checks_out_files(options: &Options<'_>) -> bool {
    let looks_like_file = |word: &&str| {
        let name = base_name(word);
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        let owner = word.split('/').next().unwrap_or_default();
        let is_branch = among(
            owner,
            "origin upstream feature feat fix bugfix hotfix release chore dependabot renovate",
        );
        word.starts_with(['.', '/'])
            || word.ends_with('/')
            || word.contains('*')
            || among(word, "src lib Makefile Dockerfile")
            || !is_branch
                && ending != "x"
                && ending.starts_with(char::is_alphabetic)
                && ending.chars().all(char::is_alphabetic)
    };
    match options.dashes {
        Some(before) => options.operands.len() > before,
        None if options.has("b orphan t") => false,
        None => options.operands.len() > 1 || options.operands.iter().any(looks_like_file),
    }
}

fn runs_command(
    shell: &mut Shell<'_>,
    verb: &str,
    call: Call<'_>,
    options: &Options<'_>,
) -> Output {
    let after = |word| call.args.splitn(2, move |arg| arg == word).nth(1);
    match verb {
        "rebase" => run_script(shell, &options.values("x exec").join("\n"), ""),
        "bisect" => run_child(shell, after("run")?, ""),
        "submodule" => run_script(
            shell,
            &Options::leading(after("foreach")?, "").1.join(" "),
            "",
        ),
        _ => None,
    }
    .filter(|output| !output.is_empty())
}
