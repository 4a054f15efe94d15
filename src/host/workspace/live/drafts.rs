//! The private copies of protected files. Each is mounted over its path, in the cage alone, so the
//! agent reads its own writes while the host keeps what it had.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};

use super::landing::Version;
use super::locate::Place;
use super::opens::open_at_once;
use super::question::Asked;
use super::{Broker, errno};
use crate::base::dirs;
use crate::host::git::roles::Role;
use crate::host::runs::Run;
use crate::host::workspace::calls::Caller;
use crate::host::workspace::settle::{self, Node, Step};
use crate::host::workspace::view::open_plain;
use crate::sys::remount;

const COUNT_LIMIT: usize = 10_000;
/// For a file that is copied to or from a guarded name.
const COPY_LIMIT: u64 = 256 << 20;

pub enum Content {
    Empty(Mode),
    File(File),
    Link(OsString),
}

impl Content {
    pub fn create(&self, folder: &impl AsFd, name: &Path) -> Result<()> {
        let create = || {
            open_at_once(
                folder,
                name,
                OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY,
                Mode::RUSR,
            )
        };
        match self {
            Self::Link(to) => fs::symlinkat(to, folder, name),
            Self::Empty(mode) => fs::fchmod(create()?, *mode),
            Self::File(source) => {
                let status = fs::fstat(source)?;
                if status.st_size as u64 > COPY_LIMIT {
                    return Err(Errno::FBIG);
                }
                let mut copy = File::from(create()?);
                std::io::copy(&mut source.take(COPY_LIMIT), &mut copy)
                    .map_err(|error| errno(&error))?;
                fs::fchmod(copy, Mode::from(status.st_mode & 0o777))
            }
        }
    }
}

pub enum Stage {
    /// It was written at this moment, and has not been judged since.
    Fresh(Instant),
    /// This version needs a yes. Without one, the draft deletes the file.
    Unasked(Option<Node>),
    Asked,
    /// It waits for the end of the run.
    Later,
}

pub struct Draft {
    pub number: u32,
    /// What the journal has of it.
    pub record: settle::Draft,
    pub stage: Stage,
    /// It is a file of git's that goes to the judge.
    pub is_judged: bool,
}

pub struct Drafts {
    dir: PathBuf,
    folder: Option<OwnedFd>,
    made: u32,
    pub all: BTreeMap<PathBuf, Draft>,
    /// The folders that the agent removed, but that still hold a file whose deletion waits.
    pub doomed: BTreeSet<PathBuf>,
    /// The git commands that may still be running. A draft that landed under one would look to it
    /// like a file that someone else has changed.
    gits: Vec<Caller>,
    /// The versions that may land without a question.
    pub owners: HashSet<(PathBuf, Version)>,
    /// The versions that git is known to have.
    pub committed: HashSet<(PathBuf, Version)>,
    /// The paths whose drafts the owner has refused or put off. No commit asks about them again.
    pub answered: HashSet<PathBuf>,
    pub asked: Option<Asked>,
    pub written: Instant,
}

