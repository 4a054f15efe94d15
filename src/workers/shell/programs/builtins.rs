//! The shell's own commands, and small programs whose output can be worked out.

use super::{Call, Family, Output, SETUP, inert, run_script};
use crate::workers::shell::Class;
use crate::workers::shell::escapes::unescape;
use crate::workers::shell::value::{
    ENVIRONMENT, HOLES, SECRET, UNKNOWN, among, base_name, derived, names_secret,
};
use crate::workers::shell::variables::{ARGUMENTS, CWD};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    ("cd pushd popd", change_folder),
    ("echo", echo),
    ("printf", printf),
    (": true false", |_, _| Some(String::new())),
    ("pwd", |shell, _| Some(shell.variables.first(CWD)?.into())),
    ("eval", |shell, call| {
        Some(shell.run_text(&call.args.join(" "), call.stdin))
    }),
    ("source .", source),
    ("trap", |shell, call| {
        run_script(shell, call.options("").first(), "")
    }),
    ("alias", alias),
    ("read mapfile readarray getopts", read),
    ("unset", unset),
    ("set shift", set),
    ("export declare typeset", export),
    ("printenv", printenv),
    ("kill", kill),
    // Wherever it is made, the file is new, and so as good as one in /tmp.
    ("mktemp", |shell, _| {
        Some(format!("/tmp/tmp.{}", shell.files.len()))
    }),
    ("which", |_, call| Some(call.options("").first().into())),
    ("dirname basename realpath readlink", path_part),
    ("ssh-agent dircolors", |_, _| Some(SETUP.into())),
    ("jobs", |_, _| Some("%+".into())),
    (
        "[ test ls ll dir vdir tree eza exa lsd stat file du df wc mkdir type whereis man info help \
         tldr whatis apropos sleep seq expr date id whoami uname ps pgrep pidof lsof wait exit \
         return local readonly let yes logger notify-send md5sum sha1sum sha256sum sha512sum shasum \
         cksum",
        inert,
    ),
];

fn change_folder(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let here = shell.variable("PWD").concat();
    let target = match call.options("").operands.first() {
        _ if call.name == "popd" => shell.variable("OLDPWD").concat(),
        Some(&"-") => shell.variable("OLDPWD").concat(),
        Some(&target) => target.into(),
        None => shell.variable("HOME").concat(),
    };
    shell.change_folder(&target);
    let previous = if call.name == "popd" {
        UNKNOWN.into()
    } else {
        here
    };
    shell.variables.set("OLDPWD", previous);
    Some(String::new())
}

fn echo(_: &mut Shell<'_>, call: Call<'_>) -> Output {
    let is_option = |arg: &&String| among(arg, "-n -e -E -ne -en");
    let (options, words) = call
        .args
        .split_at(call.args.iter().take_while(is_option).count());
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let text = words.join(" ") + if has('n') { "" } else { "\n" };
    Some(if has('e') { unescape(&text) } else { text })
}

fn printf(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (variable, args) = match call.args {
        [option, name, rest @ ..] if option == "-v" => (Some(name), rest),
        [dashes, rest @ ..] if dashes == "--" => (None, rest),
        all => (None, all),
    };
    let (format, mut values) = args.split_first()?;
    let format = unescape(&format.replace("%%", ""));
    let mut text = String::new();
    while shell.spend(format.len()) {
        let mut pieces = format.split('%');
        text.extend(pieces.next());
        for piece in pieces {
            let piece = piece.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
            let value = values.split_off_first().map_or("", String::as_str);
            text += &if piece.starts_with('b') {
                unescape(value)
            } else {
                value.into()
            };
            text += piece.get(1..).unwrap_or("");
        }
        if values.is_empty() || !format.contains('%') {
            break;
        }
    }
    if let Some(name) = variable {
        shell.variables.set(name, std::mem::take(&mut text));
    }
    Some(text)
}

fn source(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let script = match call.first() {
        "/dev/stdin" | "/dev/fd/0" => call.stdin.into(),
        file => {
            shell.touch(file);
            shell.written(file)?
        }
    };
    Some(shell.run_text(&script, ""))
}

fn alias(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    for (name, text) in call.args.iter().filter_map(|arg| arg.split_once('=')) {
        shell.aliases.insert(name.into(), text.into());
    }
    None
}

/// One line is followed exactly; of several, only where they came from.
fn read(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let names = call.options("d n N p t u").operands;
    let line = call.stdin.trim_end();
    let exact = names.len() == 1 && !line.is_empty() && !line.contains('\n');
    let value = if exact { line.into() } else { derived(line) };
    shell.spend(names.len() * value.len()).then_some(())?;
    for name in names.into_iter().filter(|name| *name != CWD) {
        shell.variables.set(name, &value);
    }
    Some(String::new())
}

fn unset(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    for name in call.options("").operands {
        shell
            .variables
            .set(name, if name == CWD { "\0" } else { "" });
    }
    Some(String::new())
}

fn set(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let operands = call.options("o").operands;
    if call.name == "shift" {
        let arguments = shell.variable(ARGUMENTS);
        let by = call.first().parse().unwrap_or(1);
        let rest = arguments.get(by..).filter(|rest| !rest.is_empty());
        let rest = rest.map_or_else(|| [UNKNOWN.into()].into(), Into::into);
        shell.variables.set_all(ARGUMENTS, rest);
    } else if call.args.is_empty() {
        return Some(ENVIRONMENT.into());
    } else if !operands.is_empty() && !call.first().starts_with('+') {
        let arguments = operands.into_iter().map(String::from);
        shell.variables.set_all(ARGUMENTS, arguments.collect());
    }
    Some(String::new())
}

fn export(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("");
    for (name, value) in options
        .operands
        .iter()
        .filter_map(|arg| arg.split_once('='))
    {
        if name != CWD {
            shell.variables.set(name, value);
        }
    }
    let lists = options.operands.is_empty() && !options.has("f F");
    lists.then(|| ENVIRONMENT.into())
}

fn printenv(_: &mut Shell<'_>, call: Call<'_>) -> Output {
    match &call.options("").operands[..] {
        [] => Some(ENVIRONMENT.into()),
        names => names
            .iter()
            .any(|name| names_secret(name))
            .then(|| SECRET.into()),
    }
}

/// Asking whether a process lives, or ending the command's own job, is no harm.
fn kill(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let targets = match call.args {
        [only] if among(only, "-l -L --help") => return None,
        [signal, ..] if among(signal, "-0 -l") => return None,
        [option, signal, ..] if option == "-s" && signal == "0" => return None,
        [option, _, rest @ ..] if among(option, "-s -n") => rest,
        [signal, rest @ ..] if signal.starts_with('-') && !rest.is_empty() => rest,
        all => all,
    };
    if targets.iter().any(|target| !target.starts_with('%')) {
        shell.flag(Class::Kill, call.phrase());
    }
    None
}

fn path_part(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let [path] = call.options("").operands[..] else {
        return None;
    };
    let trimmed = path.trim_end_matches('/');
    match call.name {
        _ if path.contains(HOLES) || path == "sh" => None,
        "basename" => Some(base_name(trimmed).into()),
        "dirname" => Some(format!(
            "{}/",
            trimmed.rsplit_once('/').map_or(".", |(above, _)| above)
        )),
        _ => Some(shell.path(path)?.to_string_lossy().into()),
    }
}
