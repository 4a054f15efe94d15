//! Watching the host folders that the cage shows, for protected names and dropped mounts.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, OFlags, StatxFlags, Timespec};
use rustix::io::Errno;

use super::aside::Shelf;
use super::covers::Covers;
use super::harmless;
use crate::base::git_config as config;
use crate::base::text::{self, printable_path};
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::host::workspace::view::cache::Stamp;
use crate::host::workspace::view::survey::{Survey, in_build};
use crate::host::workspace::view::walk::{self, open_plain};
use crate::host::workspace::view::{Kind, View};
use crate::policy::Treatment;

const RETRY: Duration = Duration::from_millis(250);
const NEW_NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO);

pub struct Patrol {
    pub covers: Covers,
    /// None if there is nothing to watch.
    queue: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    /// The folders that could not be watched or tidied; they are looked at again and again.
    neglected: HashSet<PathBuf>,
    retried: Instant,
    ran_out_of_watches: bool,
    /// The trees in which a new protected name is set aside.
    trees: Vec<PathBuf>,
    /// The protected links that were there at the start; no mount covers a link.
    links: HashMap<PathBuf, PathBuf>,
    shelf: Shelf,
    survey: Arc<Survey>,
    gate: Arc<Gate>,
}

impl Patrol {
    pub fn new(view: &View, covers: Covers, gate: Arc<Gate>) -> Result<Self> {
        let survey = view.survey.clone();
        let live = view.trees.iter().filter(|_| view.kind == Kind::Live);
        let protected = survey
            .protected
            .iter()
            .chain(&survey.implied)
            .chain(&survey.read_only);
        let mut patrol = Self {
            covers,
            queue: None,
            watched: HashMap::new(),
            neglected: HashSet::new(),
            retried: Instant::now(),
            ran_out_of_watches: false,
            trees: live.map(|tree| tree.root.clone()).collect(),
            links: protected
                .filter_map(|link| Some((link.clone(), link.read_link().ok()?)))
                .collect(),
            shelf: Shelf::new(&view.dir),
            survey,
            gate,
        };
        if !patrol.trees.is_empty() || !view.covers.is_empty() {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            patrol.queue = Some(queue.context(
                "cannot watch the project; raise fs.inotify.max_user_instances, or use --staged",
            )?);
            patrol.catch_up(&view.survey)?;
        }
        Ok(patrol)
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

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.queue.as_ref().map(AsFd::as_fd)
    }

    /// How long the guard may sleep without an event.
    pub fn patience(&self) -> Option<Timespec> {
        RETRY.try_into().ok().filter(|_| !self.neglected.is_empty())
    }

    pub fn attend(&mut self, has_events: bool) -> Result<()> {
        let events = if has_events {
            self.read_events()?
        } else {
            Vec::new()
        };
        let _pause = events
            .iter()
            .any(|(path, _)| self.covers.has(path))
            .then(|| self.gate.pause());
        for (path, flags) in events {
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                let _pause = self.gate.pause();
                self.search(self.watched.values().cloned().collect(), true)?;
            } else if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                self.covers.note_removed(path);
            } else if self.examine(&path, flags.contains(ReadFlags::ISDIR))? {
                self.search(vec![path], false)?;
            }
        }
        if !self.neglected.is_empty() && self.retried.elapsed() >= RETRY {
            let folders = self.neglected.drain().collect();
            self.search(folders, true)?;
            self.retried = Instant::now();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if self.ran_out_of_watches {
            text::say(
                "some folders were checked four times a second, not watched; raise fs.inotify.max_user_watches",
            );
        }
        self.shelf.finish()
    }

    /// One buffer's worth, so that a flood of events starves nothing else.
    fn read_events(&mut self) -> Result<Vec<(PathBuf, ReadFlags)>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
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

    /// Whether a new protected name in this folder is set aside.
    fn patrols(&self, folder: &Path) -> bool {
        self.trees.iter().any(|tree| folder.starts_with(tree))
            && !walk::is_object_store(folder)
            && !self.covers.any_above(folder)
            && !in_build(self.gate.policy(), folder)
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
        let mut events = NEW_NAMES;
        events.set(
            WatchFlags::DELETE | WatchFlags::MOVED_FROM,
            self.covers.any_below(path),
        );
        let is_new = self
            .watch(&folder, path, events)
            .unwrap_or_else(|| self.neglected.insert(path.to_owned()));
        Some((folder, is_new))
    }

    fn watch(&mut self, file: &impl AsRawFd, path: &Path, events: WatchFlags) -> Option<bool> {
        let watch = inotify::add_watch(
            self.queue.as_ref()?,
            format!("/proc/self/fd/{}", file.as_raw_fd()),
            events,
        );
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
        let is_known = self.covers.has(path) && self.covers.repair(path)?;
        if !is_known && !is_dir && self.is_planted(path) && !self.is_harmless(path) {
            match self.shelf.take(path)? {
                Ok(()) => self.gate.record(Event::Note {
                    text: format!("{} is protected, and was set aside", printable_path(path)),
                }),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR) => {}
                Err(_) => self.neglected.extend(path.parent().map(Path::to_owned)),
            }
        }
        Ok(is_dir && self.wants(path))
    }

    fn is_planted(&self, path: &Path) -> bool {
        let (policy, implied) = (self.gate.policy(), &self.survey.implied);
        let by_name = match policy.treatment(path, false) {
            Treatment::Protected | Treatment::ReadOnly => true,
            Treatment::MaskedIfSecret => policy.is_protected(path, false),
            Treatment::Ordinary | Treatment::Masked => false,
        };
        let leads_there = || {
            implied
                .range(path.to_owned()..)
                .next()
                .is_some_and(|below| below.starts_with(path))
        };
        (by_name || path.ancestors().any(|above| implied.contains(above)) || leads_there())
            && path.parent().is_some_and(|folder| self.patrols(folder))
            && self
                .links
                .get(path)
                .is_none_or(|known| !path.read_link().is_ok_and(|now| now == *known))
            && !self.is_under_a_mount(path)
    }

    /// The host may have renamed a protected folder, or one above it, and its mount with it.
    fn is_under_a_mount(&self, path: &Path) -> bool {
        let mut inner = path
            .ancestors()
            .take_while(|above| !self.trees.iter().any(|tree| tree == above));
        inner.any(|above| self.covers.is_in_place(above))
    }

    /// What is harmless for its content is watched, and judged again when it is written.
    fn is_harmless(&mut self, path: &Path) -> bool {
        if harmless::by_name(path) {
            return true;
        }
        let Some(file) = harmless::judged_by_content(path)
            .then(|| open_plain(CWD, path, OFlags::NONBLOCK).ok())
            .flatten()
        else {
            return false;
        };
        self.watch(&file, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)
            .is_some()
            && config::read_open(file.into())
                .is_ok_and(|bytes| harmless::by_content(path, &bytes, &self.survey.repos))
    }
}
