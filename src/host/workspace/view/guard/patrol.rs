//! Watching the host folders that the cage shows, for secrets that the owner saves or creates.
//!
//! The kernel queues an event before the call that caused it returns. So whoever has bytes from the
//! cage, and then empties the queue, knows of every secret whose saving had finished by then.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, FileType, OFlags, StatxFlags};
use rustix::io::Errno;

use super::CageTree;
use super::covers::Covers;
use crate::base::handles::proc_name;
use crate::base::text;
use crate::host::gate::Gate;
use crate::host::workspace::view::cache::Stamp;
use crate::host::workspace::view::survey::{self, Cause, Survey};
use crate::host::workspace::view::walk::{self, open_plain};
use crate::host::workspace::view::{Names, View};
use crate::policy::Treatment;

/// Watching every folder takes time, which the command need not wait for. The patrol begins after
/// this long, or before the first byte leaves the cage, and then looks at what changed since the walk.
const HEAD_START: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(250);
const BUFFER: usize = 16 << 10;
const NEW_NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO);

#[derive(PartialEq)]
enum Stage {
    Waiting,
    Begun,
    Finished,
}

pub struct Patrol {
    covers: Covers,
    /// None until the patrol begins.
    queue: Option<Arc<OwnedFd>>,
    watched: HashMap<i32, PathBuf>,
    /// The folders that could not be watched; they are looked at again and again.
    neglected: HashSet<PathBuf>,
    retried: Instant,
    ran_out_of_watches: bool,
    stage: Stage,
    names: Arc<Names>,
    gate: Arc<Gate>,
}

impl Patrol {
    pub fn new(view: &View, cage: Arc<CageTree>, names: Arc<Names>, gate: Arc<Gate>) -> Self {
        Self {
            covers: Covers::new(view, cage, names.clone(), gate.clone()),
            queue: None,
            watched: HashMap::new(),
            neglected: HashSet::new(),
            retried: Instant::now(),
            ran_out_of_watches: false,
            stage: Stage::Waiting,
            names,
            gate,
        }
    }

