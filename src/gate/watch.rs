//! Notices the opening of a secret file.
//!
//! The kernel queues `IN_OPEN` before `open` returns. So whoever has read bytes from the cage, and
//! then finds the queue empty, knows that those bytes were made before any secret was read.

use std::collections::HashMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

const FILE_LIMIT: usize = 4096;

pub(super) struct Watch {
    pub(super) queue: OwnedFd,
    names: HashMap<i32, String>,
}

impl Watch {
    pub(super) fn new(paths: &[PathBuf]) -> Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch the allowed secrets; raise fs.inotify.max_user_instances")?;
        let mut watch = Self {
            queue,
            names: HashMap::new(),
        };
        for path in paths {
            watch
                .add_secret(path)
                .with_context(|| format!("cannot watch the secret {}", path.display()))?;
        }
        Ok(watch)
    }

    fn add_secret(&mut self, path: &Path) -> Result<()> {
        // A watch follows an inode. Whatever could put another inode under a watched name, or give
        // this one another name, counts as an opening.
        let replaced = WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
        for entry in entries(path)? {
            let events = match entry.is_dir() {
                true => WatchFlags::CREATE | WatchFlags::MOVED_TO,
                false => WatchFlags::OPEN | WatchFlags::ATTRIB,
            };
            self.add(&entry, events | replaced)?;
        }
        let device = |dir: &Path| dir.metadata().map(|meta| meta.dev()).ok();
        let parents = || path.ancestors().skip(1);
        let home = parents().next().and_then(device);
        for parent in parents().take_while(|dir| device(dir) == home) {
            self.add(parent, replaced)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, events: WatchFlags) -> Result<()> {
        let id = inotify::add_watch(&self.queue, path, events | WatchFlags::MASK_ADD)?;
        let name = path.file_name().unwrap_or(path.as_os_str());
        self.names.insert(id, name.to_string_lossy().into_owned());
        Ok(())
    }

    /// Why a secret must be taken as read, if it must.
    pub(super) fn alarm(&mut self) -> Option<String> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return None,
                Err(error) => return Some(format!("the watch on the secrets failed: {error}")),
            };
            let (flags, name) = (event.events(), self.names.get(&event.wd()));
            match name {
                // The cage has ended and its view is gone: nothing can be opened through it.
                Some(_) if flags.contains(ReadFlags::UNMOUNT) => self.names.remove(&event.wd()),
                None if flags.contains(ReadFlags::IGNORED) => continue,
                Some(name) if flags.contains(ReadFlags::OPEN) => {
                    return Some(format!("{name} was opened"));
                }
                Some(name) => {
                    return Some(format!(
                        "{name} was moved, replaced or changed, so reads can no longer be seen"
                    ));
                }
                None => return Some("the watch on the secrets overflowed".to_owned()),
            };
        }
    }
}

/// `path` and, if it is a folder, the files and folders in it. Links are left out.
pub fn entries(path: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![path.to_owned()];
    let mut next = 0;
    while let Some(entry) = found.get(next) {
        if entry.is_dir() {
            for child in fs::read_dir(entry)? {
                let child = child?;
                if !child.file_type()?.is_symlink() {
                    found.push(child.path());
                }
                ensure!(
                    found.len() <= FILE_LIMIT,
                    "it holds more than {FILE_LIMIT} files; name the ones that are needed"
                );
            }
        }
        next += 1;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alarm_after(act: impl Fn(&Path)) -> Option<String> {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("app/keys")).unwrap();
        for name in ["app/.env", "app/keys/id", "app/plain"] {
            fs::write(dir.path().join(name), "x").unwrap();
        }
        let app = dir.path().join("app");
        let mut watch = Watch::new(&[app.join(".env"), app.join("keys")]).unwrap();
        assert_eq!(watch.alarm(), None);
        act(&app);
        watch.alarm()
    }

    #[test]
    fn listing_and_other_files_raise_nothing() {
        let alarm = alarm_after(|app| {
            fs::read(app.join("plain")).unwrap();
            fs::write(app.join("new"), "x").unwrap();
            fs::metadata(app.join(".env")).unwrap();
            assert_eq!(fs::read_dir(app.join("keys")).unwrap().count(), 1);
        });
        assert_eq!(alarm, None);
    }

    #[test]
    fn an_opening_is_seen_also_in_a_folder() {
        let open = |name| alarm_after(|app| drop(fs::File::open(app.join(name)).unwrap()));
        assert_eq!(open(".env").unwrap(), ".env was opened");
        assert_eq!(open("keys/id").unwrap(), "id was opened");
    }

    #[test]
    fn a_lost_watch_counts_as_an_opening() {
        let acts: [fn(&Path) -> std::io::Result<()>; 5] = [
            |app| fs::rename(app.join("plain"), app.join(".env")),
            |app| fs::rename(app.join(".env"), app.join("moved")),
            |app| fs::hard_link(app.join(".env"), app.join("linked")),
            |app| fs::write(app.join("keys/second"), "x"),
            |app| fs::rename(app, app.with_file_name("old")),
        ];
        for act in acts {
            let alarm = alarm_after(|app| act(app).unwrap()).unwrap();
            assert!(alarm.contains("can no longer be seen"), "{alarm}");
        }
    }
}
