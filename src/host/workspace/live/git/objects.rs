//! Objects enter the host's repository as verified copies, and are never changed there.

use std::fs::File;

use rustix::io::{Errno, Result};

use crate::host::git::objects::{Checker, Verified};
use crate::host::git::roles::Role;
use crate::host::workspace::live::locate::Place;
use crate::host::workspace::live::{Broker, errno};
use crate::host::workspace::view::GitFile;

impl Broker {
    pub(super) fn put_object(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: &File,
    ) -> Result<()> {
        let like = content.metadata().map_err(|error| errno(&error))?;
        if file.role == Role::Table {
            // A table counts only once the list names it, and the list is judged.
            let is_used = place.seen.is_some()
                || self
                    .recorder
                    .found(&place.path)
                    .is_some_and(|found| found.is_some());
            let content =
                std::io::Read::take(content, crate::host::workspace::settle::git::FILE_LIMIT);
            let is_recorded = self.is_in_new_place(file);
            return if is_used {
                Err(Errno::EXIST)
            } else {
                self.install(place, content, &like, is_recorded)
            };
        } else if place.seen.is_some() {
            return Ok(());
        }
        let verified = self.verify(file, content).map_err(|error| {
            self.refuse(
                &place.path,
                &crate::base::text::printable(&format!("{error:#}")),
            );
            Errno::INVAL
        })?;
        self.install(place, verified.copy, &like, true)?;
        match verified.index {
            Some(index) => self.install(
                &self.place_of(place.path.with_extension("idx"))?,
                &index[..],
                &like,
                true,
            ),
            None => Ok(()),
        }
    }

    fn verify(&mut self, file: &GitFile, content: &File) -> anyhow::Result<Verified> {
        let checker = match &mut self.gits.checker {
            Some(checker) => checker,
            none => none.insert(Checker::new(&self.gate.run().dir)?),
        };
        checker.check(&file.inner, content)
    }
}
