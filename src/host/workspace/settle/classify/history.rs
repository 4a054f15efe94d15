//! Changes to a repository that drop commits, branches, tags or stashes that the owner had.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::git_folders::{self, Role, hold_together, is_repository, role};
use super::owners;
use super::probe::{Probe, holds_objects};
use super::{Facts, When, commits};
use crate::base::text::printable_path;
use crate::host::workspace::settle::node::{Node, Time};
use crate::host::workspace::settle::pack::in_memory;
use crate::host::workspace::settle::record::{Area, Status};
use crate::host::workspace::settle::record::{Change, Hold, below};
use crate::host::workspace::settle::report::shortened;
use anyhow::Context;

/// Refs that mirror a remote, or that git keeps only while a command lasts.
const PASSING: [&str; 5] = [
    "refs/remotes/",
    "refs/prefetch/",
    "refs/bisect/",
    "refs/rewritten/",
    "refs/stash",
];
/// Where the stand-ins keep the detached HEADs of linked worktrees.
const DETACHED: &str = "refs/blindado-detached/";
/// `git gc` keeps what the reflog names for 30 days.
const REFLOG_DAYS: u64 = 29;

/// Prints `ID NAME` for each ref of both sides, with an empty line after each side.
const LIST: &str = r#"for side in before after; do
    $side for-each-ref --format='%(objectname) %(refname)'
    if ! $side symbolic-ref -q HEAD >/dev/null; then id=$($side rev-parse --verify HEAD); echo "$id HEAD"; fi
    $side log -g --format='%H stash:%H' refs/stash -- 2>/dev/null || true
    echo
