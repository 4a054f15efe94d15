//! Opening a file for writing, and asking whether one could.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::locate::{Found, Place};
use super::{Broker, Reply, errno, send};
use crate::host::workspace::calls::{Caller, Named, Subject};
use crate::host::workspace::view::Care;

const PARKED_LIMIT: usize = 256;
/// Added to every open, which must neither wait nor be led elsewhere.
const SAFELY: OFlags = OFlags::NOFOLLOW
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

/// An open of a pipe that has no reader yet.
pub struct Parked {
    place: Place,
    flags: OFlags,
}

impl Broker {
    pub(super) fn open(
        &mut self,
        caller: Caller,
        at: Named,
        flags: i32,
        mode: u32,
    ) -> Result<Reply> {
        let (flags, mode) = (
            OFlags::from_bits_retain(flags.cast_unsigned()),
            Mode::from(mode & 0o7777),
        );
        let exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let follow = !exclusive && !flags.contains(OFlags::NOFOLLOW);
        let place = match self.locate(caller, at, follow)? {
            Found::Inside(place) if !flags.contains(OFlags::PATH) => place,
            _ => return Ok(Reply::Proceed),
        };
        if flags.contains(OFlags::TMPFILE) && place.is_folder() && !place.covered {
            return self.open_unnamed(caller, &place, flags, mode);
        }
        if let Some(file) = self.open_in_git(caller, &place, flags, mode)? {
            return Ok(hand_over(file, flags, false));
        }
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let kind = place
            .kind()
            .filter(|_| !self.drafts.is_deleted(&place.path));
        match kind {
            Some(_) if exclusive => return Err(Errno::EXIST),
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
            None if place.slash => return Err(Errno::ISDIR),
            _ if flags.contains(OFlags::DIRECTORY) || place.slash => return Ok(Reply::Proceed),
            Some(FileType::Fifo) if writes => return self.open_pipe(place, flags),
            Some(FileType::RegularFile) if writes => {}
            Some(_) => return Ok(Reply::Proceed),
            None => self.before_creating(caller, &place.path)?,
        }
        if flags.contains(OFlags::TRUNC) {
            self.check_not_hosts_database(&place)?;
        }
        let file = match self.care_of(&place, FileType::RegularFile)? {
            Care::Guarded => self.open_draft(&place, flags, mode)?,
            _ => self.open_file(&place, flags, mode)?,
        };
        let mode = place.seen.map_or(mode.bits(), |seen| seen.mode);
        Ok(hand_over(file, flags, mode & 0o111 != 0))
    }

    fn before_creating(&mut self, caller: Caller, path: &Path) -> Result<()> {
        if path.ends_with("index.lock") && caller.is_called("git") {
            // Earlier git commands may have left drafts that this one should find in place.
            self.ripen(Duration::ZERO);
            self.drafts.note_git(caller);
        }
        self.identity.use_umask(caller).map(drop)
    }

    fn open_file(&mut self, place: &Place, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let names = self.all_names(place)?;
        self.prepare(&names, false)?;
        let file = self
            .identity
            .act(|| open_at_once(&place.folder, place.name().as_ref(), flags, mode));
        let file = file.and_then(|file| self.follow_writer(file, flags));
        self.conclude(&names);
        file
    }

