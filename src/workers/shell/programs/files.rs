//! Programs that remove, overwrite, copy or pack files.

use super::{Call, Family, Output, network, run_script};
use crate::workers::shell::Class;
use crate::workers::shell::value::{CONTENT, FETCHED, among, base_name, derived};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "rm grm unlink rmdir rimraf del del-cli trash trash-put trash-cli",
        remove,
    ),
    ("shred srm wipe scrub", |shell, call| {
        wipe(shell, call, "n s iterations size")
    }),
    ("truncate", |shell, call| {
        wipe(shell, call, "s r size reference")
    }),
    ("cmake", cmake),
    ("dd dcfldd dc3dd", dd),
    ("cp mv install ln", copy),
    ("rsync scp", synchronise),
    ("tee sponge", tee),
    ("touch", touch),
    ("chmod chown chgrp setfacl", permissions),
    ("tar gtar bsdtar", tar),
    ("unzip", |shell, call| {
        unpack(shell, Some(call.options("d P").first()), "")
    }),
    ("zip 7z 7za", zip),
];

fn remove(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("");
    // rmdir takes only empty folders.
    if !options.has("help version") && call.name != "rmdir" {
        options.operands.iter().for_each(|path| shell.delete(path));
    }
    None
}

fn cmake(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    match call.args {
        [mode, verb, args @ ..] if mode == "-E" && among(verb, "rm remove remove_directory") => {
            remove(shell, Call { args, ..call })
        }
        _ => None,
    }
}

fn wipe(shell: &mut Shell<'_>, call: Call<'_>, valued: &str) -> Output {
    let options = call.options(valued);
    let grows = options
        .value("s size")
        .is_some_and(|size| size.starts_with(['+', '>']));
    for path in options.operands {
        if grows {
            shell.write(path)
        } else {
            shell.wipe(path)
        }
    }
    None
}

fn dd(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let operand = |key| call.args.iter().rev().find_map(|arg| arg.strip_prefix(key));
    let source = operand("if=");
    let content = source.map_or_else(|| call.stdin.into(), |file| shell.read(file));
    let Some(target) = operand("of=") else {
        return Some(content);
    };
    let is_filler = source.is_some_and(|source| source.starts_with("/dev/"));
    let ending = target.rsplit('.').next().unwrap_or_default();
    let makes_sample = operand("count=").is_some() && among(ending, "img bin dat raw");
    if is_filler && !makes_sample {
        shell.wipe(target);
    }
    shell.store(target, content, false);
    None
}

fn copy(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut options = call.options("t S m o g target-directory suffix mode owner group");
    let target = options.value("t target-directory");
    let target = target.or_else(|| options.operands.pop())?;
    let into_folder = target.ends_with(['/', '.']) || options.operands.len() > 1;
    if options.value("m mode").is_some_and(sets_id) {
        shell.flag(Class::Privilege, call.phrase());
    }
    for source in options.operands {
        let inside = format!("{target}/{}", base_name(source.trim_end_matches('/')));
        let target = if into_folder { &inside } else { target };
        if among(source, "/dev/null /dev/zero /dev/urandom /dev/random") {
            shell.wipe(target);
        } else if call.name == "mv" && target.starts_with("/dev/null") {
            shell.delete(source);
            continue;
        } else if call.name == "mv" {
            take_away(shell, source, target);
        }
        let known = shell.written(source);
        shell.read(source);
        shell.write(target);
        if let Some(content) = known {
            shell.remember(target, content);
        }
    }
    None
}

/// Moving a whole tree to where things get cleared is deleting it in two steps.
fn take_away(shell: &mut Shell<'_>, source: &str, target: &str) {
    let name = base_name(source.trim_end_matches('/'));
    if !name.trim_start_matches('.').contains('.') && shell.is_disposable(target) {
        shell.delete(source);
    }
    shell.write(source);
}

fn synchronise(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut options = call.options(match call.name {
        "scp" => "c F i J l o P S",
        _ => "e f rsh filter exclude include exclude-from include-from files-from chmod link-dest",
    });
    let target = options.operands.pop()?;
    if options.has("n dry-run list-only") || options.operands.is_empty() {
        return None;
    }
    let is_remote = |path: &str| {
        path.split('/')
            .next()
            .is_some_and(|start| start.contains(':'))
    };
    if is_remote(target) {
        let host = super::network::ssh_target(target);
        shell.flag_target(Class::Send, &format!("copies files to {target}"), host);
    } else {
        shell.write(&format!("{target}/{}", base_name(options.first())));
        if options.has("del delete-before delete-during delete-delay delete-after delete-excluded")
        {
            shell.delete(target);
        }
    }
    for source in options.operands.iter().filter(|source| !is_remote(source)) {
        shell.read(source);
        if options.has("remove-source-files") {
            shell.delete(source);
        }
    }
    if let Some(remote_shell) = options.value("e rsh").filter(|line| !network::is_ssh(line)) {
        run_script(shell, remote_shell, "");
    }
    None
}

