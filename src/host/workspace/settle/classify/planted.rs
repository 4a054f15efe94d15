//! Changes that the host would run, or an agent obey, later.

use std::path::Path;

use super::{Facts, When, links};
use crate::base::git_config::{self as config, Config};
use crate::host::git::roles::Role;
use crate::host::workspace::settle::node::{Body, Node};
use crate::host::workspace::settle::record::{Change, below};
use crate::host::workspace::settle::report::shortened;
use crate::host::workspace::settle::repository::is_litter;
use crate::host::workspace::view::runners::{self, INSTALL_SCRIPTS};
use crate::policy::Treatment;
use crate::policy::git_config::risky_change;

pub const PROTECTED: &str = "the host would run it, or an agent obey it, later";
pub const UNFINISHED: &str = "is part of an unfinished rebase or the like";
const OBEYED: &str = "git would run or obey it later";
const UNCHECKED: &str = "cannot be checked for install scripts";
pub const MANIFEST_LIMIT: u64 = 16 << 20;
/// The most memory that a manifest may take once it is parsed.
const MANIFEST_WEIGHT: usize = 64 << 20;
/// Why the change at `at` needs a yes for what it is, or for where it is.
pub fn reason(changes: &[Change], at: usize, facts: &Facts) -> Option<String> {
    let change = &changes[at];
    if change.is_touch() || change.is_ref() || is_litter(change) {
        return None;
    }
    let in_build = facts.is_build_output(change);
    let by_kind = || match &change.after.as_ref()?.body {
        Body::Link(_) if change.in_git().is_some() => Some("is a link in a git folder"),
        Body::Link(_) if !in_build && facts.start.is_in_trees(&change.path) => {
            links::reason(changes, &change.path, facts)
        }
        Body::Special { .. } if !in_build && facts.start.is_in_trees(&change.path) => {
            Some("is a pipe, a socket or a device")
        }
        _ => by_mode(change, in_build),
    };
    if let Some(reason) = by_kind() {
        return Some(reason.to_owned());
    }
    let is_its_source = |other: &Change| {
        runners::is_bytecode(&other.path)
            && other.path.file_name() == change.path.file_name()
            && other
                .before
                .as_ref()
                .zip(change.after.as_ref())
                .is_some_and(|(old, new)| old.same_content(new))
    };
    if in_build && change.after.is_none()
        || runners::is_bytecode(&change.path) && changes.iter().any(is_its_source)
    {
        return None;
    }
    match change.in_git() {
        Some((_, inner)) => in_git(changes, change, inner, facts),
        None if change.path.ends_with("package.json") && !in_build => {
            by_name(change, facts).or_else(|| install_scripts(change, facts))
        }
        None => by_name(change, facts),
    }
}

fn by_mode(change: &Change, in_build: bool) -> Option<&'static str> {
    let new = change.after.as_ref()?;
    let needed = if new.is_folder() { 0o500 } else { 0o400 };
    let was_open = |old: &Node| old.is_folder() == new.is_folder() && old.mode & needed == needed;
    if new.is_file() && new.mode & 0o6000 != 0 {
        Some("has the setuid or setgid bit")
    } else if !in_build
        && new.mode & needed != needed
        && change.before.as_ref().is_some_and(was_open)
    {
        Some("takes away your right to read it")
    } else {
        None
    }
}

/// By the policy's names, or by what git's config or a link says of it.
pub fn is_protected(path: &Path, is_folder: bool, facts: &Facts) -> bool {
    let covers = |named: &Path| path.starts_with(named) || !is_folder && named.starts_with(path);
    facts.policy.is_protected(path, is_folder)
        || facts.start.protected.iter().any(|named| covers(named))
        || !is_folder && runners::would_stand_in(path, facts.policy)
}

fn by_name(change: &Change, facts: &Facts) -> Option<String> {
    let (path, policy) = (&change.path, facts.policy);
    // A folder that comes or goes is judged by what is in it.
    if change.only_folders() && !change.keeps_content() {
        return None;
    }
    let is_folder = change.only_folders();
    let reason = match policy.treatment(path, is_folder) {
        Treatment::Masked => "has the name of a secret file",
        _ if is_protected(path, is_folder, facts) => PROTECTED,
        Treatment::Protected => PROTECTED,
        Treatment::ReadOnly => "a rule denies changing it",
        Treatment::Ordinary | Treatment::MaskedIfSecret => return None,
    };
    Some(match change.after {
        None => format!("deletes a protected file: {reason}"),
        Some(_) => reason.to_owned(),
    })
}

