//! `find` and `fd`: their output is a pattern for what they would list.

use super::wrappers::for_each;
use super::{Call, Family, Output};
use crate::workers::shell::value::{UNKNOWN, among, base_name};
use crate::workers::shell::walk::Shell;

pub const FAMILY: Family = &[("find gfind bfs", find), ("fd fdfind", fd)];

/// The most patterns that are told apart.
const PATTERN_LIMIT: usize = 64;

/// One side of an `-o`.
#[derive(Default)]
struct Alternative<'a> {
    name: Option<&'a str>,
    pruned: bool,
    acts: bool,
}

fn find(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let links = call
        .args
        .iter()
        .take_while(|arg| among(arg, "-H -L -P"))
        .count();
    let args = &call.args[links..];
    let roots = args
        .iter()
        .take_while(|arg| !arg.starts_with(['-', '(', '!']))
        .count();
    let (roots, mut rest) = args.split_at(roots);
    let mut alternatives = vec![Alternative::default()];
    let (mut commands, mut deletes) = (Vec::new(), false);
    let (mut negated, mut vague) = (false, false);
    while let Some(word) = rest.split_off_first() {
        let current = alternatives.last_mut()?;
        match word.as_str() {
            "-o" | "-or" | "," => alternatives.push(Alternative::default()),
            "(" => vague |= negated,
            "-prune" => current.pruned = true,
            "-print" | "-print0" => current.acts = true,
            "-delete" => {
                // It acts on all that passed the tests before it.
                vague |= current.name.is_none();
                (deletes, current.acts) = (true, true);
            }
            "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                let pattern = rest.split_off_first().filter(|_| !negated);
                current.name = current.name.or(pattern.map(String::as_str));
            }
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                let length = rest.iter().take_while(|word| !among(word, "; +")).count();
                commands.extend(rest.split_off(..length));
                vague |= current.name.is_none();
                current.acts = true;
            }
            _ => {}
        }
        negated = among(word, "! -not");
    }
    if alternatives.iter().any(|each| !each.pruned || each.acts) {
        alternatives.retain(|each| !each.pruned || each.acts);
    }
    let names: Option<Vec<_>> = alternatives.iter().map(|each| each.name).collect();
    let found = patterns(roots, &names.filter(|_| !vague).unwrap_or(vec!["*"]));
    shell
        .spend(found.iter().map(String::len).sum())
        .then_some(())?;
    if deletes {
        found.iter().for_each(|pattern| shell.delete(pattern));
    }
    if commands.is_empty() {
        return Some(found.join("\n"));
    }
    let run = |command| for_each(shell, command, "{}", found.iter().map(String::as_str));
    commands.into_iter().map(run).collect()
}

fn patterns(roots: &[String], names: &[&str]) -> Vec<String> {
    let here = [".".to_owned()];
    let roots = if roots.is_empty() { &here } else { roots };
    if roots.len() * names.len() > PATTERN_LIMIT {
        return vec![UNKNOWN.into()];
    }
    let under = |root| names.iter().map(move |name| format!("{root}/{name}"));
    roots.iter().flat_map(under).collect()
}

fn fd(shell: &mut Shell<'_>, call: Call<'_>) -> Output {
    let mut parts = call
        .args
        .splitn(2, |arg| among(arg, "-x -X --exec --exec-batch"));
    let args = parts.next()?;
    let options = Call { args, ..call }.options("e t d E S extension type max-depth exclude size");
    let name = match options.values("e extension")[..] {
        [ending] => format!("*.{ending}"),
        [] if !options.first().is_empty() => {
            base_name(options.first().trim_matches(['^', '$'])).replace('\\', "")
        }
        _ => "*".into(),
    };
    let roots: Vec<_> = options
        .operands
        .iter()
        .skip(1)
        .map(|&root| root.into())
        .collect();
    let found = patterns(&roots, &[&name]);
    let Some(command) = parts.next() else {
        return Some(found.join("\n"));
    };
    let mut command = command.to_vec();
    if !command.iter().any(|word| word.contains("{}")) {
        command.push("{}".into());
    }
    for_each(shell, &command, "{}", found.iter().map(String::as_str))
}