    fn begin(&mut self) -> Result<()> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        // A mask must be put back at once. For new secrets alone, looking again and again has to do.
        if !self.names.learnt().covers.is_empty() {
            queue.as_ref().map_err(|error| *error).context("cannot watch the masked files; raise fs.inotify.max_user_instances, or use --staged")?;
        }
        self.ran_out_of_watches = queue.is_err();
        (self.queue, self.stage) = (queue.ok().map(Arc::new), Stage::Begun);
        let survey = self.names.survey.clone();
        self.catch_up(&survey)?;
        survey
            .key_like
            .iter()
            .try_for_each(|file| self.examine(file, false).map(drop))
    }

    /// Watches the folders of the walk, and lists again those that have changed since.
    fn catch_up(&mut self, survey: &Survey) -> Result<()> {
        let mut changed = Vec::new();
        for (path, stamp) in &survey.folders {
            if let Some(folder) = self
                .wants(path)
                .then(|| self.open_and_watch(path))
                .flatten()
            {
                let now =
                    rustix::fs::statx(folder.0, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
                changed.extend((*stamp != Some(Stamp::of(&now))).then(|| path.clone()));
            }
        }
        self.search(changed, true)
    }

    pub fn events(&self) -> Option<Arc<OwnedFd>> {
        self.queue.clone()
    }

    /// How long the guard may sleep without an event.
    pub fn patience(&self) -> Option<Duration> {
        match self.stage {
            Stage::Waiting => Some(HEAD_START),
            _ => (!self.neglected.is_empty()).then_some(RETRY),
        }
    }

    /// Deals with all that has happened up to this call.
    pub fn attend(&mut self) -> Result<()> {
        match self.stage {
            Stage::Waiting => return self.begin(),
            Stage::Finished => return Ok(()),
            Stage::Begun => {}
        }
        // What comes later waits, so that a flood of events starves nothing else.
        let mut unread = self
            .queue
            .as_ref()
            .map_or(Ok(0), rustix::io::ioctl_fionread)?;
        while unread > 0 {
            for (path, flags) in self.read_events()? {
                self.take(path, flags)?;
            }
            unread = unread.saturating_sub(BUFFER as u64 / 2);
        }
        if !self.neglected.is_empty() && self.retried.elapsed() >= RETRY {
            let folders = self.neglected.drain().collect();
            self.search(folders, true)?;
            self.retried = Instant::now();
        }
        Ok(())
    }

    fn take(&mut self, path: PathBuf, flags: ReadFlags) -> Result<()> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.search(self.watched.values().cloned().collect(), true)?;
        } else if flags.contains(ReadFlags::MODIFY) && self.covers.has(&path) {
            // The agent may have opened the file before it was masked.
            self.covers.expose(&path, "saved");
        } else if self.examine(&path, flags.contains(ReadFlags::ISDIR))? {
            self.search(vec![path], false)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) {
        self.stage = Stage::Finished;
        // Closing it waits for the kernel for some milliseconds, in which the run can be settled.
        if let Some(queue) = self.queue.take() {
            let _ = std::thread::Builder::new().spawn(move || drop(queue));
        }
        if self.ran_out_of_watches {
            text::say(
                "some folders were checked four times a second, not watched; raise fs.inotify.max_user_watches or max_user_instances",
            );
        }
    }

    /// One buffer's worth.
    fn read_events(&mut self) -> Result<Vec<(PathBuf, ReadFlags)>> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER];
        let mut reader =
            inotify::Reader::new(self.queue.as_ref().context("no watch")?, &mut buffer);
        let mut events = Vec::new();
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(events),
                event => event?,
            };
            let mut path = self.watched.get(&event.wd()).cloned().unwrap_or_default();
            path.extend(
                event
                    .file_name()
                    .map(|name| OsStr::from_bytes(name.to_bytes())),
            );
            if event
                .events()
                .intersects(ReadFlags::IGNORED | ReadFlags::UNMOUNT)
            {
                self.watched.remove(&event.wd());
            } else {
                events.push((path, event.events()));
            }
            if reader.is_buffer_empty() {
                return Ok(events);
            }
        }
    }

    /// Whether a new secret in this folder is looked for. What is in a masked folder is hidden anyway.
    fn patrols(&self, folder: &Path) -> bool {
        !walk::is_object_store(folder)
            && !self.names.survey.is_masked(folder)
            && !self.names.is_build_output(&folder.join("-"))
    }

    fn wants(&self, folder: &Path) -> bool {
        self.covers.any_below(folder) || self.patrols(folder)
    }

    /// Also says whether the folder is new to the watch under this path.
    fn open_and_watch(&mut self, path: &Path) -> Option<(OwnedFd, bool)> {
        let folder = open_plain(CWD, path, OFlags::DIRECTORY);
        if folder.as_ref().is_err_and(|error| *error == Errno::ACCESS) {
            self.neglected.insert(path.to_owned());
        }
        let folder = folder.ok()?;
        let is_new = self
            .watch(&folder, path, NEW_NAMES)
            .unwrap_or_else(|| self.neglected.insert(path.to_owned()));
        Some((folder, is_new))
    }

    fn watch(
        &mut self,
        file: &impl std::os::fd::AsRawFd,
        path: &Path,
        events: WatchFlags,
    ) -> Option<bool> {
        let watch = inotify::add_watch(self.queue.as_ref()?, proc_name(file), events);
        self.ran_out_of_watches |= watch == Err(Errno::NOSPC);
        Some(
            self.watched
                .insert(watch.ok()?, path.to_owned())
                .is_none_or(|known| known != path),
        )
    }

    /// Watches and lists the folders that are new, down from these; with `again`, these in any case.
    fn search(&mut self, folders: Vec<PathBuf>, again: bool) -> Result<()> {
        let mut waiting: Vec<_> = folders.into_iter().map(|folder| (folder, again)).collect();
        while let Some((path, again)) = waiting.pop() {
            let Some((folder, _)) = self
                .open_and_watch(&path)
                .filter(|(_, is_new)| again || *is_new)
            else {
                continue;
            };
            let mut entries = Vec::new();
            // A folder that was removed meanwhile cannot be listed, and need not be.
            let _ = walk::list(&folder, |name, kind, _| {
                entries.push((path.join(name), kind.is_dir()))
            });
            for (entry, is_dir) in entries {
                if self.examine(&entry, is_dir)? {
                    waiting.push((entry, false));
                }
            }
        }
        Ok(())
    }

    /// Deals with an entry that may be new, and says whether it is a folder to search.
    fn examine(&mut self, path: &Path, is_dir: bool) -> Result<bool> {
        if self.covers.has(path) {
            self.covers.repair(path)?;
        } else if self.is_new_secret(path, is_dir) {
            self.covers.expose(path, "created");
            self.covers.add(path)?;
        }
        Ok(is_dir && !self.covers.has(path) && self.wants(path))
    }

    /// A file that could still become a secret is watched, and judged again when it is written.
    fn is_new_secret(&mut self, path: &Path, is_dir: bool) -> bool {
        let (policy, survey) = (self.gate.policy(), &self.names.survey);
        let treatment = policy.treatment(path, is_dir);
        if !matches!(treatment, Treatment::Masked | Treatment::MaskedIfSecret)
            || survey.is_masked(path)
            || survey.fixtures.contains(path)
            || policy.allowed_secrets.iter().any(|secret| secret == path)
            || self.names.is_build_output(path)
        {
            return false;
        }
        let file = match open_plain(CWD, path, OFlags::PATH | OFlags::NOFOLLOW) {
            Ok(file) => file,
            // It has come and gone, as an editor's swap file does, and may have been read meanwhile.
            Err(_) => return treatment == Treatment::Masked && !self.names.was_agents(path),
        };
        if !is_dir {
            self.watch(&file, path, WatchFlags::MODIFY);
        }
        let is_owners = rustix::fs::fstat(&file).is_ok_and(|now| {
            let kind = FileType::from_raw_mode(now.st_mode);
            (kind.is_dir() || kind.is_file() && now.st_size > 0)
                && !self.names.is_agents(path, &now)
        });
        is_owners && survey::cause(path, treatment) == Some(Cause::Secret)
    }
}