done
for index in /probe/after/objects/pack/*.idx; do
    [ ! -e "$index" ] || after verify-pack "$index"
done"#;
/// Reads `NAME OLD NEW`, and prints the names whose old commit is not within the new.
const UNREACHED: &str = r#"while read -r name old new; do
    left=$(after rev-list -1 "$old" --not "$new" -- 2>/dev/null) && [ -z "$left" ] || echo "$name"
done"#;

type Refs = BTreeMap<String, String>;

enum Finding {
    Sound,
    /// These refs are deleted, and nothing else is amiss.
    Deletes(Vec<String>),
    Rewrites(String),
    /// Adds a replace ref, which `packed-refs` or a reftable hides from a look at file names.
    Replaces,
    /// A new commit changes this path, which needs a yes.
    Plants(PathBuf),
    /// The refs are sound, but the objects that stay do not hold all that the owner had.
    LosesObjects,
}

/// Returns the refs to add, which keep the commits that an amend or a rebase took off a branch.
pub fn hold(changes: &mut [Change], facts: &Facts) -> Vec<Change> {
    let mut kept = Vec::new();
    for folder in git_folders::changed(changes) {
        let matters = |(change, inner): (&Change, &Path)| {
            let is_new_object = change.before.is_none()
                && inner.starts_with("objects")
                && !inner.starts_with("objects/pack");
            role(inner) == Role::History && change.hold.is_none() && !is_new_object
        };
        if !files_in(changes, &folder).any(matters)
            || !is_repository(changes, facts, &folder, &[When::Before])
        {
            continue;
        }
        match examine(changes, facts, &folder, &mut kept) {
            Ok(Finding::Sound) => {}
            Ok(Finding::Deletes(refs)) => hold_deleted(changes, &folder, &refs),
            Ok(Finding::Rewrites(name)) => hold_together(
                changes,
                &folder,
                &format!("drops commits from {}", in_words(&name)),
            ),
            Ok(Finding::Replaces) => {
                hold_together(
                    changes,
                    &folder,
                    "has git show one object in place of another",
                );
            }
            Ok(Finding::Plants(path)) => {
                let name = shortened(&printable_path(&path));
                let reason = format!("commits a change to {name} that needs a yes");
                hold_together(changes, &folder, &reason);
            }
            Ok(Finding::LosesObjects) => hold_where(
                changes,
                &folder,
                "removes git objects that are still needed",
                removes_objects,
            ),
            Err(error) => {
                let reason = format!(
                    "may damage git's history: {}",
                    shortened(&format!("{error:#}"))
                );
                hold_together(changes, &folder, &reason);
            }
        }
    }
    kept
}

/// The files of this very git folder whose content changes, each with its path in there.
fn files_in<'a>(
    changes: &'a [Change],
    folder: &'a Path,
) -> impl Iterator<Item = (&'a Change, &'a Path)> {
    let files = changes[below(changes, folder)]
        .iter()
        .filter(|change| !change.only_folders() && !change.keeps_content());
    files.filter_map(move |change| {
        Some((change, change.in_git().filter(|(own, _)| *own == folder)?.1))
    })
}

fn removes_objects(change: &Change, inner: &Path) -> bool {
    inner.starts_with("objects") && change.before.is_some() && !change.keeps_content()
}

fn examine(
    changes: &[Change],
    facts: &Facts,
    folder: &Path,
    kept: &mut Vec<Change>,
) -> Result<Finding> {
    let probe = Probe::of(changes, facts, folder)?;
    for (number, (change, inner)) in files_in(changes, folder).enumerate() {
        if inner == Path::new("shallow") && change.after.is_some() && cuts_deeper(&probe) {
            return Ok(Finding::Rewrites("the start of its history".to_owned()));
        }
        if inner.starts_with("worktrees") && inner.ends_with("HEAD") && inner.iter().count() == 3 {
            add_worktree_head(&probe, inner, number, change.hold.is_some())?;
        }
    }
    let listed = probe.ask(LIST, b"")?;
    let mut lines = listed.lines();
    let mut side = || -> Refs {
        let refs = lines.by_ref().map_while(|line| line.split_once(' '));
        refs.map(|(id, name)| (name.to_owned(), id.to_owned()))
            .collect()
    };
    let (old, new) = (side(), side());
    let replaces = |(name, id)| is_under(name, "refs/replace") && old.get(name) != Some(id);
    if new
        .iter()
        .map(|(name, id)| (name.as_str(), id))
        .any(replaces)
    {
        return Ok(Finding::Replaces);
    }
    let (deleted, moved) = compare(&old, &new);
    let known: HashSet<_> = old
        .iter()
        .filter(|(name, _)| !is_under(name, "refs/tags"))
        .map(|(_, id)| id)
        .collect();
    let written = new
        .iter()
        .filter(|(name, id)| is_under(name, "refs/remotes") && !known.contains(id));
    owners::note_agents_tips(facts.run, written.map(|(_, id)| id), facts.fetched, &probe)?;
    let rewritten = rewritten(&probe, &moved)?;
    // With the owner at hand, an amend or a rebase is everyday work, as long as it loses no commit.
    let can_keep = facts.attended && facts.files.look(&folder.join("reftable"))?.is_none();
    if let Some(name) = rewritten
        .iter()
        .find(|name| !can_keep || !is_under(name, "refs/heads"))
    {
        return Ok(Finding::Rewrites(name.clone()));
    }
    if let Some(tips) = new_work(&old, &new)
        && let Some(path) = commits::first_planted(changes, facts, &probe, folder, &tips)?
    {
        return Ok(Finding::Plants(path));
    }
    for name in rewritten {
        kept.push(keep_tip(facts, folder, &name, &old[&name])?);
    }
    if !deleted.is_empty() {
        return Ok(Finding::Deletes(deleted));
    }
    let removes = files_in(changes, folder)
        .any(|(change, inner)| removes_objects(change, inner) && holds_objects(inner));
    Ok(match removes && !keeps_all_objects(&probe)? {
        true => Finding::LosesObjects,
        false => Finding::Sound,
    })
}

/// Whether the repository gets a shallow boundary that could hide commits that it has.
fn cuts_deeper(probe: &Probe) -> bool {
    let ids = |when| {
        let text = probe.read(when, "shallow").unwrap_or_default();
        String::from_utf8_lossy(&text)
            .lines()
            .map(str::to_owned)
            .collect::<HashSet<_>>()
    };
    let added: String = ids(When::After)
        .difference(&ids(When::Before))
        .map(|id| format!("{id}\n"))
        .collect();
    // `git fetch --depth` marks commits that are new to the repository.
    let script =
        r#"ids=$(cat); [ -z "$ids" ] || before rev-list --all | { ! grep -qxF -e "$ids"; }"#;
    probe.ask(script, added.as_bytes()).is_err()
}

fn add_worktree_head(probe: &Probe, inner: &Path, number: usize, is_held: bool) -> Result<()> {
    for when in [When::Before, When::After].into_iter().filter(|_| !is_held) {
        let head = probe.read(when, inner).unwrap_or_default();
        let is_detached =
            head.len() >= 40 && head.trim_ascii_end().iter().all(u8::is_ascii_hexdigit);
        if is_detached {
            probe.write(when, format!("{DETACHED}{number}"), &head)?;
        }
        ensure!(
            when == When::Before || is_detached || head.starts_with(b"ref: refs/"),
            "a worktree loses its HEAD"
        );
    }
    Ok(())
}

/// The refs that are gone, and for each one that moved, the line for [`UNREACHED`].
fn compare(old: &Refs, new: &Refs) -> (Vec<String>, String) {
    let (mut deleted, mut moved) = (Vec::new(), String::new());
    for (name, id) in old
        .iter()
        .filter(|(name, _)| !PASSING.iter().any(|passing| is_under(name, passing)))
    {
        match new.get(name) {
            Some(now) if now == id => {}
            _ if name == "HEAD" || name.starts_with(DETACHED) => {
                moved += &format!("HEAD {id} --all\n")
            }
            Some(now) if !name.starts_with("refs/tags/") => {
                moved += &format!("{name} {id} {now}\n")
            }
            _ => deleted.push(name.clone()),
        }
    }
    (deleted, moved)
}

/// What selects the commits that are new to a branch, a stash or a detached HEAD. Tags and remote
/// branches are left out, since every fetch brings other people's commits to them.
fn new_work(old: &Refs, new: &Refs) -> Option<String> {
    let known: HashSet<_> = old.values().collect();
    let is_fetched = |name: &str| {
        ["refs/tags", "refs/remotes", "refs/prefetch"]
            .iter()
            .any(|top| is_under(name, top))
    };
    let tips: String = new
        .iter()
        .filter(|(name, id)| !is_fetched(name) && !known.contains(id))
        .map(|(_, id)| format!("{id}\n"))
        .collect();
    (!tips.is_empty()).then(|| tips + &String::from_iter(known.iter().map(|id| format!("^{id}\n"))))
}

fn is_under(name: &str, prefix: &str) -> bool {
    Path::new(name).starts_with(prefix)
}

fn rewritten(probe: &Probe, moved: &str) -> Result<Vec<String>> {
    if moved.is_empty() {
        return Ok(Vec::new());
    }
    Ok(probe
        .ask(UNREACHED, moved.as_bytes())?
        .lines()
        .map(str::to_owned)
        .collect())
}

/// The change that makes `refs/blindado/RUN/BRANCH` name the commit `id`.
fn keep_tip(facts: &Facts, folder: &Path, name: &str, id: &str) -> Result<Change> {
    let like = facts
        .files
        .look(folder)?
        .context("the git folder is gone")?;
    let branch = name.trim_start_matches("refs/heads/");
    let (path, line) = (
        folder.join(format!("refs/blindado/{}/{branch}", facts.run.id)),
        format!("{id}\n"),
    );
    let body = facts
        .store
        .keep(&in_memory(line.as_bytes())?, line.len() as u64)?;
    let file = Node {
        body,
        mode: like.mode & 0o666,
        mtime: Time::now(),
        ..like
    };
    let change = Change::new(path, None, Some(file), Status::Waiting);
    Ok(Change {
        area: Area::Git(folder.into()),
        ..change
    })
}

/// Whether the objects that stay are intact, and hold the refs, the index and the recent reflog.
fn keeps_all_objects(probe: &Probe) -> Result<bool> {
    let since = SystemTime::now() - Duration::from_secs(REFLOG_DAYS * 24 * 60 * 60);
    let since = since.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
    let log = probe.read(When::Before, "logs/HEAD").unwrap_or_default();
    let time = |line: &str| {
        line.split('\t')
            .next()?
            .rsplit(' ')
            .nth(1)?
            .parse::<u64>()
            .ok()
    };
    let log = String::from_utf8_lossy(&log);
    let recent: String = log
        .split_inclusive('\n')
        .filter(|line| time(line).is_some_and(|time| time > since))
        .collect();
    probe.write(When::After, "logs/HEAD", recent.as_bytes())?;
    probe.copy(When::After, "index")?;
    probe.drop_removed_objects()?;
    Ok(probe
        .ask("after fsck --full --no-dangling --no-progress >&2", b"")
        .is_ok())
}

/// Holds just the files of deleted refs where git's layout allows it, so that new commits land.
fn hold_deleted(changes: &mut [Change], folder: &Path, refs: &[String]) {
    let more = if refs.len() > 1 {
        format!(" and {} more", refs.len() - 1)
    } else {
        String::new()
    };
    let reason = format!("deletes {}{more}", in_words(&refs[0]));
    let names: HashSet<_> = refs.iter().map(Path::new).collect();
    let is_theirs = |inner: &Path| names.contains(inner.strip_prefix("logs").unwrap_or(inner));
    let is_entangled = files_in(changes, folder).any(|(change, inner)| {
        let is_packed_away =
            inner.starts_with("refs") && change.after.is_none() && !is_theirs(inner);
        is_packed_away || inner.starts_with("reftable") || removes_objects(change, inner)
    });
    match is_entangled || refs.iter().any(|name| name.starts_with("stash:")) {
        true => hold_together(changes, folder, &reason),
        false => hold_where(changes, folder, &reason, |_, inner| {
            is_theirs(inner) || inner == Path::new("packed-refs")
        }),
    }
}

fn hold_where(
    changes: &mut [Change],
    folder: &Path,
    reason: &str,
    picked: impl Fn(&Change, &Path) -> bool,
) {
    let range = below(changes, folder);
    for change in &mut changes[range] {
        if change
            .in_git()
            .is_some_and(|(own, inner)| own == folder && picked(change, inner))
        {
            change
                .hold
                .get_or_insert_with(|| Hold::Together(folder.into(), reason.to_owned()));
        }
    }
}

fn in_words(name: &str) -> String {
    let words = match name.split_once(':') {
        Some(("stash", _)) => "a stash of yours".to_owned(),
        _ => name
            .replacen("refs/heads/", "the branch ", 1)
            .replacen("refs/tags/", "the tag ", 1),
    };
    shortened(&words)
}
