//! The part of a move that git's own rules govern: refs, and the index and the working files that go
//! with a `HEAD`. It comes last, when the objects are in place.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::{Move, Mover, Snag};
use crate::host::git::refs::{self, Kind};
use crate::host::git::roles::{Role, place_of, working_names};
use crate::host::workspace::settle::git::{Outcome, RefStep, Shift, shift_index};
use crate::host::workspace::settle::record::{Change, below};
use crate::host::workspace::settle::repository::is_history;

/// Leaves out the steps that would remove an object, unless the whole repository goes.
pub fn spare_history(moves: &mut Vec<Move>) {
    let is_head = |step: &&Move| step.to.is_none() && step.change.role() == Some(Role::Head);
    let going: BTreeSet<_> = moves
        .iter()
        .filter(is_head)
        .filter_map(|step| step.change.path.parent())
        .collect();
    moves.retain(|step| {
        let is_shallow = step.change.role() == Some(Role::Shallow);
        // The commits that stay still end where the shallow history did.
        let takes_away = if is_shallow {
            step.leaves() && step.change.hold.is_none()
        } else {
            step.to.is_none()
        };
        !takes_away
            || !is_history(step.change)
            || step
                .change
                .in_git()
                .is_some_and(|(folder, _)| going.contains(folder))
    });
}

/// The path of the `HEAD` that a file of a git folder goes with.
fn head_of(change: &Change) -> Option<PathBuf> {
    let (folder, inner) = change.in_git()?;
    Some(folder.join(place_of(inner)).join("HEAD"))
}

impl<'a> Mover<'a> {
    pub(super) fn is_moved_by_git(&self, change: &Change) -> bool {
        let is_placed = |(_, inner): (&Path, &Path)| {
            let own = inner.strip_prefix(place_of(inner)).unwrap_or(inner);
            change.role() == Some(Role::Index) || working_names().any(|name| own.starts_with(name))
        };
        let changes = &self.record.changes;
        let has_head = |head: PathBuf| changes[below(changes, &head)].iter().any(Change::is_ref);
        change.is_ref()
            || change.in_git().is_some_and(is_placed) && head_of(change).is_some_and(has_head)
    }

    pub(super) fn move_repositories(&mut self, moves: &[Move<'a>], files: &[Move<'a>]) {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for step in moves {
            by_folder
                .entry(step.change.in_git().map(|(folder, _)| folder))
                .or_default()
                .push(*step);
        }
        for (folder, moves) in by_folder {
            if let Err(error) = self.move_repository(folder.unwrap_or(Path::new("")), &moves, files)
            {
                let failed = |step: &Move| {
                    (
                        step.at,
                        Snag::Failed(io::Error::other(format!("{error:#}"))),
                    )
                };
                self.snags.extend(moves.iter().map(failed));
            }
        }
    }

    fn move_repository(
        &mut self,
        folder: &Path,
        moves: &[Move<'a>],
        files: &[Move<'a>],
    ) -> anyhow::Result<()> {
        let mut shift = Shift::new(self.placer.files, self.placer.store, self.run, folder)?;
        let (mut pointers, placed): (Vec<Move>, Vec<_>) =
            moves.iter().partition(|step| step.change.is_ref());
        pointers.sort_by_key(|step| step.to.map(|to| to.mtime));
        let step = |step: &Move| {
            let [from, to] = [step.from, step.to].map(|end| end?.pointer());
            Some(RefStep {
                at: step.at,
                step: refs::Move {
                    from,
                    to,
                    ..step.change.as_move()?
                },
                leaves: step.leaves(),
                withdraws: step.change.beside,
                is_secret: step.change.secret,
            })
        };
        let mut steps: Vec<_> = pointers.iter().filter_map(step).collect();
        let is_complete = shift.is_complete(&steps) || {
            self.restore_objects(folder);
            shift.is_complete(&steps)
        };
        let fresh = files
            .iter()
            .filter(|step| step.change.role() == Some(Role::Head));
        let fresh = fresh.filter_map(|step| {
            Some(
                step.change
                    .path
                    .strip_prefix(folder)
                    .ok()?
                    .to_str()?
                    .to_owned(),
            )
        });
        let mut outcomes = shift.make(&mut steps, &fresh.collect(), is_complete);
        for one in &steps {
            let is_news = one.step.changes_value() && one.step.kind() != Kind::Passing;
            self.snags
                .extend(outcomes.remove(&one.at).map(|outcome| match outcome {
                    Outcome::Failed(error) => {
                        (one.at, Snag::Failed(io::Error::other(format!("{error:#}"))))
                    }
                    Outcome::Stays(_) if !is_news => (one.at, Snag::Passed),
                    Outcome::Stays(side) => (one.at, Snag::Conflict(side.map(PathBuf::from))),
                }));
        }
        // A folder is removed after what is in it, and made before.
        let (going, coming): (Vec<Move>, Vec<_>) = placed
            .into_iter()
            .filter(|step| !step.change.beside)
            .partition(|step| step.to.is_none());
        for step in going.into_iter().rev().chain(coming) {
            let head = pointers
                .iter()
                .find(|head| Some(&head.change.path) == head_of(step.change).as_ref());
            let made = match head.and_then(|head| self.snags.get(&head.at)) {
                Some(Snag::Failed(_)) => Err(io::Error::other("a ref could not be moved")),
                Some(_) => Ok(Some(Snag::Passed)),
                None if step.change.role() == Some(Role::Index) => shift_index(
                    &self.placer,
                    &shift.probe,
                    (folder, &step.change.path),
                    step.from,
                    step.to,
                )
                .map(|is_done| (!is_done).then_some(Snag::Conflict(None))),
                None if step.removes() => self
                    .remove(step)
                    .and_then(|()| self.create(step))
                    .map(|()| None),
                None => self.create(step).map(|()| None),
            };
            self.snags.extend(
                made.unwrap_or_else(|error| Some(Snag::Failed(error)))
                    .map(|snag| (step.at, snag)),
            );
        }
        Ok(())
    }

    /// While a commit waited, no ref led to its objects, and `git gc` may have removed them.
    fn restore_objects(&mut self, folder: &Path) {
        for change in &self.record.changes[below(&self.record.changes, folder)] {
            let is_new = change.before.is_none() && change.role().is_some_and(Role::is_object);
            if let Some(node) = change
                .after
                .as_ref()
                .filter(|_| is_new && change.hold.is_none())
            {
                // One that is still there is not replaced.
                let _ = self.placer.put(&change.path, node, None);
            }
        }
    }
}
