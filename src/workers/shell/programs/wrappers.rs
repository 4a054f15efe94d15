//! Programs that start another program.

use super::{Call, Family, Output, quoted, run, run_child, run_script, verbs};
use crate::workers::shell::Class;
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{ENVIRONMENT, UNKNOWN, among};
use crate::workers::shell::variables::CWD;
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "nohup setsid exec busybox toybox unbuffer chronic caffeinate eatmydata fakeroot valgrind \
      catchsegv dbus-run-session torsocks proxychains proxychains4 firejail noglob setpriv prlimit \
      unshare systemd-inhibit winpty corepack ccache sccache xcrun",
        |shell, call| after(shell, call, "a", 0),
    ),
    ("nice ionice stdbuf time", |shell, call| {
        after(shell, call, "n c i o e f adjustment class format output", 0)
    }),
    (
        "strace ltrace xvfb-run systemd-run sshpass",
        |shell, call| after(shell, call, "e o p s u f n E unit", 0),
    ),
    ("timeout gtimeout taskset chrt faketime", |shell, call| {
        after(shell, call, "s k signal kill-after", 1)
    }),
    ("command builtin", command),
    ("env cross-env", env),
    (
        "sudo doas pkexec run0 sudoedit gosu su runuser chroot nsenter",
        privileged,
    ),
    ("flock script sg nix-shell", with_command_option),
    ("watch entr", watch),
    ("at batch", schedule),
    ("hyperfine concurrently", each_a_script),
    ("tmux screen", multiplexer),
    ("xargs", xargs),
    ("parallel", parallel),
    ("npx bunx pnpx uvx", package),
    (
        "uv poetry pipenv pdm hatch rye pipx pixi conda mamba micromamba bundle composer \
         rbenv pyenv asdf volta",
        runner,
    ),
];

/// Runs what follows the options and some operands.
fn after(shell: &mut Shell<'_>, call: Call<'_>, valued: &str, skipped: usize) -> Output {
    // `strace -f` takes no value, unlike `sshpass -f`.
    let valued = if call.name.ends_with("trace") {
        "e o p s u E"
    } else {
        valued
    };
    let (_, rest) = Options::leading(call.args, valued);
    let command = rest.get(skipped..).filter(|words| !words.is_empty())?;
    run_child(shell, command, call.stdin)
}

fn command(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (options, rest) = Options::leading(call.args, "");
    if options.has("v V") {
        return rest.first().cloned();
    }
    Some(run(shell, rest, call.stdin))
}

fn env(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (options, rest) = Options::leading(call.args, "u C S unset chdir split-string");
    shell.apart(|shell| {
        if let Some(folder) = options.value("C chdir") {
            shell.change_folder(folder);
        }
        let rest = assign(shell, rest);
        match options.value("S split-string") {
            Some(start) => run_script(shell, &format!("{start} {}", quoted(rest)), call.stdin),
            None if rest.is_empty() && !options.has("i help version") => Some(ENVIRONMENT.into()),
            None => run_child(shell, rest, call.stdin),
        }
    })
}

/// Sets the `NAME=value` words at the start, and returns the others.
fn assign<'a>(shell: &mut Shell<'_>, mut words: &'a [String]) -> &'a [String] {
    while let [first, rest @ ..] = words {
        match first.split_once('=') {
            Some((name, value)) if name != CWD => shell.variables.set(name, value),
            None if first != "-" => break,
            _ => {}
        }
        words = rest;
    }
    words
}

fn privileged(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    shell.flag(Class::Privilege, format!("runs {}", call.name));
    if among(call.name, "su runuser")
        && let Some(script) = call.options("c command u s g").value("c command")
    {
        return run_script(shell, script, call.stdin);
    }
    let (_, rest) = Options::leading(call.args, "u g h p r t C D R T U user group target chdir");
    let rest = rest.get(usize::from(among(call.name, "gosu su chroot"))..)?;
    shell.apart(|shell| match assign(shell, rest) {
        [] => run_script(shell, call.stdin, ""),
        rest => run_child(shell, rest, call.stdin),
    })
}

