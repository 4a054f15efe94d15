//! A database moves only whole, and only while no program has it open.

use std::collections::HashSet;
use std::io::{self, Result};
use std::path::Path;

use super::{Move, Mover, Snag, is_version};
use crate::host::workspace::settle::databases::{MEMBERS, SHARED_MEMORY, member, split, units};
use crate::host::workspace::settle::record::Area;

impl<'a> Mover<'a> {
    /// Moves each database that can move, and gives the steps of the others a snag.
    pub(super) fn move_databases(
        &mut self,
        moves: &mut Vec<Move<'a>>,
        resumed: bool,
    ) -> Result<()> {
        let mut left_out = HashSet::new();
        for (main, unit) in units(
            moves.iter().map(|step| step.change),
            self.placer.files,
            self.placer.store,
        ) {
            let (memory, unit): (Vec<Move>, Vec<_>) = unit
                .iter()
                .map(|at| moves[*at])
                .partition(|step| split(&step.change.path).1 == SHARED_MEMORY);
            left_out.extend(memory.iter().map(|step| step.at));
            let Some(first) = unit
                .first()
                .filter(|_| unit.iter().any(|step| !step.change.is_touch()))
            else {
                left_out.extend(unit.iter().map(|step| step.at));
                continue;
            };
            let mut members = MEMBERS.iter().map(|side| member(&main, side));
            if members.any(|path| self.users.is_open(self.placer.files, &path)) {
                let open = || {
                    io::Error::other(
                        "another program has this database open; try again once that has ended",
                    )
                };
                self.snags.extend(
                    unit.iter()
                        .chain(&memory)
                        .map(|step| (step.at, Snag::Failed(open()))),
                );
            } else if self.is_as_expected(&main, &unit, resumed).unwrap_or(false) {
                let path = member(&main, SHARED_MEMORY);
                if let Some(stale) = self.placer.files.look(&path)?.filter(|node| node.is_file()) {
                    self.placer.remove(&path, &stale)?;
                }
                // A new one may need its folder first, and no program has it open.
                if self.placer.files.look(&main)?.is_some() {
                    self.move_whole(&unit)?;
                    left_out.extend(unit.iter().map(|step| step.at));
                }
            } else {
                self.snags
                    .extend(unit.iter().map(|step| (step.at, Snag::Passed)));
                let copy = self.copy_beside(&main, &unit)?;
                self.snags.insert(first.at, Snag::Conflict(copy));
            }
        }
        moves.retain(|step| !left_out.contains(&step.at));
        Ok(())
    }

    /// Moves the members in one stretch. If one cannot move, the others go back.
    fn move_whole(&mut self, unit: &[Move<'a>]) -> Result<()> {
        let shift = |this: &mut Self, steps: &[Move<'a>]| {
            this.each(
                &Vec::from_iter(steps.iter().copied().filter(Move::removes)),
                Self::remove,
            )?;
            this.each(steps, Self::create)
        };
        shift(self, unit)?;
        let moved = unit
            .iter()
            .filter(|step| !self.snags.contains_key(&step.at));
        let back: Vec<_> = moved.map(Move::reversed).collect();
        if back.len() < unit.len() {
            shift(self, &back)?;
            let failed = |step: &Move| {
                (
                    step.at,
                    Snag::Failed(io::Error::other("it goes with its database")),
                )
            };
            self.snags.extend(back.iter().map(failed));
        }
        Ok(())
    }

    /// Whether all members are as the move finds them, or all as it leaves them.
    fn is_as_expected(&self, main: &Path, unit: &[Move], resumed: bool) -> Result<bool> {
        let (mut all_before, mut all_after, mut all_known) = (true, true, true);
        for path in MEMBERS[..3].iter().map(|side| member(main, side)) {
            let Some(step) = unit.iter().find(|step| step.change.path == path) else {
                // A side file that the run never saw holds the owner's writes.
                let is_empty = path == main
                    || self
                        .placer
                        .files
                        .look(&path)?
                        .is_none_or(|node| node.size() == 0);
                if is_empty { continue } else { return Ok(false) }
            };
            let (is_before, is_after) = match self.placer.examine(&path, &[step.from, step.to])? {
                None => (step.from.is_none(), step.to.is_none()),
                Some(found) => (
                    self.is_expected(*step, &found),
                    step.to.is_some_and(|to| is_version(&found, to)),
                ),
            };
            (all_before, all_after) = (all_before && is_before, all_after && is_after);
            all_known &= is_before || is_after;
        }
        Ok(all_before || all_after || resumed && all_known)
    }

    /// Puts the other version of the whole unit beside the owner's, if it was saved.
    fn copy_beside(&mut self, main: &Path, unit: &[Move]) -> Result<Option<std::path::PathBuf>> {
        let has_main = unit.iter().any(|step| {
            step.change.path == main && step.to.is_some() && step.change.area == Area::Ordinary
        });
        if !has_main
            || unit
                .iter()
                .filter_map(|step| step.to)
                .any(|to| to.is_unsaved())
        {
            return Ok(None);
        }
        for step in unit {
            if let Some((version, path)) = step.to.zip(self.beside(&step.change.path))
                && self.placer.files.look(&path)?.is_none()
            {
                self.placer.put(&path, version, None)?;
            }
        }
        Ok(self.beside(main))
    }
}
