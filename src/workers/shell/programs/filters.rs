//! Programs that read files or a stream, and print something made of it.

use base64::Engine as _;

use super::{Call, Family, Output, code, run_script};
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{ENVIRONMENT, SECRET, UNKNOWN, among, derived, is_known};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    ("cat tac less more bat batcat pv", |shell, call| {
        Some(input(shell, call, &call.options("").operands))
    }),
    ("head tail sort uniq shuf", select),
    (
        "nl od xxd hexdump strings rev fold fmt column paste join comm diff cmp expand iconv base32 \
      basenc gzip gunzip zcat bzip2 bzcat xz xzcat zstd envsubst nano",
        |shell, call| Some(derived(&input(shell, call, &call.options("").operands))),
    ),
    ("vi vim nvim view ex ed emacs", editor),
    ("tr", |_, call| Some(derived(call.stdin))),
    ("cut", cut),
    ("base64", base64),
    ("grep egrep fgrep zgrep rg ag ack ugrep", grep),
    ("sed gsed", sed),
    ("awk gawk mawk nawk", awk),
    ("jq yq gojq", jq),
];

/// What the files hold, or else the stream.
fn input(shell: &mut Shell<'_>, call: Call<'_>, files: &[&str]) -> String {
    if files.is_empty() {
        return call.stdin.into();
    }
    let read = |file: &&str| match *file {
        "-" | "/dev/stdin" if shell.spend(call.stdin.len()) => call.stdin.into(),
        file => shell.read(file),
    };
    files.iter().map(read).collect()
}

/// These keep some of their lines, which is judged as keeping all.
fn select(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options(if call.name == "sort" {
        "k t o S"
    } else {
        "n c"
    });
    let text = input(shell, call, &options.operands);
    if let Some(file) = options.value("o output") {
        shell.write(file);
    }
    Some(if options.has("c bytes") {
        derived(&text)
    } else {
        text
    })
}

fn editor(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("c cmd");
    let (orders, files): (Vec<&str>, Vec<&str>) = options
        .operands
        .iter()
        .partition(|operand| operand.starts_with('+'));
    for order in orders
        .into_iter()
        .chain(options.values("c cmd"))
        .chain(call.stdin.lines())
    {
        let order = order.trim_start_matches(['+', ':']);
        if let Some(script) = order.strip_prefix('!') {
            run_script(shell, script, "");
        } else if ["%d", "1,$d", ",d"]
            .iter()
            .any(|all| order.starts_with(all))
        {
            shell.wipe(files.first()?);
        }
    }
    Some(derived(&input(shell, call, &files)))
}

fn cut(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("d f c b");
    let text = derived(&input(shell, call, &options.operands));
    let only_names = options.value("d") == Some("=") && options.value("f") == Some("1");
    Some(if only_names {
        text.replace([ENVIRONMENT, SECRET], "")
    } else {
        text
    })
}

/// What is decoded is judged, and stays suspect for having been hidden.
fn base64(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("w wrap");
    let text = input(shell, call, &options.operands);
    let packed: String = text.split_whitespace().collect();
    Some(
        match base64::engine::general_purpose::STANDARD.decode(packed) {
            Ok(bytes) if options.has("d D decode") => {
                format!("{}\n{UNKNOWN}", String::from_utf8_lossy(&bytes))
            }
            _ => derived(&text),
        },
    )
}

/// The patterns or the program: from these options, or else the first operand.
fn program<'a>(options: &mut Options<'a>, given: &str) -> Vec<&'a str> {
    let programs = options.values(given);
    if programs.is_empty() && options.value("f file").is_none() && !options.operands.is_empty() {
        return vec![options.operands.remove(0)];
    }
    programs
}

fn grep(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut options = call.options(
        "e f g t m A B C regexp file glob iglob type include exclude exclude-dir max-count context \
         ignore ignore-dir",
    );
    let patterns = program(&mut options, "e regexp")
        .join(" ")
        .to_ascii_lowercase();
    for file in options.values("g glob iglob include") {
        if !file.starts_with('!') && !options.has("l files") {
            shell.touch(file);
        }
    }
    let text = input(shell, call, &options.operands);
    if options.has("q c l L") || options.operands.is_empty() && text.is_empty() {
        return None;
    }
    let signs = "key token secret pass cred auth aws api github openai anthropic stripe database";
    let seeks_secret = signs.split(' ').any(|sign| patterns.contains(sign))
        || patterns.matches(char::is_alphabetic).count() < 2
        || options.has("v");
    let text = if options.has("o") {
        derived(&text)
    } else {
        text
    };
    Some(if seeks_secret {
        text
    } else {
        text.replace(ENVIRONMENT, "\0")
    })
}

fn sed(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    // A suffix is attached to `-i`, and an empty word after it is BSD's way to give none.
    let args = call.args.iter().filter(|arg| !arg.is_empty());
    let args = args.map(|arg| {
        if arg.starts_with("-i.") {
            "-i".into()
        } else {
            arg.clone()
        }
    });
    let args: Vec<String> = args.collect();
    let mut options = Options::parse(&args, "e f expression file");
    let scripts = program(&mut options, "e expression");
    let text = input(shell, call, &options.operands);
    for script in &scripts {
        let command = script.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some(command) = command.strip_prefix("e ") {
            run_script(shell, command, "");
        }
    }
    if !options.has("i in-place") {
        return Some(derived(&text));
    }
    let empties = |script: &&str| among(script, "d 1,$d /.*/d /^/d s/.*// s/.*//g");
    let empties = scripts.iter().any(empties);
    for file in options.operands {
        if empties {
            shell.wipe(file)
        } else {
            shell.write(file)
        }
    }
    None
}

fn awk(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut options = call.options("F v f i e");
    let script = program(&mut options, "e").join("\n");
    options.operands.retain(|operand| !operand.contains('='));
    let text = derived(&input(shell, call, &options.operands));
    code::judge(shell, "awk", &script, &text);
    Some(text)
}

fn jq(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut args = Vec::new();
    let mut rest = call.args.iter();
    while let Some(arg) = rest.next() {
        if among(arg, "--arg --argjson") {
            rest.nth(1);
        } else if !among(arg, "e eval") {
            args.push(arg.clone());
        }
    }
    let mut options = Options::parse(&args, "f indent");
    if among(&program(&mut options, "").concat(), "env $ENV") {
        return Some(ENVIRONMENT.into());
    }
    let text = input(shell, call, &options.operands);
    (!is_known(&text)).then(|| derived(&text))
}
