//! Task runners, and programs that nothing else knows: judged by the verbs in their arguments.

use super::{Call, Family, HANDLERS, Output, SETUP, code, databases, run_child, table, wrappers};
use crate::workers::shell::Class;
use crate::workers::shell::options::Options;
use crate::workers::shell::value::{among, is_known};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[
    (
        "make gmake just task rake rails mix invoke mage gradle gradlew mvn mvnw turbo nx",
        tasks,
    ),
    ("npm pnpm yarn bun", package_manager),
    // Their subcommands are about code and dependencies; the few that matter are in the table.
    (
        "cargo go pip gem rustup rustc gcc cc clang tsc pytest unittest jest vitest mocha eslint \
      prettier ruff mypy black coverage ctest dotnet swift nvm apt apt-get apt-cache brew",
        |shell, call| other(shell, call, true),
    ),
];

const DESTROYS: &str = "delete destroy purge wipe terminate drop erase nuke teardown obliterate \
    truncate flush deprovision decommission rm rmi del remove prune revoke unpublish";
const PUBLISHES: &str = "deploy publish upload";
/// After one of these, the next words are names.
const NEUTRAL: &str = "test tests check list ls get show describe search find grep help add install \
    create new generate build lint fmt format view info status log logs cache completion init doc";
const DATA: &str =
    "db database databases schema table tables all prod production data users migrate";

/// Any program without a handler. `listed` says that the table knows its subcommands.
pub fn other(shell: &mut Shell<'_>, call: Call<'_>, listed: bool) -> Output {
    touch_arguments(shell, call);
    if call.is_rehearsal() {
        return None;
    }
    let leading = subcommands(call.args);
    if !listed {
        judge_task(shell, call, call.name);
        judge_verbs(shell, call, &leading);
    }
    statements(shell, call);
    // `aws-vault exec me -- ...`, `op run -- ...`
    let wraps = leading.iter().any(|word| among(word, "exec run x ssh")) || call.name == "dotenv";
    if wraps
        && !among(call.name, "cargo go dotnet")
        && let Some(command) = call.args.splitn(2, |arg| arg == "--").nth(1)
    {
        return run_child(shell, command, call.stdin);
    }
    let sets_up =
        "init env shellenv hook shell.bash activate completion completions export docker-env";
    leading
        .iter()
        .any(|word| among(word, sets_up))
        .then(|| SETUP.into())
}

/// The first few words that are neither options nor, perhaps, their values.
fn subcommands(args: &[String]) -> Vec<&str> {
    let mut may_be_value = false;
    let is_subcommand = |arg: &&str| {
        let is_option = arg.starts_with('-');
        !std::mem::replace(&mut may_be_value, is_option && !arg.contains('=')) && !is_option
    };
    let own = args
        .iter()
        .map(String::as_str)
        .take_while(|arg| *arg != "--");
    own.filter(is_subcommand).take(4).collect()
}

fn judge_verbs(shell: &mut Shell<'_>, call: Call<'_>, leading: &[&str]) {
    let verbs = leading
        .iter()
        .filter(|word| !word.contains(['/', '.', ' ']));
    let verbs = verbs.flat_map(|word| word.split([':', '-'])).take(16);
    for verb in verbs.take_while(|verb| !among(verb, NEUTRAL)) {
        if among(verb, DESTROYS) {
            shell.flag(Class::Delete, call.phrase());
        } else if among(verb, PUBLISHES) {
            shell.flag(Class::Publish, call.phrase());
        } else if among(verb, "stop kill shutdown poweroff reboot") {
            shell.flag(Class::System, call.phrase());
        }
    }
    let destroys =
        "--delete --delete-all --destroy --purge --wipe --drop --drop-all --erase --nuke";
    if call.args.iter().any(|arg| among(arg, destroys)) {
        shell.flag(Class::Delete, call.phrase());
    }
}

fn touch_arguments(shell: &mut Shell<'_>, call: Call<'_>) {
    // The file is used, or left out, and not shown.
    let passive =
        "--env-file --exclude --ignore --ignore-pattern --cert --cacert --kubeconfig -k -t";
    let mut previous = "";
    for arg in call.args {
        let (option, value) = arg.split_once('=').unwrap_or((previous, arg));
        let is_path = value.contains(['.', '/', '_'])
            && !value.contains([' ', '\n'])
            && !value.contains("://");
        if is_path && !value.starts_with('-') && !among(option, passive) {
            shell.touch(value.trim_start_matches('@'));
        }
        previous = arg;
    }
}

/// SQL or code that some other tool is told to run.
fn statements(shell: &mut Shell<'_>, call: Call<'_>) {
    if call
        .args
        .iter()
        .any(|arg| among(arg, "dbshell dbconsole execute sql psql pg:psql"))
        && is_known(call.stdin)
    {
        databases::sql(shell, call.stdin);
    } else if among(call.first(), "shell console") && is_known(call.stdin) {
        code::judge(shell, "python", call.stdin, "");
    }
    let mut previous = "";
    for arg in call.args {
        let (option, value) = arg
            .split_once('=')
            .filter(|_| arg.starts_with("--"))
            .unwrap_or((previous, arg));
        if among(
            option,
            "-c -e --sql --query --query-string --command --execute query sql",
        ) && is_known(value)
            && value.contains(' ')
        {
            databases::sql(shell, value);
        }
        if among(option, "runner --execute") || option == "-c" && call.first() == "shell" {
            code::judge(
                shell,
                if call.name == "rails" {
                    "ruby"
                } else {
                    "python"
                },
                value,
                "",
            );
        }
        previous = arg;
    }
}

/// A task or a script is not read, so only a telling name holds it.
fn judge_task(shell: &mut Shell<'_>, call: Call<'_>, name: &str) {
    if name.len() > 64 {
        return;
    }
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split([':', '-', '_', '.']).collect();
    let has = |list| words.iter().any(|word| among(word, list));
    if has("drop reset truncate delete flush wipe purge fresh rollback") && has(DATA) {
        shell.flag(Class::Database, call.phrase());
    } else if has("deploy publish destroy nuke wipe teardown purge")
        && !has("test check build lint dry docs cache")
    {
        shell.flag(
            Class::Unknown,
            format!("{}, which is not read", call.phrase()),
        );
    }
}

fn tasks(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let options = call.options("C f j p P D t directory file tests filter");
    let generates = among(options.first(), "generate g test new");
    if !(call.is_rehearsal() || generates || options.has("n") && call.name.ends_with("make")) {
        for task in options
            .operands
            .iter()
            .filter(|task| !task.contains(['=', '/']))
        {
            judge_task(shell, call, task);
        }
    }
    other(shell, call, true)
}

fn package_manager(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let (options, rest) =
        Options::leading(call.args, "C F w e prefix filter cwd workspace dir eval");
    if let Some(script) = options.value("e eval") {
        return code::judge(shell, "node", script, call.stdin);
    }
    match rest {
        [verb, args @ ..] if among(verb, "exec dlx x") => {
            wrappers::package(shell, Call { args, ..call })
        }
        [verb, task, ..] if among(verb, "run run-script") => {
            if !call.is_rehearsal() {
                judge_task(shell, call, task);
            }
            None
        }
        // All but npm also run a script or an installed program by its bare name.
        [name, ..] if call.name != "npm" && name != "publish" => {
            let own = among(name, "install link unlink rm remove env test info set node");
            if !own && (HANDLERS.contains_key(name.as_str()) || table::knows(name)) {
                return run_child(shell, rest, call.stdin);
            }
            judge_task(shell, call, name);
            None
        }
        _ => None,
    }
}
