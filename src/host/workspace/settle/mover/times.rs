//! The times that files get when they move, so that build tools see what changed.

use std::collections::{BTreeSet, HashMap};

use super::Move;
use crate::host::workspace::settle::node::Time;

/// An edited source gets the time of the move, since something may have been built from its other
/// version meanwhile. What lands with it and was written later, such as its build, stays later.
pub fn fresh(moves: &[Move]) -> HashMap<usize, Time> {
    let mtime = |step: &Move| step.to.filter(|to| to.is_file()).map(|to| to.mtime);
    let Some(first) = moves
        .iter()
        .filter(|step| step.edits())
        .filter_map(mtime)
        .min()
    else {
        return HashMap::new();
    };
    let follows = |step: &Move| {
        !step.leaves() && step.change.in_git().is_none() && mtime(step) >= Some(first)
    };
    let moved = moves.iter().filter(|step| step.edits() || follows(step));
    let order: BTreeSet<_> = moved.clone().filter_map(mtime).collect();
    let now = Time::now();
    let fresh: HashMap<_, _> = (0..)
        .zip(order)
        .map(|(rank, time)| (time.parts(), now.plus_nanoseconds(rank)))
        .collect();
    moved
        .filter_map(|step| Some((step.at, fresh[&mtime(step)?.parts()])))
        .collect()
}
