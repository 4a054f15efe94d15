//! Refs, indexes, and the working files that name commits.
//!
//! One that the judge passes is installed under git's lock. One that needs a yes becomes a draft.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::passing::Passed;
use crate::host::git::refs::Move;
use crate::host::git::roles::Role;
use crate::host::workspace::live::drafts::Content;
use crate::host::workspace::live::locate::Place;
use crate::host::workspace::live::opens::open_at_once;
use crate::host::workspace::live::{Broker, errno};
use crate::host::workspace::settle::git::{Objection, Shift};
use crate::host::workspace::settle::{Node, Step, Time};
use crate::host::workspace::view::GitFile;

impl Broker {
    /// Without `content`, the file is removed.
    pub(super) fn put_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        mut content: Option<File>,
    ) -> Result<()> {
        self.keep_dropped_draft(place, file);
        match self.try_pointer(place, file, content.as_ref(), false)? {
            Ok(()) => Ok(()),
            // Neither has a form in which the agent could go on without the host.
            Err(objection)
                if matches!(objection, Objection::Broken(_))
                    || file.role == Role::PackedRefs
                    || content.is_none() =>
            {
                self.refuse(&place.path, objection.reason());
                Err(Errno::PERM)
            }
            Err(objection) => {
                content
                    .iter_mut()
                    .try_for_each(Seek::rewind)
                    .map_err(|error| errno(&error))?;
                self.begin_draft(
                    &self.place_of(place.path.clone())?,
                    content.map(Content::File),
                )?;
                self.hold_pointer(&place.path, file, objection);
                Ok(())
            }
        }
    }

    pub(super) fn keep_tips(&self, folder: &Path, moves: &[Move]) {
        let keep = || -> anyhow::Result<()> {
            let mut shift = Shift::new(
                &self.recorder.files()?,
                &self.recorder.store,
                self.gate.run(),
                folder,
            )?;
            moves.iter().try_for_each(|step| shift.keep(step))
        };
        if !moves.is_empty()
            && let Err(error) = keep()
        {
            crate::base::text::warn(format!(
                "cannot keep a tip under refs/blindado, so only the reflog has it: {error:#}"
            ));
        }
    }

    pub(super) fn try_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: Option<&File>,
        agreed: bool,
    ) -> Result<std::result::Result<(), Objection>> {
        let lock = PathBuf::from(place.name()).with_added_extension("lock");
        let is_locked = self
            .recorder
            .is_made_by_agent(&place.path.with_file_name(&lock));
        if !is_locked {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
            self.identity
                .act(|| open_at_once(&place.folder, &lock, flags, Mode::from(0o644)))?;
        }
        let mut losses = Vec::new();
        let outcome = match self.pass(file, content, agreed) {
            Ok(mut passed) => {
                losses = std::mem::take(&mut passed.losses);
                self.land_pointer(place, file, content, passed).map(Ok)
            }
            Err(objection) => Ok(Err(objection)),
        };
        if !is_locked {
            let _ = self
                .identity
                .act(|| fs::unlinkat(&place.folder, &lock, AtFlags::empty()));
        }
        // A reftable has one lock for all refs, and git gives it up with this very rename.
        match file.role == Role::Tables && is_locked {
            true => self
                .gits
                .unkept
                .extend(losses.into_iter().map(|step| (file.folder.clone(), step))),
            false => self.keep_tips(&file.folder, &losses),
        }
        outcome
    }

    pub(super) fn keep_unkept(&mut self) {
        for (folder, step) in std::mem::take(&mut self.gits.unkept) {
            self.keep_tips(&folder, &[step]);
        }
    }

    fn land_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: Option<&File>,
        passed: Passed,
    ) -> Result<()> {
        let failed = |error: std::io::Error| errno(&error);
        let is_recorded =
            self.is_in_new_place(file) || !file.role.holds_refs() && file.role != Role::Index;
        let like = content.map(File::metadata).transpose().map_err(failed)?;
        let tables = (file.role == Role::Tables && !is_recorded)
            .then(|| std::fs::read_to_string(&place.path).unwrap_or_default());
        self.gits.held.remove(&place.path);
        // Reads do not wait for the broker. Replacing the file drops the draft's mount in the same step, so
        // that none finds the old content. Only a placeholder goes first, since it is no old version.
        let has_placeholder = (self.drafts.all.get(&place.path))
            .is_some_and(|draft| draft.record.placeholder.is_some());
        if has_placeholder && is_recorded {
            self.drop_draft(&place.path).map_err(failed)?;
        }
        self.note_moves(file, &passed, is_recorded)
            .map_err(failed)?;
        match passed.content.as_ref().zip(like) {
            Some((bytes, like)) => self.install(place, &bytes[..], &like, is_recorded)?,
            None => {
                let remove = || fs::unlinkat(&place.folder, place.name(), AtFlags::empty());
                let removed = if is_recorded {
                    self.change(place.paths(), false, remove)
                } else {
                    self.identity.act(remove)
                };
                removed.or_else(|error| (error == Errno::NOENT).then_some(()).ok_or(error))?;
            }
        }
        self.drop_draft(&place.path).map_err(failed)?;
        if is_recorded {
            let landed = self.recorder.look_and_save(&place.path).map_err(failed)?;
            self.recorder
                .note(&place.path, Step::Accepted(landed))
                .map_err(failed)?;
        }
        // The agent's git cannot remove the tables that it has merged.
        let listed = String::from_utf8_lossy(passed.content.as_deref().unwrap_or_default());
        for table in tables
            .iter()
            .flat_map(|old| old.lines())
            .filter(|old| !old.contains('/') && !listed.lines().any(|new| new == *old))
        {
            let _ = self
                .identity
                .act(|| fs::unlinkat(&place.folder, table, AtFlags::empty()));
        }
        Ok(())
    }

    fn note_moves(
        &mut self,
        file: &GitFile,
        passed: &Passed,
        is_recorded: bool,
    ) -> std::io::Result<()> {
        let folder = || file.folder.clone().into_os_string();
        for step in &passed.moves {
            if !self.is_in_new_place(&GitFile {
                inner: step.name.clone().into(),
                ..file.clone()
            }) {
                let [from, to] =
                    [&step.from, &step.to].map(|end| Some(Node::of_ref(end.clone()?, Time::now())));
                self.recorder.note(
                    &file.folder.join(&step.name),
                    Step::Moved(folder(), from, to),
                )?;
            }
        }
        if let Some(old) = passed.restaged.as_ref().filter(|_| !is_recorded) {
            let path = file.folder.join(&file.inner);
            let like = self.recorder.look(&path)?;
            let save = |bytes: &Vec<u8>| {
                Ok::<_, std::io::Error>(Node {
                    mode: 0o644,
                    ..self
                        .recorder
                        .as_owners(&path, self.save_bytes(bytes)?, like.as_ref())
                })
            };
            let from = Some(old)
                .filter(|old| !old.is_empty())
                .map(save)
                .transpose()?;
            let to = passed.content.as_ref().map(save).transpose()?;
            self.recorder.note(&path, Step::Moved(folder(), from, to))?;
        }
        Ok(())
    }
}
