//! Notices the opening of a secret file.
//!
//! The kernel queues `IN_OPEN` before `open` returns. So whoever has read bytes from the cage, and
//! then finds the queue empty, knows that those bytes were made before any secret was read.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

pub(super) struct Watch {
    pub(super) queue: OwnedFd,
    /// The names of the secrets that each watch is there for.
    names: HashMap<i32, Vec<OsString>>,
}

impl Watch {
    pub(super) fn new(files: &[PathBuf]) -> Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch the allowed secrets; raise fs.inotify.max_user_instances")?;
        let mut watch = Self {
            queue,
            names: HashMap::new(),
        };
        for file in files {
            watch
                .add(file)
                .with_context(|| format!("cannot watch the secret {}", file.display()))?;
        }
        Ok(watch)
    }

    /// A watch follows an inode, and the host can put another one under the name, even through a
    /// mount. So a change to the name, or to a folder on the way to it, counts as an opening.
    fn add(&mut self, file: &Path) -> Result<()> {
        let (folder, name) = file.parent().zip(file.file_name()).context("not a file")?;
        let mut add = |path: &Path, events| -> Result<()> {
            let id = inotify::add_watch(&self.queue, path, events | WatchFlags::MASK_ADD)?;
            self.names.entry(id).or_default().push(name.to_owned());
            Ok(())
        };
        add(file, WatchFlags::OPEN)?;
        add(folder, WatchFlags::CREATE | WatchFlags::MOVE)?;
        let device = |dir: &Path| dir.metadata().map(|meta| meta.dev()).ok();
        let mut above = folder
            .ancestors()
            .take_while(|dir| device(dir) == device(folder));
        above.try_for_each(|dir| add(dir, WatchFlags::MOVE_SELF))
    }

    /// Why a secret must be taken as read, if it must.
    pub(super) fn alarm(&mut self) -> Option<String> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return None,
                Err(error) => return Some(format!("the watch on the secrets failed: {error}")),
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                return Some("the watch on the secrets overflowed".to_owned());
            }
            // The cage has ended and its view is gone: nothing can be opened through it.
            if event.events().contains(ReadFlags::UNMOUNT) {
                self.names.remove(&event.wd());
            }
            let entry = event
                .file_name()
                .map(|name| OsStr::from_bytes(name.to_bytes()));
            let mut names = self.names.get(&event.wd()).into_iter().flatten();
            if let Some(name) = names.find(|name| entry.is_none_or(|entry| entry == *name)) {
                let what = match event.events().contains(ReadFlags::OPEN) {
                    true => "opened",
                    false => "moved or replaced, so reads can no longer be seen",
                };
                return Some(format!("{} was {what}", name.display()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    fn alarm_after(act: impl Fn(&Path) -> io::Result<()>) -> Option<String> {
        let dir = tempfile::tempdir().unwrap();
        let app = dir.path().join("app");
        fs::create_dir(&app).unwrap();
        for name in [".env", "plain"] {
            fs::write(app.join(name), "x").unwrap();
        }
        let mut watch = Watch::new(&[app.join(".env")]).unwrap();
        assert_eq!(watch.alarm(), None);
        act(&app).unwrap();
        watch.alarm()
    }

    #[test]
    fn listing_and_other_files_raise_nothing() {
        let alarm = alarm_after(|app| {
            fs::copy(app.join("plain"), app.join("new"))?;
            fs::metadata(app.join(".env"))?;
            fs::read_dir(app).map(drop)
        });
        assert_eq!(alarm, None);
    }

    #[test]
    fn an_opening_is_seen_also_through_a_hard_link() {
        let alarm = alarm_after(|app| {
            fs::hard_link(app.join(".env"), app.join("twin"))?;
            fs::File::open(app.join("twin")).map(drop)
        });
        assert_eq!(alarm.unwrap(), ".env was opened");
    }

    #[test]
    fn a_lost_watch_counts_as_an_opening() {
        let acts: [fn(&Path) -> io::Result<()>; 4] = [
            |app| fs::rename(app.join("plain"), app.join(".env")),
            |app| fs::rename(app.join(".env"), app.join("moved")),
            |app| fs::remove_file(app.join(".env")),
            |app| fs::rename(app, app.with_file_name("old")),
        ];
        for act in acts {
            let alarm = alarm_after(act).unwrap();
            assert!(alarm.contains("can no longer be seen"), "{alarm}");
        }
    }

    #[test]
    fn an_overflow_counts_as_an_opening() {
        let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let alarm = alarm_after(|app| {
            (0..room.trim().parse::<u32>().unwrap() / 4 + 1).try_for_each(|_| {
                fs::rename(app.join("plain"), app.join("other"))?;
                fs::rename(app.join("other"), app.join("plain"))
            })
        });
        assert!(alarm.unwrap().contains("overflowed"));
    }
}
