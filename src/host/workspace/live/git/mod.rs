//! The agent's changes to git folders. Only what the allow list has reaches the host's.
//!
//! git writes a file under a temporary name and then renames it, so that is where most are judged.
//! `objects` verifies what is stored under its digest, `pointers` puts refs, indexes and working files
//! to the judge, and `logs` does so for the lines of a reflog. What needs a yes is `held` as a draft.

mod held;
mod logs;
mod objects;
mod passing;
mod pointers;
mod repository;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use self::repository::Repository;
use super::drafts::Content;
use super::locate::Place;
use super::opens::open_at_once;
use super::{Broker, errno};
use crate::host::git::objects::Checker;
use crate::host::git::roles::{Role, place_of};
use crate::host::workspace::calls::Caller;
use crate::host::workspace::view::GitFile;
use crate::sys::lease;

const HANDED_LIMIT: usize = 256;

pub struct Gits {
    started: SystemTime,
    repositories: HashMap<PathBuf, Rc<Repository>>,
    checker: Option<Checker>,
    /// The private files that the agent is writing in the place of these paths, by their numbers.
    handed: Vec<(PathBuf, u32)>,
    /// For each draft that the judge has held, what a question about it shows.
    pub held: HashMap<PathBuf, Vec<String>>,
    /// The tips to keep, with their git folders, once the agent's git has given up its lock.
    unkept: Vec<(PathBuf, crate::host::git::refs::Move)>,
}

impl Gits {
    /// No file that changes after `started` has an earlier time.
    pub fn new(started: SystemTime) -> Self {
        Self {
            started,
            repositories: HashMap::new(),
            checker: None,
            handed: Vec::new(),
            held: HashMap::new(),
            unkept: Vec::new(),
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.handed.is_empty() || !self.unkept.is_empty()
    }
}

/// Whether the judge has to pass a file's content.
pub fn is_judged(role: Role) -> bool {
    use Role::*;
    matches!(
        role,
        Head | Ref | PackedRefs | Tables | Stashes | Index | Shallow | Commits | Todo
    )
}

/// Whether the agent never writes the host's file itself.
fn is_installed(role: Role) -> bool {
    use Role::*;
    matches!(role, Loose | Pack | PackIndex | Large | Cache | Table | Log)
}

impl Broker {
    /// The git file at this place, if a link or a rename to or from it has to be a copy.
    pub(super) fn copied_git_file(&self, place: &Place) -> Option<GitFile> {
        let file = self.names.git_file(&place.path);
        file.filter(|file| is_judged(file.role) || is_installed(file.role))
    }

    /// Whether the repository was not made by the agent. Its own are judged whole when the run ends.
    fn is_owners_repository(&self, folder: &Path) -> bool {
        let objects = folder.join("objects");
        self.recorder.found(&objects) != Some(None) && objects.is_dir()
    }

    /// Whether the file is recorded as a file, since it goes with a folder that the agent made.
    fn is_in_new_place(&self, file: &GitFile) -> bool {
        !self.is_owners_repository(&file.folder)
            || self.recorder.found(
                &file
                    .folder
                    .join(place_of(&file.inner))
                    .components()
                    .collect::<PathBuf>(),
            ) == Some(None)
    }

    /// The owner's git is about to rename its temporary files into place, so the agent may not touch them.
    pub(super) fn is_foreign_temporary(&self, place: &Place) -> bool {
        let is_temporary = || {
            self.names
                .git_file(&place.path)
                .is_some_and(|file| file.role == Role::Temporary)
        };
        place.seen.is_some()
            && !place.is_folder()
            && is_temporary()
            && !self.recorder.is_made_by_agent(&place.path)
    }

