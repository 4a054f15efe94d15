//! Changes by which the owner would lose something.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::Facts;
use super::likeness::{self, Overlap};
use super::repositories::Repositories;
use crate::host::git::roles::Role;
use crate::host::workspace::settle::Written;
use crate::host::workspace::settle::databases::HEADER;
use crate::host::workspace::settle::ledger::Ledger;
use crate::host::workspace::settle::node::{Body, Node};
use crate::host::workspace::settle::record::{Area, Change};
use crate::policy::{Action, State, Verdict};

pub const DELETES: &str = "deletes your file";
pub const EMPTIES: &str = "empties your file";
/// A file that keeps less than one part in this many of its size, or of its words, is gutted.
const GUTTED: u64 = 5;
/// Outside this range only the size counts: any edit to a one-liner changes most of its words.
const COMPARED_BY_WORDS: std::ops::RangeInclusive<u64> = 200..=4 << 20;
/// A file of nothing but so many blanks, as `echo > file` leaves, is empty.
const MOST_BLANKS: u64 = 64;

/// A smaller file is a setting or a counter, which any edit replaces.
const SMALLEST_WRITTEN: u64 = 64;
/// The endings of files that tools write afresh each time.
const MADE: &str = "a class d jar lcov lock log map o out pid prof so tmp wasm";

/// Holds the losses. Returns the moves that it let pass, each as the place left and the new one.
pub fn hold(
    changes: &mut [Change],
    facts: &Facts,
    repositories: &Repositories,
) -> Vec<(usize, usize)> {
    let mut arrivals = arrivals(changes);
    let (mut moves, mut lost, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
    for at in 0..changes.len() {
        let change = &changes[at];
        let Some(old) = change
            .before
            .as_ref()
            .filter(|_| change.hold.is_none() && !change.keeps_content())
        else {
            continue;
        };
        if let Some(reason) = forbidden(change, facts) {
            changes[at].hold_for(reason);
            continue;
        }
        let has_entries = old.is_folder()
            && changes
                .get(at + 1)
                .is_some_and(|next| next.path.starts_with(&change.path));
        let list = match is_owners(change) && !has_entries && facts.start.is_in_trees(&change.path)
        {
            true if old.is_folder() || loses_content(change, facts) => &mut lost,
            true if change.area == Area::Ordinary
                && (is_gutted(change, facts) || is_replaced(change, facts)) =>
            {
                &mut replaced
            }
            _ => continue,
        };
        match arrivals
            .get_mut(&old.body)
            .filter(|_| !old.is_unsaved())
            .and_then(Vec::pop)
        {
            Some(to) => moves.push((at, to)),
            None => list.push(at),
        }
    }
    let unclaimed = arrivals.into_values().flatten().collect();
    moves.extend(likeness::edited_moves(changes, facts, &mut lost, unclaimed));
    for at in lost {
        let reason = match &changes[at].after {
            None if changes[at].was_folder() => "deletes your empty folder",
            None => DELETES,
            Some(new) if new.is_file() && !changes[at].was_folder() => EMPTIES,
            Some(_) => "puts something of another kind in its place",
        };
        changes[at].hold_for(reason);
    }
    let gutted = Vec::from_iter(
        replaced
            .iter()
            .copied()
            .filter(|at| is_gutted(&changes[*at], facts)),
    );
    if gutted.len() >= facts.policy.sections.workspace.gutted_files.get() {
        let reason = format!(
            "is one of {} files that lose most of their content",
            gutted.len()
        );
        gutted
            .into_iter()
            .for_each(|at| changes[at].hold_for(&reason));
    }
    let written = LazyCell::new(|| Written::of(&Ledger::of(facts.run)));
    replaced.retain(|at| {
        let change = &changes[*at];
        change.hold.is_none()
            && is_replaced(change, facts)
            && !(change.before.iter()).any(|old| written.has(&change.path, old))
    });
    let restorable =
        super::committed::restorable(changes, &replaced, facts, repositories).unwrap_or_default();
    for at in replaced.into_iter().filter(|at| !restorable.contains(at)) {
        changes[at].hold_for("replaces most of a file that git cannot restore");
    }
    moves
}

/// Where contents turn up anew. Build output is no place to move to: it may be cleared unasked.
fn arrivals(changes: &[Change]) -> HashMap<Body, Vec<usize>> {
    let mut arrivals: HashMap<_, Vec<_>> = HashMap::new();
    // Held ones come first, and so are taken last.
    for held in [true, false] {
        for (at, change) in changes.iter().enumerate().rev() {
            let Some(new) = change
                .after
                .as_ref()
                .filter(|_| change.area == Area::Ordinary)
            else {
                continue;
            };
            let is_place = match new.size() {
                0 if new.is_file() => change.before.is_none(),
                _ => {
                    !new.is_folder()
                        || changes
                            .get(at + 1)
                            .is_none_or(|next| !next.path.starts_with(&change.path))
                }
            };
            if is_place && !change.keeps_content() && change.hold.is_some() == held {
                arrivals.entry(new.body.clone()).or_default().push(at);
            }
        }
    }
    arrivals
}

/// Neither a move nor build output excuses these.
fn forbidden(change: &Change, facts: &Facts) -> Option<&'static str> {
    let is_denied = || {
        facts
            .policy
            .decide(&Action::Delete(change.path.clone()), &State::default())
            .verdict
            == Verdict::Deny
    };
    if facts.is_masked(&change.path) {
        Some("removes a file that is hidden from the agent")
    } else if change.after.is_none()
        && !change.was_folder()
        && change.in_git().is_none()
        && !change.secret
        && is_denied()
    {
        Some("a rule denies deleting it")
    } else {
        None
    }
}