fn with_command_option(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let is_option = |arg: &String| {
        among(arg, "--command --run") || arg.starts_with('-') && arg.len() < 6 && arg.ends_with('c')
    };
    let (_, rest) = Options::leading(call.args, "w E timeout");
    let scripted = call.name != "flock" || rest.get(1).is_some_and(is_option);
    match call.args.iter().position(is_option).filter(|_| scripted) {
        Some(at) => run_script(shell, call.args.get(at + 1)?, call.stdin),
        None => run_child(shell, rest.get(1..)?, call.stdin),
    }
}

fn watch(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (_, rest) = Options::leading(call.args, "n interval");
    match rest {
        [script] => run_script(shell, script, ""),
        words => run_child(shell, words, ""),
    }
}

fn schedule(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    if !call.options("").has("l c") {
        shell.flag(Class::System, "schedules a command for later");
    }
    run_script(shell, call.stdin, "")
}

fn each_a_script(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("w r m M n c warmup runs names export-json export-markdown");
    for script in options.operands {
        run_script(shell, script, "");
    }
    None
}

fn multiplexer(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let valued = "s t n c S L x y";
    let (_, mut rest) = Options::leading(call.args, valued);
    if call.name == "tmux" {
        let starts =
            "new new-session new-window neww split-window splitw send-keys send run-shell run";
        among(rest.split_off_first()?, starts).then_some(())?;
        rest = Options::leading(rest, valued).1;
    }
    match rest {
        [script, ..] if script.contains(' ') => run_script(shell, script, ""),
        words => run_child(shell, words, ""),
    }
}

fn xargs(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let valued = "a d E I L n P s arg-file delimiter max-args max-procs max-lines";
    let (options, command) = Options::leading(call.args, valued);
    let input = match options.value("a arg-file") {
        Some(file) => shell.read(file),
        None if call.stdin.is_empty() => UNKNOWN.into(),
        None => call.stdin.into(),
    };
    if command.is_empty() {
        return Some(input);
    }
    let slot = options.value("I replace");
    match slot.or(options.has("i replace").then_some("{}")) {
        Some(slot) => for_each(shell, command, slot, input.lines()),
        None => {
            let items = input.split_whitespace().map(String::from);
            run_child(
                shell,
                &command.iter().cloned().chain(items).collect::<Vec<_>>(),
                "",
            )
        }
    }
}

/// Runs a command once for each item, which takes the place of `slot`.
pub fn for_each<'a>(
    shell: &mut Shell<'_>,
    command: &[String],
    slot: &str,
    items: impl Iterator<Item = &'a str>,
) -> Output {
    let size: usize = command.iter().map(|word| word.len() + 32).sum();
    let slots: usize = command.iter().map(|word| word.matches(slot).count()).sum();
    let mut output = String::new();
    for item in items {
        shell.spend(size + slots * item.len()).then_some(())?;
        let words: Vec<_> = command
            .iter()
            .map(|word| word.replace(slot, item))
            .collect();
        output += &run_child(shell, &words, "")?;
    }
    Some(output)
}

fn parallel(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (_, rest) = Options::leading(call.args, "j n N P S a jobs");
    let mut groups = rest.split(|word| word.starts_with(":::"));
    let mut script = groups.next()?.join(" ");
    if !script.contains("{}") {
        script += " {}";
    }
    let listed = groups.flatten().map(String::as_str);
    let command = ["sh".into(), "-c".into(), script];
    for_each(shell, &command, "{}", listed.chain(call.stdin.lines()))
}

/// Runs a package's program.
pub fn package(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let valued = "p c n w package call from with python name project directory group extra \
        env-file prefix";
    let (options, rest) = Options::leading(call.args, valued);
    if let Some(script) = options.value("c call") {
        return run_script(shell, script, call.stdin);
    }
    if rest.first()?.contains("://") {
        shell.flag(Class::DownloadAndRun, format!("runs {}", rest[0]));
    }
    run_child(shell, rest, call.stdin)
}

/// `uv run`, `bundle exec` and their like.
fn runner(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    match Options::leading(call.args, "C directory project").1 {
        [verb, args @ ..] if among(verb, "run exec") => package(shell, Call { args, ..call }),
        _ => verbs::other(shell, call, true),
    }
}
