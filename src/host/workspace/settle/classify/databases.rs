//! Keeps a database and its side files together, in the record and in what is held.

use std::path::PathBuf;

use super::losses::{DELETES, EMPTIES};
use super::{Facts, When};
use crate::host::workspace::settle::databases::{MEMBERS, member, split, units};
use crate::host::workspace::settle::journal::unknown;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Change, Hold, find};

/// Adds the members that the agent left as they were, so that a move can tell whether they still are.
/// Returns the databases.
pub fn complete(changes: &mut Vec<Change>, facts: &Facts) -> Vec<PathBuf> {
    let found = units(changes.iter(), facts.files, facts.store);
    let mut added = Vec::new();
    for (main, unit) in &found {
        for path in MEMBERS[..3].iter().map(|side| member(main, side)) {
            let is_left_out = find(changes, &path).is_none() && !facts.is_masked(&path);
            let node = facts.files.look(&path).ok().flatten();
            let Some((mut node, first)) = node
                .filter(|node| node.is_file() && is_left_out)
                .zip(unit.first())
            else {
                continue;
            };
            let is_saved = node.ctime <= facts.start.time
                && facts.store.save(facts.files, &path, &mut node).is_ok();
            let node = Some(if is_saved { node } else { unknown(node) });
            added.push(Change::new(
                path,
                node.clone(),
                node,
                changes[*first].status,
            ));
        }
    }
    if !added.is_empty() {
        changes.extend(added);
        changes.sort_by(|a, b| a.path.cmp(&b.path));
    }
    found.into_keys().collect()
}

/// SQLite removes and empties side files as it works, which loses nothing. If anything else is held,
/// the whole unit is.
pub fn hold(changes: &mut [Change], facts: &Facts, mains: Vec<PathBuf>) {
    for main in mains {
        let unit: Vec<_> = MEMBERS
            .iter()
            .filter_map(|side| find(changes, &member(&main, side)))
            .collect();
        let stays = facts
            .node(changes, &main, When::After)
            .as_ref()
            .is_some_and(Node::is_file);
        let is_routine = |hold: &mut Hold| matches!(hold, Hold::Itself(reason) if reason == DELETES || reason == EMPTIES);
        for at in &unit {
            if stays && !split(&changes[*at].path).1.is_empty() {
                changes[*at].hold.take_if(is_routine);
            }
        }
        let reason = unit
            .iter()
            .find_map(|at| match changes[*at].hold.as_ref()? {
                Hold::Itself(reason) => Some(reason.clone()),
                _ => None,
            });
        if let Some(reason) = reason.filter(|_| unit.len() > 1) {
            unit.iter().for_each(|at| {
                changes[*at].hold = Some(Hold::Together(main.clone().into(), reason.clone()))
            });
        }
    }
}
