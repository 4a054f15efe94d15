//! What a change to a repository does, as `diff` tells it.

use super::owners::Owners;
use super::probe::lines;
use crate::base::git_config::{self as config, Config, Entry};
use crate::base::text::{printable, printable_path};
use crate::host::git::refs::{self, Kind, Move};
use crate::host::git::roles::Role;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Area, Change, Record, find};
use crate::host::workspace::settle::report::{count, shortened};
use crate::host::workspace::settle::store::Store;
use crate::policy::secrets::git_config::scrub_entry;

const MOST_COMMITS: usize = 20;

/// A line about the ref, and one for each commit that it gains or loses. Without `owners`, the first alone.
pub fn describe(step: &Move, owners: Option<&Owners>) -> String {
    let short = |value: &str| match value.strip_prefix("ref: ") {
        Some(target) => refs::in_words(target),
        None => value.chars().take(10).collect(),
    };
    let name = refs::in_words(&step.name);
    let head = match (&step.from, &step.to) {
        _ if !step.changes_value() => return String::new(),
        (_, Some(stash)) if step.kind() == Kind::Stash => format!("adds a stash: {}", stash.note),
        (Some(stash), _) if step.kind() == Kind::Stash => format!("drops a stash: {}", stash.note),
        (None, Some(to)) => format!("creates {name} at {}", short(&to.value)),
        (Some(from), None) => format!("deletes {name}, which was at {}", short(&from.value)),
        (Some(from), Some(to)) => format!(
            "moves {name} from {} to {}",
            short(&from.value),
            short(&to.value)
        ),
        (None, None) => return String::new(),
    };
    let mut all = vec![head];
    if let Some(owners) = owners.filter(|_| matches!(step.kind(), Kind::Branch | Kind::Head)) {
        let known = step
            .old_id()
            .map_or_else(|| lines(&owners.tips, "^"), |old| format!("^{old}\n"));
        let lost = step
            .old_id()
            .zip(step.new_id())
            .map(|(old, new)| format!("{old}\n^{new}\n"));
        for (word, range) in [
            ("new", step.new_id().map(|new| format!("{new}\n{known}"))),
            ("dropped", lost),
        ] {
            let script = "g log --ignore-missing --stdin --format='%h %<(100,trunc)%s'";
            let listed = range
                .and_then(|range| owners.probe.ask_text(script, range).ok())
                .unwrap_or_default();
            let more = listed.lines().count().saturating_sub(MOST_COMMITS);
            all.extend(
                listed
                    .lines()
                    .take(MOST_COMMITS)
                    .map(|line| format!("  {word}: {}", line.trim_end())),
            );
            all.extend(
                (more > 0)
                    .then(|| format!("  and {}", count(more, &format!("more {word} commit")))),
            );
        }
    }
    all.iter()
        .map(|line| shortened(&printable(line)) + "\n")
        .collect()
}

/// The first line says what the change does, and any others give details. Objects, logs and git's own
/// notes get none.
pub fn in_words(record: &Record, change: &Change, store: &Store) -> String {
    let Some((folder, inner)) = change.in_git() else {
        return String::new();
    };
    let head = find(&record.changes, &folder.join("HEAD")).map(|at| &record.changes[at]);
    let is_whole = head.is_some_and(|head| !head.is_ref() && head.nodes().count() == 1);
    let (name, is_gone) = (printable_path(inner), change.after.is_none());
    match (&change.area, change.role()) {
        (Area::Ref(_, words), _) => words.clone(),
        _ if is_whole && name == "HEAD" => format!(
            "{} a repository",
            if is_gone { "removes" } else { "creates" }
        ),
        _ if is_whole => String::new(),
        (_, Some(Role::Config)) => settings(change, store),
        (_, Some(Role::Index)) => "changes what is staged".to_owned(),
        (_, Some(role)) if role.is_object() && change.before.is_some() => {
            format!("removes or changes {name}")
        }
        (
            _,
            None | Some(Role::Text | Role::Log | Role::Cache | Role::Temporary | Role::Private),
        ) => String::new(),
        (_, Some(role)) if role.is_object() => String::new(),
        _ => format!("{} {name}", if is_gone { "removes" } else { "writes" }),
    }
}

fn settings(change: &Change, store: &Store) -> String {
    let entries = |node: &Option<Node>| {
        let bytes = node
            .as_ref()
            .and_then(|node| store.bytes(node, config::SIZE_LIMIT));
        Config::parse(&bytes.unwrap_or_default())
            .unwrap_or_default()
            .entries
    };
    let (old, new) = (entries(&change.before), entries(&change.after));
    let line = |verb: &str, entry: Entry| {
        printable(&format!(
            "  {verb} {} = {}",
            entry.name(),
            entry.value.as_deref().unwrap_or("true")
        )) + "\n"
    };
    let mut words = "changes its settings\n".to_owned();
    for (verb, these, others) in [("removes", &old, &new), ("sets", &new, &old)] {
        let others: std::collections::HashSet<_> = others.iter().collect();
        words.extend(
            these
                .iter()
                .filter(|entry| !others.contains(entry))
                .filter_map(scrub_entry)
                .map(|entry| line(verb, entry)),
        );
    }
    words
}
