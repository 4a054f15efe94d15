//! Which masked files the agent has opened, so that a failure can be explained.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{Gate, lock};
use crate::base::text::shell_word;

const WATCH_LIMIT: usize = 64;
const HINT_LIMIT: usize = 3;

#[derive(Default)]
pub(super) struct Masked {
    queue: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    /// Since the model was last told, and in the whole run.
    lately: BTreeSet<PathBuf>,
    ever: BTreeSet<PathBuf>,
}

impl Masked {
    fn catch_up(&mut self) {
        let Some(queue) = &self.queue else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(queue, &mut buffer);
        while let Ok(event) = events.next() {
            let opened = self
                .watched
                .get(&event.wd())
                .filter(|_| event.events().contains(ReadFlags::OPEN));
            self.lately.extend(opened.cloned());
            self.ever.extend(opened.cloned());
        }
    }
}

impl Gate {
    /// `root` leads to the cage's own files. Without a watch there is only no hint.
    pub fn watch_masks(&self, root: &Path, masks: &[PathBuf]) {
        let mut masked = lock(&self.masked);
        let files = masks
            .iter()
            .filter(|path| path.is_file() && !self.policy.is_build_output(path));
        for path in files.take(WATCH_LIMIT) {
            masked.queue = masked
                .queue
                .take()
                .or_else(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok());
            let inside = root.join(path.strip_prefix("/").unwrap_or(path));
            let watch = masked
                .queue
                .as_ref()
                .and_then(|queue| inotify::add_watch(queue, inside, WatchFlags::OPEN).ok());
            masked.watched.extend(watch.map(|id| (id, path.clone())));
        }
    }

    /// About the masked files that were opened since the last call.
    pub fn recent_mask_hints(&self) -> Vec<String> {
        let mut masked = lock(&self.masked);
        masked.catch_up();
        self.mask_hints(std::mem::take(&mut masked.lately))
    }

    /// About all that were opened. Called when the cage has ended.
    pub fn last_mask_hints(&self) -> Vec<String> {
        let mut masked = std::mem::take(&mut *lock(&self.masked));
        masked.catch_up();
        // Closing a queue waits for the kernel, which need not hold up the settling.
        if let Some(queue) = masked.queue.take() {
            let _ = std::thread::Builder::new().spawn(move || drop(queue));
        }
        self.mask_hints(masked.ever)
    }

    fn mask_hints(&self, opened: BTreeSet<PathBuf>) -> Vec<String> {
        let hint = |path: &PathBuf| {
            let word = shell_word(
                &path
                    .strip_prefix(&self.policy.subject.project)
                    .unwrap_or(path)
                    .to_string_lossy(),
            );
            match self.policy.has_stand_in(path) {
                true => format!(
                    "{word} was read, and has placeholders for its secrets; from the next run on, `blindado allow --dev {word}:KEY` \
                     shows a value, and `--bind {word}:KEY=HOST` lends it to its API"
                ),
                false => format!(
                    "{word} was read, and is masked; `blindado allow --dev {word}` shows it from the next run on"
                ),
            }
        };
        opened
            .iter()
            .filter(|path| !self.policy.is_for_development(path, None))
            .take(HINT_LIMIT)
            .map(hint)
            .collect()
    }
}
