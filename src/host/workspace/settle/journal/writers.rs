//! The files that the agent has open for writing. Its writes pass the supervisor by, so what it left
//! in a file is known only when it closes that file.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Result;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::base::handles::proc_name;
use crate::sys::lease;

/// The kernel tells of a close just before it takes effect, and is given this long for that.
const CLOSING: Duration = Duration::from_millis(200);

pub struct Writer {
    /// Open for reading.
    pub file: File,
    /// The names that the agent has changed it under.
    pub paths: BTreeSet<PathBuf>,
    pub device: u64,
    watch: Option<i32>,
    folder_watch: Option<i32>,
    opens: u32,
    closes: u32,
    /// Since when it has had as many closes as opens, and yet a writer.
    all_closed: Option<Instant>,
    has_stranger: bool,
}

impl Writer {
    /// Whether someone other than the agent has written it meanwhile.
    pub fn was_shared(&self) -> bool {
        self.closes > self.opens || self.has_stranger
    }

    /// Whether the agent is done with it, or its part can no longer be told from someone else's.
    fn is_closed(&mut self) -> bool {
        // A file system without leases leaves only the count.
        let is_open = lease::has_writer(self.file.as_fd()).unwrap_or(self.closes < self.opens);
        if is_open && self.closes >= self.opens {
            self.has_stranger |=
                self.all_closed.get_or_insert_with(Instant::now).elapsed() > CLOSING;
        }
        !is_open || self.has_stranger
    }

    /// Waits until it is known whether a writer that outlasts the agent's opens is someone else.
    pub fn look_for_stranger(&mut self) {
        while self.closes >= self.opens && !self.is_closed() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[derive(Default)]
pub struct Writers {
    /// Made for the first file, since closing it takes the kernel some milliseconds.
    events: Option<OwnedFd>,
    by_inode: HashMap<u64, Writer>,
    by_watch: HashMap<i32, u64>,
    /// How many of the files are in each watched folder.
    folders: HashMap<i32, u32>,
    /// Those that may be closed.
    closing: BTreeSet<u64>,
}

impl Writers {
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(AsFd::as_fd)
    }

    pub fn has_closing(&self) -> bool {
        !self.closing.is_empty()
    }

    pub fn has(&self, inode: u64, path: &std::path::Path) -> bool {
        self.by_inode
            .get(&inode)
            .is_some_and(|writer| writer.paths.contains(path))
    }

    pub fn get(&mut self, inode: u64) -> Option<&mut Writer> {
        self.by_inode.get_mut(&inode)
    }

    /// Counts one more open by the agent. `reader` is called for a file that is not yet known.
    pub fn add(
        &mut self,
        device: u64,
        inode: u64,
        reader: impl FnOnce() -> Result<File>,
    ) -> Result<()> {
        if let Some(writer) = self.get(inode) {
            writer.opens += 1;
            writer.all_closed = None;
            return Ok(());
        }
        let file = reader()?;
        if self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        // Two equal events in a row count as one. The opens are watched to keep the closes apart, and
        // so is the folder, whose own event for a close comes between those of two holders.
        let (name, wanted) = (proc_name(&file), WatchFlags::CLOSE_WRITE | WatchFlags::OPEN);
        let watch = self
            .events()
            .and_then(|events| inotify::add_watch(events, name, wanted).ok());
        match watch {
            Some(watch) => drop(self.by_watch.insert(watch, inode)),
            // The user's watches are used up, so the file is looked at again and again.
            None => drop(self.closing.insert(inode)),
        }
        let folder_watch = watch.and_then(|_| self.watch_folder_of(&file));
        let writer = Writer {
            file,
            paths: BTreeSet::new(),
            device,
            watch,
            folder_watch,
            opens: 1,
            closes: 0,
            all_closed: None,
            has_stranger: false,
        };
        self.by_inode.insert(inode, writer);
        Ok(())
    }

    fn watch_folder_of(&mut self, file: &File) -> Option<i32> {
        let path = std::fs::read_link(proc_name(file)).ok()?;
        let wanted = WatchFlags::CLOSE_WRITE | WatchFlags::ONLYDIR;
        let watch = inotify::add_watch(self.events()?, path.parent()?, wanted).ok()?;
        *self.folders.entry(watch).or_default() += 1;
        Some(watch)
    }

    pub fn read_events(&mut self) {
        let Some(events) = &self.events else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.closing.extend(self.by_inode.keys());
            } else if event.events().contains(ReadFlags::CLOSE_WRITE)
                && let Some(inode) = self.by_watch.get(&event.wd())
                && let Some(writer) = self.by_inode.get_mut(inode)
            {
                writer.closes += 1;
                self.closing.insert(*inode);
            }
        }
    }

    /// Those that no one has open for writing any more.
    pub fn closed(&mut self) -> Vec<u64> {
        let is_closed = |inode: &u64| self.by_inode.get_mut(inode).is_some_and(Writer::is_closed);
        self.closing.iter().copied().filter(is_closed).collect()
    }

    pub fn all(&self) -> Vec<u64> {
        self.by_inode.keys().copied().collect()
    }

    pub fn remove(&mut self, inode: u64) -> Option<Writer> {
        self.closing.remove(&inode);
        let writer = self.by_inode.remove(&inode)?;
        if let Some((events, watch)) = self.events.as_ref().zip(writer.watch) {
            self.by_watch.remove(&watch);
            let _ = inotify::remove_watch(events, watch);
        }
        if let Some((events, watch)) = self.events.as_ref().zip(writer.folder_watch)
            && let Some(files) = self.folders.get_mut(&watch)
        {
            *files -= 1;
            if *files == 0 {
                self.folders.remove(&watch);
                let _ = inotify::remove_watch(events, watch);
            }
        }
        Some(writer)
    }
}