    /// Gives the agent a private file, which is installed once it is closed.
    pub(super) fn open_in_git(
        &mut self,
        caller: Caller,
        place: &Place,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Option<OwnedFd>> {
        let is_handed = |file: &GitFile| {
            is_installed(file.role) || file.role == Role::Stashes && flags.contains(OFlags::APPEND)
        };
        let is_covered = place.covered && self.names.scrubbed(&place.path).is_none();
        let is_plain = place.kind().is_none_or(|kind| kind.is_file()) && !is_covered;
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let Some(file) = self
            .names
            .git_file(&place.path)
            .filter(|file| is_handed(file) && is_plain && writes)
        else {
            return Ok(None);
        };
        let is_dropped = matches!(file.role, Role::Cache | Role::PackIndex);
        let is_appended = matches!(file.role, Role::Log | Role::Stashes);
        match place.seen {
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
            Some(_) if flags.contains(OFlags::EXCL) && !is_dropped => return Err(Errno::EXIST),
            Some(_) if !(is_dropped || is_appended && flags.contains(OFlags::APPEND)) => {
                return Err(Errno::ACCESS);
            }
            _ if self.gits.handed.len() >= HANDED_LIMIT => return Err(Errno::MFILE),
            _ => {}
        }
        let umask = self.identity.use_umask(caller)?;
        let number = self.write_draft(&Content::Empty(Mode::RUSR | Mode::WUSR))?;
        self.gits.handed.push((place.path.clone(), number));
        let (folder, name) = self.drafts.numbered(number).ok_or(Errno::IO)?;
        let opened = self
            .identity
            .act(|| open_at_once(&folder, &name, flags - OFlags::EXCL - OFlags::CREATE, mode))?;
        fs::fchmod(
            &opened,
            place
                .seen
                .map_or(mode - umask, |seen| Mode::from(seen.mode & 0o777))
                | Mode::RUSR,
        )?;
        Ok(Some(opened))
    }

    /// Deals with what the agent has written directly and closed. This comes before each of its calls,
    /// so that git finds its own work.
    pub(super) fn attend_git(&mut self) {
        for (path, number) in std::mem::take(&mut self.gits.handed) {
            let Ok(content) = File::open(self.drafts.file(number)) else {
                continue;
            };
            if lease::has_writer(content.as_fd()).unwrap_or(false) {
                self.gits.handed.push((path, number));
                continue;
            }
            if let Some((place, file)) = self
                .place_of(path.clone())
                .ok()
                .zip(self.names.git_file(&path))
            {
                // A refusal is in the log, and the agent finds the file missing.
                let _ = match file.role {
                    Role::Log | Role::Stashes => self.append_to_log(&place, &file, content),
                    _ => self.put_in_git(&place, &file, content),
                };
            }
            let _ = std::fs::remove_file(self.drafts.file(number));
        }
        self.keep_unkept();
        self.ripen_pointers();
    }

    /// For a file that the agent links or renames to this place.
    pub(super) fn put_in_git(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: File,
    ) -> Result<()> {
        self.check_may_write_folder(place)?;
        match file.role {
            Role::Cache | Role::PackIndex => Ok(()),
            // Old entries keep the owner's commits from `git gc`, so a log is never rewritten.
            Role::Log if place.seen.is_some() => Ok(()),
            Role::Log => self.append_to_log(place, file, content),
            role if is_judged(role) => self.put_pointer(place, file, Some(content)),
            _ => self.put_object(place, file, &content),
        }
    }

    /// Returns whether the file is dealt with.
    pub(super) fn remove_in_git(&mut self, caller: Caller, place: &Place) -> Result<bool> {
        let Some(file) = self.names.git_file(&place.path) else {
            return Ok(false);
        };
        if self.is_foreign_temporary(place) {
            let changed = place
                .path
                .symlink_metadata()
                .and_then(|lock| lock.modified());
            let is_lock = place.path.extension().is_some_and(|end| end == "lock");
            return match changed.is_ok_and(|changed| changed < self.gits.started) {
                _ if !is_lock && caller.is_called("git") => Ok(true),
                true => self.remove_plainly(place),
                false => Err(Errno::PERM),
            };
        }
        // The name proves nothing. It only picks between two ways that are both safe.
        let is_git = || caller.is_called("git");
        let is_projects = || self.names.is_projects_git_folder(&file.folder);
        let is_linked = !place_of(&file.inner).as_os_str().is_empty();
        match file.role {
            Role::Config | Role::Control | Role::Data | Role::Temporary | Role::Text => Ok(false),
            role if role.is_working_file() || is_linked || self.is_in_new_place(&file) => {
                self.remove_plainly(place)
            }
            // Another repository may be removed whole, and is put back unless the owner agrees.
            _ if !is_projects() && !is_git() => self.remove_plainly(place),
            // `git repack` has given its new pack its final name.
            Role::Pack | Role::PackIndex
                if place.name().as_encoded_bytes().starts_with(b".tmp-")
                    && self.recorder.is_agents(&place.path) =>
            {
                self.remove_plainly(place)
            }
            Role::Head | Role::Tables => Err(Errno::PERM),
            role if is_judged(role) => self.put_pointer(place, &file, None).map(|()| true),
            Role::Log if file.inner.starts_with("logs/refs") => self.remove_plainly(place),
            // To `git gc` it is gone. The owner's own will remove what is needless.
            _ if is_git() => Ok(true),
            _ => Err(Errno::PERM),
        }
    }

    fn remove_plainly(&mut self, place: &Place) -> Result<bool> {
        self.check_may_write_folder(place)?;
        self.gits.held.remove(&place.path);
        self.drop_draft(&place.path)
            .map_err(|error| errno(&error))?;
        let remove = || fs::unlinkat(&place.folder, place.name(), AtFlags::empty());
        match self.change(place.paths(), false, remove) {
            // It was only a draft.
            Ok(()) | Err(Errno::NOENT) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Puts a copy of `content` at the place in one step, with the mode and the time of `like`.
    fn install(
        &mut self,
        place: &Place,
        mut content: impl std::io::Read,
        like: &std::fs::Metadata,
        is_recorded: bool,
    ) -> Result<()> {
        // git skips such names among its objects, and those with a dot among its refs.
        let prefix = if place.path.iter().any(|name| name == "objects") {
            "tmp_obj_"
        } else {
            "."
        };
        let spare = PathBuf::from(format!(
            "{prefix}blindado-{}",
            crate::base::token::random(6)
        ));
        let write = || {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
            let mut copy = File::from(open_at_once(&place.folder, &spare, flags, Mode::RUSR)?);
            let mut fill = || {
                std::io::copy(&mut content, &mut copy)?;
                copy.set_modified(like.modified()?.min(SystemTime::now()))?;
                fs::fchmod(&copy, Mode::from(like.mode() & 0o666 | 0o400))?;
                // As git does.
                place
                    .path
                    .extension()
                    .filter(|end| *end == "pack")
                    .map_or(Ok(()), |_| copy.sync_data())
            };
            let placed = fill()
                .map_err(|error| errno(&error))
                .and_then(|()| fs::renameat(&place.folder, &spare, &place.folder, place.name()));
            placed.inspect_err(|_| _ = fs::unlinkat(&place.folder, &spare, AtFlags::empty()))
        };
        match is_recorded {
            true => self.change(place.paths(), false, write),
            false => self.identity.act(write),
        }
    }
}
