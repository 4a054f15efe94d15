//! The agent's lines reach the host's reflogs only if the commits that they name have passed the judge.
//! `git switch -` and `HEAD@{1}` lead there.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::host::git::roles::Role;
use crate::host::workspace::live::locate::Place;
use crate::host::workspace::live::opens::open_at_once;
use crate::host::workspace::live::{Broker, errno};
use crate::host::workspace::settle::git::{FILE_LIMIT, Judge};
use crate::host::workspace::settle::in_memory;
use crate::host::workspace::view::GitFile;

/// For one write.
const LINES_LIMIT: u64 = 16 << 20;

impl Broker {
    pub(super) fn append_to_log(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: File,
    ) -> Result<()> {
        let (mut lines, mode) = (
            Vec::new(),
            Mode::from(rustix::fs::fstat(&content)?.st_mode & 0o666),
        );
        content
            .take(LINES_LIMIT)
            .read_to_end(&mut lines)
            .map_err(|error| errno(&error))?;
        if file.role == Role::Stashes {
            let stashes = self
                .recorder
                .files()
                .ok()
                .and_then(|files| files.bytes(&place.path, FILE_LIMIT));
            let whole = in_memory(&[stashes.unwrap_or_default(), lines].concat())
                .map_err(|error| errno(&error))?;
            rustix::fs::fchmod(&whole, mode)?;
            return self.put_pointer(place, file, Some(whole));
        }
        let is_recorded = self.is_in_new_place(file);
        if self.is_owners_repository(&file.folder) && !self.may_log(file, &lines).unwrap_or(false) {
            return Ok(());
        }
        if let Some(copy) = self.names.scrubbed(&place.path) {
            let copy = File::options().append(true).open(copy);
            copy.and_then(|mut copy| copy.write_all(&lines))
                .map_err(|error| errno(&error))?;
        }
        let append = || {
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE;
            let log = File::from(open_at_once(
                &place.folder,
                place.name().as_ref(),
                flags,
                mode,
            )?);
            let is_plain = log.metadata().is_ok_and(|log| log.is_file());
            is_plain.then_some(()).ok_or(Errno::PERM)?;
            (&log).write_all(&lines).map_err(|error| errno(&error))
        };
        match is_recorded {
            true => self.change(place.paths(), false, append),
            false => self.identity.act(append),
        }
    }

    fn may_log(&mut self, file: &GitFile, lines: &[u8]) -> anyhow::Result<bool> {
        let files = self.recorder.files()?;
        let repository = self.repository(&files, &file.folder)?;
        let host = self.host_folder(&files, &file.folder);
        let is_branch = |name: &str| {
            let name = format!("refs/heads/{name}");
            let near = host.refs_near(&repository.probe, name.as_ref());
            near.is_ok_and(|refs| refs.values.contains_key(&name))
        };
        // The log of a ref that a fetch moves has the fetch's commits.
        let name = file
            .inner
            .strip_prefix("logs")
            .unwrap_or(&file.inner)
            .to_string_lossy();
        let is_fetched = name.starts_with("refs/remotes/");
        self.with_judge(&repository, &host, |judge: &Judge| match is_fetched {
            true => judge.fetch_log(&name, lines).is_ok(),
            false => judge.log(lines, is_branch).is_ok(),
        })
    }
}
