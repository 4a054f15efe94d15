//! Renames. A guarded name is left and entered only by copying, since a descriptor that the agent
//! holds would go with the file.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::drafts::Content;
use super::locate::Place;
use super::{Broker, Reply, errno};
use crate::base::token;
use crate::host::workspace::calls::{Caller, Named};
use crate::host::workspace::view::{Care, runners};

/// For a folder that is moved piece by piece.
const DEPTH_LIMIT: usize = 200;

impl Broker {
    pub(super) fn rename(
        &mut self,
        caller: Caller,
        from: Named,
        to: Named,
        flags: u32,
    ) -> Result<Reply> {
        let (from, to) = match (
            self.locate_entry(caller, from)?,
            self.locate_entry(caller, to)?,
        ) {
            (Some(from), Some(to)) => (from, to),
            // Between two mounts the kernel answers EXDEV, and `mv` copies instead.
            _ => return Ok(Reply::Proceed),
        };
        let flags =
            RenameFlags::from_bits(flags).filter(|flags| !flags.contains(RenameFlags::WHITEOUT));
        self.move_entry(caller, &from, &to, flags.ok_or(Errno::INVAL)?, 0)?;
        Ok(Reply::Done)
    }

    fn move_entry(
        &mut self,
        caller: Caller,
        from: &Place,
        to: &Place,
        flags: RenameFlags,
        depth: usize,
    ) -> Result<()> {
        let exists = |place: &Place| place.seen.is_some() && !self.drafts.is_deleted(&place.path);
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        match (from.is_folder(), to.is_folder()) {
            _ if !exists(from) || exchange && !exists(to) => return Err(Errno::NOENT),
            _ if flags.contains(RenameFlags::NOREPLACE) && exists(to) => return Err(Errno::EXIST),
            (false, _) if from.slash || to.slash && !exchange => return Err(Errno::NOTDIR),
            _ if from.path == to.path => return Ok(()),
            _ if to.path.starts_with(&from.path) => return Err(Errno::INVAL),
            (false, true) if !exchange => return Err(Errno::ISDIR),
            (true, false) if !exchange && to.seen.is_some() => return Err(Errno::NOTDIR),
            _ => {}
        }
        [from, to]
            .into_iter()
            .try_for_each(|place| self.check_not_hosts_database(place))?;
        let mut paths = Vec::new();
        let mut is_guarded = self.survey_move(from, to, &mut paths)?;
        if exchange {
            is_guarded |= self.survey_move(to, from, &mut paths)?;
        }
        if !is_guarded {
            let rename =
                || fs::renameat_with(&from.folder, from.name(), &to.folder, to.name(), flags);
            return self.change(&paths, true, rename);
        }
        match from.is_folder() {
            _ if exchange => Err(Errno::INVAL),
            true => self.move_pieces(caller, from, to, depth),
            false => self
                .copy(from, to)
                .and_then(|()| self.remove_file(caller, from)),
        }
    }

    /// Lists the paths that a move changes, and says whether any of them is guarded.
    fn survey_move(&mut self, from: &Place, to: &Place, paths: &mut Vec<PathBuf>) -> Result<bool> {
        self.check_movable(from)?;
        self.check_movable(to)?;
        let kind = from.kind().ok_or(Errno::NOENT)?;
        let is_copied = |place| !from.is_folder() && self.copied_git_file(place).is_some();
        let cares = [
            if is_copied(from) {
                Care::Guarded
            } else {
                self.care_of(from, kind)?
            },
            if is_copied(to) {
                Care::Guarded
            } else {
                self.care_at(to, from)?
            },
        ];
        let mut is_guarded = cares.contains(&Care::Guarded);
        paths.extend([from.path.clone(), to.path.clone()]);
        if !from.is_folder() {
            for place in [from, to] {
                let links = place.links();
                paths.extend(self.recorder.known_names(&place.path, links));
            }
            return Ok(is_guarded);
        }
        // A secret that moved would not be masked in the next run.
        if self.names.has_mount_below(&from.path) || self.names.is_projects_git_folder(&from.path) {
            return Err(Errno::BUSY);
        }
        let inside = self
            .recorder
            .all_below(&from.path)
            .map_err(|error| errno(&error))?;
        for (path, kind, link) in inside {
            let moved = to
                .path
                .join(path.strip_prefix(&from.path).unwrap_or(Path::new("")));
            // The owner's bytecode moves with its sources.
            let was_bytecode = runners::is_bytecode(&path);
            let care = |path: &Path| match self.names.git_file(path) {
                Some(_) => Care::Guarded,
                None if was_bytecode && runners::is_bytecode(path) => Care::Ordinary,
                None => self.names.care(path, kind),
            };
            let cares = [care(&path), care(&moved)];
            if cares.contains(&Care::Refused) {
                return Err(Errno::ROFS);
            }
            is_guarded |= cares.contains(&Care::Guarded)
                || self.drafts.has(&path)
                || link.is_some_and(|to| self.names.may_lead_to_settings(&moved, &to));
            paths.extend([path, moved]);
        }
        Ok(is_guarded)
    }