    fn follow_writer(&mut self, file: OwnedFd, flags: OFlags) -> Result<OwnedFd> {
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            self.recorder
                .opened(file.as_fd())
                .map_err(|error| errno(&error))?;
        }
        Ok(file)
    }

    /// `O_TMPFILE`. The file is judged if it gets a name.
    fn open_unnamed(
        &mut self,
        caller: Caller,
        folder: &Place,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Reply> {
        self.identity.use_umask(caller)?;
        let file = self
            .identity
            .act(|| fs::openat(&folder.folder, folder.name(), flags | SAFELY, mode))?;
        Ok(hand_over(
            self.follow_writer(file, flags)?,
            flags,
            mode.bits() & 0o111 != 0,
        ))
    }

    fn open_pipe(&mut self, place: Place, flags: OFlags) -> Result<Reply> {
        // Behind a pipe that the agent did not make is a process of the host's.
        if !self.recorder.is_agents(&place.path) {
            return Err(Errno::ACCESS);
        }
        let flags = flags - OFlags::CREATE - OFlags::TRUNC;
        match self
            .identity
            .act(|| open_at_once(&place.folder, place.name().as_ref(), flags, Mode::empty()))
        {
            Err(Errno::NXIO) if self.parked.len() >= PARKED_LIMIT => Err(Errno::NFILE),
            Err(Errno::NXIO) if !flags.contains(OFlags::NONBLOCK) => {
                Ok(Reply::Wait(Parked { place, flags }))
            }
            Ok(file) if !FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_fifo() => {
                Err(Errno::STALE)
            }
            file => Ok(hand_over(file?, flags, false)),
        }
    }

    pub(super) fn retry_parked(&mut self) {
        for (call, Parked { place, flags }) in std::mem::take(&mut self.parked) {
            if !call.is_waiting(self.calls.as_fd()) {
                continue;
            }
            // Once the supervisor has taken a call, only a fatal signal ends the wait by itself.
            let reply = match (Caller {
                thread: call.thread,
            })
            .has_signal()
            {
                true => Err(Errno::INTR),
                false => self.open_pipe(place, flags),
            };
            match reply {
                Ok(Reply::Wait(parked)) => self.parked.push((call, parked)),
                reply => send(call, &self.calls, reply),
            }
        }
    }

    /// The kernel would answer that the mount is read-only.
    pub(super) fn access(&mut self, caller: Caller, subject: Subject, mode: u32) -> Result<Reply> {
        let Found::Inside(place) = self.locate_subject(caller, subject)?.0 else {
            return Ok(Reply::Proceed);
        };
        let (kind, wanted) = (
            place.kind().ok_or(Errno::NOENT)?,
            Access::from_bits(mode as _).ok_or(Errno::INVAL)?,
        );
        self.care_of(&place, kind)?;
        let flags = AtFlags::EACCESS | AtFlags::SYMLINK_NOFOLLOW;
        let (folder, name) = self
            .drafts
            .entry(&place.path)
            .unwrap_or((place.folder.as_fd(), place.name().into()));
        self.identity
            .act(|| fs::accessat(folder, &name, wanted, flags))?;
        Ok(Reply::Done)
    }

    /// Whether a file of this kind at this place needs a draft. It is an error if it may not be changed.
    pub(super) fn care_of(&self, place: &Place, kind: FileType) -> Result<Care> {
        if self.drafts.has(&place.path) {
            return Ok(Care::Guarded);
        }
        match self.names.care(&place.path, kind) {
            Care::Ordinary if self.is_foreign_temporary(place) => Err(Errno::PERM),
            Care::Guarded if self.names.scrubbed(&place.path).is_some() => Ok(Care::Guarded),
            care if care == Care::Refused || place.covered => Err(Errno::ROFS),
            care => Ok(care),
        }
    }

    /// The names that a change in place would reach. None of them may be a guarded one.
    pub(super) fn all_names(&mut self, place: &Place) -> Result<Vec<PathBuf>> {
        if place.is_folder() || place.seen.is_none_or(|seen| seen.links < 2) {
            return Ok(vec![place.path.clone()]);
        }
        let names = self.recorder.names_of(&place.path);
        match names
            .iter()
            .find(|name| self.names.care(name, FileType::RegularFile) != Care::Ordinary)
        {
            Some(name) => {
                self.refuse(name, "it would be changed through a hard link");
                Err(Errno::PERM)
            }
            None => Ok(names),
        }
    }
}

/// Never waits, neither for a pipe's reader nor for a lease.
pub fn open_at_once(folder: &impl AsFd, name: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    if flags.contains(OFlags::CREATE | OFlags::EXCL) {
        return fs::openat(folder, name, flags | SAFELY, mode);
    }
    let file = fs::openat(folder, name, flags | SAFELY | OFlags::NONBLOCK, mode)?;
    fs::fcntl_setfl(&file, flags)?;
    Ok(file)
}

fn hand_over(file: OwnedFd, flags: OFlags, may_be_run: bool) -> Reply {
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    Reply::File {
        file,
        close_on_exec,
        may_be_run,
    }
}