impl Drafts {
    pub fn new(run: &Run) -> Self {
        Self {
            dir: settle::drafts_folder(run),
            folder: None,
            made: 0,
            all: BTreeMap::new(),
            doomed: BTreeSet::new(),
            gits: Vec::new(),
            owners: HashSet::new(),
            committed: HashSet::new(),
            answered: HashSet::new(),
            asked: None,
            written: Instant::now(),
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.all.contains_key(path)
    }

    /// Whether the agent has deleted this file. Until that is agreed to, it sees an empty one.
    pub fn is_deleted(&self, path: &Path) -> bool {
        self.all
            .get(path)
            .is_some_and(|draft| draft.record.file.is_none())
    }

    pub fn is_gone(&self, path: &Path) -> bool {
        self.is_deleted(path) || self.doomed.contains(path)
    }

    pub fn doom_folder(&mut self, path: &Path) {
        self.doomed.insert(path.to_owned());
    }

    /// Whether the agent had removed this folder.
    pub fn revive_folder(&mut self, path: &Path) -> bool {
        self.doomed.remove(path)
    }

    pub fn is_busy(&self) -> bool {
        self.all
            .values()
            .any(|draft| !matches!(draft.stage, Stage::Later))
    }

    /// The folder and the name of the draft of `path`.
    pub fn entry(&self, path: &Path) -> Option<(BorrowedFd<'_>, PathBuf)> {
        self.numbered(self.all.get(path)?.number)
    }

    pub fn numbered(&self, number: u32) -> Option<(BorrowedFd<'_>, PathBuf)> {
        Some((self.folder.as_ref()?.as_fd(), number.to_string().into()))
    }

    /// git reads these again at once, and so may the owner's.
    pub fn has_fresh_in_git(&self) -> bool {
        let is_fresh = |draft: &Draft| matches!(draft.stage, Stage::Fresh(_)) && draft.is_judged;
        self.all.values().any(is_fresh)
    }

    pub fn file(&self, number: u32) -> PathBuf {
        self.dir.join(number.to_string())
    }

    /// The path that a draft's own file stands for. Any other path stands for itself.
    pub fn path_of(&self, file: PathBuf) -> PathBuf {
        let number = file
            .strip_prefix(&self.dir)
            .ok()
            .and_then(|name| name.to_str()?.parse::<u32>().ok());
        let found =
            number.and_then(|number| self.all.iter().find(|(_, draft)| draft.number == number));
        found.map_or(file, |(path, _)| path.clone())
    }

    pub fn note_git(&mut self, caller: Caller) {
        self.is_git_running();
        self.gits.push(caller);
    }

    pub fn is_git(&self, caller: Caller) -> bool {
        self.gits.iter().any(|git| git.thread == caller.thread)
    }

    pub fn is_git_running(&mut self) -> bool {
        self.gits.dedup_by_key(|git| git.thread);
        self.gits.retain(|git| git.is_alive());
        !self.gits.is_empty()
    }

    pub fn forget_git(&mut self) {
        self.gits.clear();
    }

    /// Notes a write. A question that shows the older content is withdrawn.
    fn touch(&mut self, path: &Path) {
        self.written = Instant::now();
        if let Some(draft) = self.all.get_mut(path) {
            draft.stage = Stage::Fresh(Instant::now());
        }
        if self
            .asked
            .as_ref()
            .is_some_and(|asked| asked.is_about(path))
        {
            self.withdraw_question();
        }
    }
}

impl Broker {
    pub(super) fn open_draft(
        &mut self,
        place: &Place,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        let is_new = place.seen.is_none() || self.drafts.is_deleted(&place.path);
        if is_new {
            self.replace_with_draft(place, Content::Empty(Mode::RUSR | Mode::WUSR))?;
        } else {
            self.draft_as_it_is(place)?;
        }
        let (folder, name) = self.drafts.entry(&place.path).ok_or(Errno::NOENT)?;
        let file = self
            .identity
            .act(|| open_at_once(&folder, &name, flags - OFlags::EXCL - OFlags::CREATE, mode))?;
        if is_new {
            fs::fchmod(&file, mode - self.identity.umask())?;
        }
        Ok(file)
    }

    /// Makes sure that the file has a draft, which is about to be changed.
    pub(super) fn draft_as_it_is(&mut self, place: &Place) -> Result<()> {
        // A save by the owner drops the mount, and the agent then works on from their version.
        if !self.drafts.has(&place.path) || !place.covered {
            self.begin_draft(place, Some(self.content_at(place)?))?;
        }
        self.drafts.touch(&place.path);
        Ok(())
    }

    pub(super) fn replace_with_draft(&mut self, place: &Place, content: Content) -> Result<()> {
        self.check_may_write_folder(place)?;
        let is_whole = !matches!(content, Content::Empty(_));
        self.begin_draft(place, Some(content))?;
        if is_whole {
            self.ripen_gits_own(&place.path);
        }
        Ok(())
    }

    pub(super) fn remove_guarded(&mut self, caller: Caller, place: &Place) -> Result<()> {
        self.check_may_write_folder(place)?;
        let path = &place.path;
        if self
            .drafts
            .all
            .get(path)
            .is_some_and(|draft| draft.record.placeholder.is_some())
        {
            return self.drop_draft(path).map_err(|error| errno(&error));
        }
        // git has to find the file gone, and can bring back what it takes away.
        let is_free = self.recorder.is_agents(path)
            || self.names.is_build_output(path)
            || self.drafts.is_git(caller) && self.is_committed(path);
        if !is_free || self.names.scrubbed(path).is_some() {
            return self.begin_draft(place, None);
        }
        self.drop_draft(path).map_err(|error| errno(&error))?;
        self.change(place.paths(), false, || {
            fs::unlinkat(&place.folder, place.name(), AtFlags::empty())
        })
    }

    pub(super) fn check_may_write_folder(&self, place: &Place) -> Result<()> {
        let wanted = fs::Access::WRITE_OK | fs::Access::EXEC_OK;
        self.identity
            .act(|| fs::accessat(&place.folder, ".", wanted, AtFlags::EACCESS))
    }