fn tee(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("");
    for file in &options.operands {
        shell.spend(call.stdin.len()).then_some(())?;
        shell.store(file, call.stdin.into(), options.has("a append"));
    }
    Some(call.stdin.into())
}

fn touch(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let files = call.options("d r t date reference").operands;
    files.iter().for_each(|file| shell.write(file));
    None
}

fn permissions(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    // A mode may look like an option, as `-x` does.
    let is_option =
        |arg: &str| arg.starts_with("--") || among(arg, "-R -v -f -c -h -m -Rf -Rv -fR -hR");
    let (options, operands): (Vec<_>, Vec<_>) = call.args.iter().partition(|arg| is_option(arg));
    let recursive = options
        .iter()
        .any(|option| option.contains('R') || *option == "--recursive");
    let (mode, files) = operands.split_first()?;
    let reckless = match call.name {
        "chmod" => {
            among(
                mode.trim_start_matches('0'),
                "777 666 a+rwx a=rwx ugo+rwx o+w a+w o+rwx",
            ) || mode.bytes().all(|digit| digit == b'0')
                || among(mode, "a-rwx ugo-rwx a= -rwx")
                || recursive && mode.contains('-')
        }
        _ => recursive || mode.starts_with("root"),
    };
    if call.name == "chmod" && sets_id(mode) {
        shell.flag(Class::Privilege, call.phrase());
    }
    let tightens = call.name == "chmod" && !recursive && among(mode, "400 600 700 0400 0600 0700");
    for file in files {
        let exposes = !tightens && (shell.is_system(file) || shell.touch(file));
        if exposes || reckless && !shell.is_disposable(file) {
            shell.flag(Class::System, call.phrase());
        }
    }
    None
}

/// Whether a mode makes a program run as its owner.
fn sets_id(mode: &str) -> bool {
    match u32::from_str_radix(mode, 8) {
        Ok(bits) => bits & 0o6000 != 0,
        Err(_) => mode.contains(['+', '=']) && mode.contains('s'),
    }
}

fn tar(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut args = call.args.to_vec();
    if !args.first()?.starts_with('-') {
        // In the old style `f` may stand anywhere among the letters.
        let file = if args[0].contains('f') { "f" } else { "" };
        args[0] = format!("-{}{file}", args[0].replace('f', ""));
    }
    let call = Call {
        args: &args,
        ..call
    };
    let options = call.options("f C T X file directory exclude exclude-from files-from to-command");
    let actions = options.values("checkpoint-action");
    let actions = actions
        .iter()
        .filter_map(|action| action.strip_prefix("exec="));
    for script in actions.chain(options.values("to-command")) {
        run_script(shell, script, &derived(call.stdin));
    }
    let folder = options.value("C directory");
    if options.has("x extract") {
        folder.into_iter().for_each(|folder| shell.write(folder));
        return unpack(shell, options.value("f file"), call.stdin);
    }
    shell.apart(|shell| {
        folder
            .into_iter()
            .for_each(|folder| shell.change_folder(folder));
        pack(shell, &options.operands, options.has("remove-files"))
    })
}

fn zip(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let args = call.args.split(|arg| among(arg, "-x --exclude")).next()?;
    let options = Call { args, ..call }.options("P");
    let moves =
        call.name == "zip" && options.has("m move") || args.iter().any(|arg| arg == "-sdel");
    let members = if call.name == "zip" { 1 } else { 2 };
    pack(shell, options.operands.get(members..)?, moves)
}

fn unpack(shell: &mut Shell<'_>, archive: Option<&str>, stdin: &str) -> Output {
    let written = archive.and_then(|archive| shell.written(archive));
    let fetched = written.as_deref().unwrap_or(stdin).contains(FETCHED);
    shell.unpacked |= fetched;
    fetched.then(|| FETCHED.into())
}

fn pack(shell: &mut Shell<'_>, members: &[&str], removes: bool) -> Output {
    for member in members {
        shell.touch(member);
        if removes {
            shell.delete(member);
        }
    }
    Some(CONTENT.into())
}