fn in_git(changes: &[Change], change: &Change, inner: &Path, facts: &Facts) -> Option<String> {
    let Some(role) = change.role() else {
        // To git, a folder such as `rebase-merge` says that a rebase is under way.
        let is_state = crate::host::git::roles::working_names().any(|name| inner.ends_with(name));
        let is_empty = below(changes, &change.path).len() == 1;
        let is_top = inner.parent() == Some(&crate::host::git::roles::place_of(inner));
        return (is_state && is_top && is_empty && change.before.is_none())
            .then(|| OBEYED.to_owned());
    };
    let place = crate::host::git::roles::place_of(inner);
    let pointer = change
        .in_git()
        .map(|(folder, _)| folder.join(&place).join("commondir"));
    let is_no_worktree = || {
        !place.as_os_str().is_empty()
            && pointer.is_some_and(|path| facts.node(changes, &path, When::After).is_none())
    };
    match role {
        // Its `HEAD` would pass for the owner's in the next run.
        _ if role.holds_refs() && change.after.is_some() && is_no_worktree() => {
            Some(OBEYED.to_owned())
        }
        Role::Config => risky_setting(changes, change, facts),
        Role::Control => Some(OBEYED.to_owned()),
        Role::Script => change.after.as_ref().map(|_| UNFINISHED.to_owned()),
        Role::Data if inner.starts_with("hooks") && change.before.is_none() => None,
        Role::Data => by_name(change, facts),
        // The policy's names are those of files: a branch may well be called `config`.
        _ if facts.policy.treatment(&change.path, false) != Treatment::ReadOnly => None,
        _ => by_name(change, facts),
    }
}

fn risky_setting(changes: &[Change], change: &Change, facts: &Facts) -> Option<String> {
    let parse = |node: &Option<Node>| match node {
        Some(node) => Config::parse(&facts.store.bytes(node, config::SIZE_LIMIT)?).ok(),
        None => Some(Config::default()),
    };
    let (Some(old), Some(new)) = (parse(&change.before), parse(&change.after)) else {
        return Some("is not readable as git config".to_owned());
    };
    // A worktree's config overrides the shared one, so even a new one can redirect a remote.
    let is_first = change.before.is_none() && change.path.ends_with("config");
    let is_new = |branch: &str| {
        let path = change
            .in_git()
            .map(|(folder, _)| folder.join("refs/heads").join(branch));
        let first = path.and_then(|path| {
            changes[below(changes, &path)]
                .iter()
                .find(|made| made.path == path)
        });
        first.is_some_and(|made| made.before.is_none())
    };
    let setting = risky_change((!is_first).then_some(&old), &new, &is_new)?;
    Some(format!("changes the git setting {}", shortened(&setting)))
}

fn install_scripts(change: &Change, facts: &Facts) -> Option<String> {
    let read = |node: &Node| facts.store.bytes(node, MANIFEST_LIMIT);
    let Some(new) = read(change.after.as_ref().filter(|node| !node.is_folder())?) else {
        return Some(UNCHECKED.to_owned());
    };
    let old = change.before.as_ref().and_then(read).unwrap_or_default();
    new_install_script(&new, &[&old])
}

/// Why a `package.json` needs a yes, given the versions of it that need none.
pub fn new_install_script(manifest: &[u8], accepted: &[&[u8]]) -> Option<String> {
    let Some(new) = installed_by(manifest) else {
        return Some(UNCHECKED.to_owned());
    };
    let accepted: Vec<_> = accepted
        .iter()
        .filter_map(|old| installed_by(old))
        .collect();
    let fresh = new
        .into_iter()
        .find(|step| accepted.iter().all(|old| !old.contains(step)));
    fresh.map(|(reason, _)| reason)
}

/// What an install of this manifest runs from the project, each with the words for it.
fn installed_by(manifest: &[u8]) -> Option<Vec<(String, String)>> {
    (crate::base::json::weight(manifest) <= MANIFEST_WEIGHT).then_some(())?;
    let text = String::from_utf8_lossy(manifest);
    let text = text.trim_start_matches('\u{feff}');
    let Ok(parsed) = serde_json::from_str::<serde_json::Value>(text) else {
        // npm reads some texts that this parser refuses, but finds no key that is not there.
        return (!["scripts", "ependencies", "\\u"]
            .iter()
            .any(|word| text.contains(word)))
        .then(Vec::new);
    };
    let script = |name: &&str| {
        Some((
            format!("sets the script `{name}`, which an install runs"),
            parsed["scripts"].get(name)?.to_string(),
        ))
    };
    let mut steps = Vec::from_iter(INSTALL_SCRIPTS.iter().filter_map(script));
    let called = runners::install_commands(&parsed.to_string());
    steps.extend(
        called
            .lines()
            .filter(|line| !line.is_empty())
            .map(|line| ("changes a script that an install calls".into(), line.into())),
    );
    let tables = [
        "dependencies",
        "devDependencies",
        "optionalDependencies",
        "overrides",
        "resolutions",
    ];
    for (name, source) in tables
        .iter()
        .filter_map(|table| parsed[table].as_object())
        .flatten()
    {
        let is_local = |source: &&str| {
            [
                "file:",
                "link:",
                "portal:",
                "git+file:",
                "exec:",
                ".",
                "/",
                "~/",
            ]
            .iter()
            .any(|start| source.starts_with(start))
        };
        let reason = format!(
            "takes `{}` from a path, and an install runs its scripts",
            shortened(name)
        );
        steps.extend(
            source
                .as_str()
                .filter(is_local)
                .map(|source| (reason, source.into())),
        );
    }
    steps.extend(
        parsed
            .get("simple-git-hooks")
            .map(|hooks| ("sets git hooks".into(), hooks.to_string())),
    );
    Some(steps)
}