    /// Mounts a new draft at the place, instead of any earlier one. Without content it is a deletion.
    pub(super) fn begin_draft(&mut self, place: &Place, content: Option<Content>) -> Result<()> {
        let path = &place.path;
        if self.drafts.all.len() >= COUNT_LIMIT && !self.drafts.has(path) {
            self.refuse(path, "the limit of 10,000 protected files already wait");
            return Err(Errno::DQUOT);
        }
        if !place.covered {
            self.drop_draft(path).map_err(|error| errno(&error))?;
        }
        let number = self.write_draft(
            content
                .as_ref()
                .unwrap_or(&Content::Empty(Mode::from(0o644))),
        )?;
        let mut mount = || -> std::io::Result<()> {
            let mut record = match self.drafts.all.get(path) {
                Some(earlier) => earlier.record.clone(),
                None => self.make_room(path)?,
            };
            record.file = content.as_ref().map(|_| number);
            self.recorder.note(path, Step::Draft(record.clone()))?;
            let stage = Stage::Fresh(Instant::now());
            if let Some(earlier) = self.drafts.all.insert(
                path.clone(),
                Draft {
                    number,
                    record,
                    stage,
                    is_judged: self
                        .names
                        .git_file(path)
                        .is_some_and(|file| super::git::is_judged(file.role)),
                },
            ) {
                self.uncover(path, earlier.number)?;
            }
            remount::cover(&self.cage.namespaces, Some(&self.drafts.file(number)), path)
        };
        let mounted = mount();
        self.drafts.touch(path);
        mounted.map_err(|error| {
            let _ = self.drop_draft(path);
            errno(&error)
        })
    }

    pub(super) fn write_draft(&mut self, content: &Content) -> Result<u32> {
        let (user, group) = self.identity.ids();
        if self.drafts.folder.is_none() {
            dirs::create_private(&self.drafts.dir).map_err(|_| Errno::IO)?;
            self.drafts.dir = self
                .drafts
                .dir
                .canonicalize()
                .map_err(|error| errno(&error))?;
            let folder = open_plain(CWD, &self.drafts.dir, OFlags::DIRECTORY)?;
            // A dedicated user has to pass through it. The folder above is the owner's alone.
            fs::fchmod(&folder, Mode::from(0o711))?;
            self.drafts.folder = Some(folder);
        }
        self.drafts.made += 1;
        let (folder, name) = (
            self.drafts.folder.as_ref().ok_or(Errno::IO)?,
            self.drafts.made.to_string(),
        );
        content.create(folder, name.as_ref())?;
        let (user, group) = (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)));
        fs::chownat(folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(self.drafts.made)
    }

    /// Gives the draft something to be mounted on, and notes what the host has.
    fn make_room(&mut self, path: &Path) -> std::io::Result<settle::Draft> {
        let mut base = self.recorder.look_and_save(path)?;
        // git removes a file before it writes the new version. The host gets the old one back.
        if let (None, Some(Some(old))) =
            (&base, self.recorder.found(path).map(|found| found.cloned()))
            && !old.is_folder()
            && !old.is_unsaved()
            && self.recorder.is_as_left(path)
            && !self
                .names
                .git_file(path)
                .is_some_and(|file| file.role.is_working_file())
        {
            self.recorder.land(path, Some(&old), None)?;
            base = self.recorder.look_and_save(path)?;
        }
        let mut record = settle::Draft {
            file: None,
            base,
            placeholder: None,
            is_scrubbed: self.names.scrubbed(path).is_some(),
            is_pointer: self
                .names
                .git_file(path)
                .is_some_and(|file| file.role.holds_refs() || file.role == Role::Index),
        };
        match &record.base {
            Some(base) => drop(
                self.drafts
                    .owners
                    .insert((path.to_owned(), Version::of(base))),
            ),
            None => {
                let content = self
                    .placeholder_in_git(path)
                    .unwrap_or_else(|| self.names.placeholder(path).to_vec());
                record.placeholder = Some(self.recorder.make_placeholder(path, &content)?);
            }
        }
        Ok(record)
    }

    /// Takes the draft of `path` away, if there is one, so that the agent sees the host's file again.
    pub(super) fn drop_draft(&mut self, path: &Path) -> std::io::Result<()> {
        if !self.drafts.has(path) {
            return Ok(());
        }
        self.drafts.touch(path);
        let Some(draft) = self.drafts.all.remove(path) else {
            return Ok(());
        };
        self.uncover(path, draft.number)?;
        if let Some(placeholder) = &draft.record.placeholder {
            self.recorder.remove_placeholder(path, placeholder)?;
        }
        self.recorder.note(path, Step::Settled)
    }

    /// The host may have dropped the mount already, by replacing the file beneath it.
    fn uncover(&self, path: &Path, number: u32) -> std::io::Result<()> {
        if self.is_mounted(path, number) {
            remount::uncover(&self.cage.namespaces, path)?;
        }
        std::fs::remove_file(self.drafts.file(number))
    }

    pub(super) fn is_mounted(&self, path: &Path, number: u32) -> bool {
        let id = |file: fs::Stat| (file.st_dev, file.st_ino);
        let seen = self
            .cage
            .open(path, OFlags::PATH | OFlags::NOFOLLOW)
            .and_then(fs::fstat);
        seen.is_ok_and(|seen| {
            fs::lstat(self.drafts.file(number)).is_ok_and(|draft| id(draft) == id(seen))
        })
    }
}