    /// The care that what is now at `source` would need at `place`.
    pub(super) fn care_at(&self, place: &Place, source: &Place) -> Result<Care> {
        match source.kind().ok_or(Errno::NOENT)? {
            FileType::Symlink => self.care_of_link(place, &self.link_at(source)?),
            kind => self.care_of(place, kind),
        }
    }

    fn move_pieces(
        &mut self,
        caller: Caller,
        from: &Place,
        to: &Place,
        depth: usize,
    ) -> Result<()> {
        if depth >= DEPTH_LIMIT {
            return Err(Errno::XDEV);
        }
        if to.seen.is_none() {
            let mode = from.seen.map_or(0o777, |seen| seen.mode & 0o777);
            self.identity.use_umask(caller)?;
            self.make_folder(to, Mode::from(mode))?;
        } else if self
            .names_in(to)?
            .iter()
            .any(|name| !self.drafts.is_gone(&to.path.join(name)))
        {
            return Err(Errno::NOTEMPTY);
        }
        self.drafts.revive_folder(&to.path);
        for name in self.names_in(from)? {
            let piece = self.place_of(from.path.join(&name))?;
            if !self.drafts.is_gone(&piece.path) {
                let goal = self.place_of(to.path.join(&name))?;
                self.move_entry(caller, &piece, &goal, RenameFlags::empty(), depth + 1)?;
            }
        }
        self.remove_folder(from)
    }

    /// Gives `to` the content that the agent sees at `from`.
    pub(super) fn copy(&mut self, from: &Place, to: &Place) -> Result<()> {
        let content = match (self.content_at(from)?, self.copied_git_file(to)) {
            (Content::File(content), Some(file)) => return self.put_in_git(to, &file, content),
            (content, _) => content,
        };
        if self.care_at(to, from)? == Care::Guarded {
            return self.replace_with_draft(to, content);
        }
        let spare = PathBuf::from(format!(".blindado-{}", token::random(6)));
        let mut paths = self.recorder.known_names(&to.path, to.links());
        paths.push(to.path.clone());
        self.change(&paths, false, || {
            let made = content.create(&to.folder, &spare);
            let placed =
                made.and_then(|()| fs::renameat(&to.folder, &spare, &to.folder, to.name()));
            placed.inspect_err(|_| _ = fs::unlinkat(&to.folder, &spare, fs::AtFlags::empty()))
        })
    }

    pub(super) fn content_at(&self, place: &Place) -> Result<Content> {
        match place.kind() {
            Some(FileType::Symlink) => Ok(Content::Link(self.link_at(place)?)),
            Some(FileType::RegularFile) => {
                let file = self
                    .identity
                    .act(|| self.cage.open(&place.path, OFlags::NONBLOCK))?;
                Ok(Content::File(File::from(file)))
            }
            _ => Err(Errno::PERM),
        }
    }

    fn link_at(&self, place: &Place) -> Result<OsString> {
        let link = self
            .cage
            .open(&place.path, OFlags::PATH | OFlags::NOFOLLOW)?;
        Ok(OsString::from_vec(
            fs::readlinkat(link, "", Vec::new())?.into_bytes(),
        ))
    }
}