fn is_owners(change: &Change) -> bool {
    match change.in_git() {
        Some(_) => matches!(change.role(), Some(Role::Data | Role::Config | Role::Index)),
        None => change.area == Area::Ordinary,
    }
}

/// Deleted, emptied, or replaced by something that holds no content.
pub fn loses_content(change: &Change, facts: &Facts) -> bool {
    let is_blank = |node: &Node| {
        let bytes = || facts.store.bytes(node, MOST_BLANKS);
        node.size() == 0 || bytes().is_some_and(|bytes| bytes.trim_ascii().is_empty())
    };
    match (&change.before, &change.after) {
        (None, _) => false,
        (Some(_), None) => true,
        (Some(old), Some(new)) if old.is_file() => {
            !new.is_file() || is_blank(new) && !is_blank(old)
        }
        (Some(old), Some(new)) => old.is_folder() != new.is_folder(),
    }
}

fn is_gutted(change: &Change, facts: &Facts) -> bool {
    let (Some(old), Some(new)) = (&change.before, &change.after) else {
        return false;
    };
    let read = |node| facts.store.bytes(node, *COMPARED_BY_WORDS.end());
    let compared = || {
        read(old)
            .zip(read(new))
            .is_some_and(|(old, new)| loses_its_words(&old, &new))
    };
    new.size().saturating_mul(GUTTED) < old.size()
        || COMPARED_BY_WORDS.contains(&old.size()) && compared()
}

/// Whether a file that somebody may have written keeps less than a third of its words.
fn is_replaced(change: &Change, facts: &Facts) -> bool {
    let read = |node: &Option<Node>| facts.store.bytes(node.as_ref()?, *COMPARED_BY_WORDS.end());
    let sizes = Vec::from_iter(change.nodes().filter(|node| node.is_file()).map(Node::size));
    let is_made = change
        .path
        .extension()
        .is_some_and(|end| MADE.split(' ').any(|made| end == made));
    let &[old, new] = &sizes[..] else {
        return false;
    };
    let is_databases = ["-wal", "-shm", "-journal"].iter().any(|end| {
        change
            .path
            .as_os_str()
            .as_encoded_bytes()
            .ends_with(end.as_bytes())
    });
    if is_made || is_databases || change.contested || old < SMALLEST_WRITTEN {
        return false;
    }
    match read(&change.before).zip(read(&change.after)) {
        Some((old, _)) if old.starts_with(b"\x7fELF") => false,
        // Any write moves a database's pages about.
        Some((old, new)) if old.starts_with(HEADER) && new.starts_with(HEADER) => {
            new.len() * 3 < old.len()
        }
        Some((old, new)) => {
            let overlap = Overlap::of(&old, &new);
            overlap.shared * 3 < overlap.old
        }
        None => new * 3 < old,
    }
}

fn loses_its_words(old: &[u8], new: &[u8]) -> bool {
    let overlap = Overlap::of(old, new);
    overlap.shared * GUTTED < overlap.old
}

#[cfg(test)]
mod tests {
    use super::loses_its_words;

    #[test]
    fn reformatting_keeps_the_words_and_overwriting_does_not() {
        let old = b"function add(a,b){return 'sum: '+(a+b)}";
        assert!(!loses_its_words(
            old,
            b"function add(a, b) {\r\n  return \"sum: \" + (a + b);\r\n}"
        ));
        assert!(loses_its_words(old, &[b'x'; 40]));
        assert!(loses_its_words(old, &[0; 40]));
    }
}
