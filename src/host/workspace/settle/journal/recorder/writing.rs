//! Following a file that the agent has open for writing, and noting what is in it once it is closed.

use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{Mode, Stat, fstat};

use super::looking::node_of;
use super::{Recorder, unknown};
use crate::base::handles::proc_name;
use crate::host::workspace::settle::journal::writers::Writer;

impl Recorder {
    /// Follows a file that the agent gets for writing, until it is closed.
    pub fn opened(&mut self, file: BorrowedFd) -> Result<()> {
        let status = fstat(file)?;
        self.writers.add(status.st_dev, status.st_ino, || {
            let name = proc_name(&file);
            match File::open(&name) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    rustix::fs::fchmod(file, Mode::from_raw_mode(status.st_mode | 0o400))?;
                    let reader = File::open(&name);
                    rustix::fs::fchmod(file, Mode::from_raw_mode(status.st_mode))?;
                    reader
                }
                reader => reader,
            }
        })
    }

    /// Whether the agent has this file open for writing, and it has no further name.
    pub fn is_only_writer(&mut self, file: &Stat) -> bool {
        let is_same = |writer: &mut Writer| writer.device == file.st_dev && !writer.was_shared();
        file.st_nlink <= 1 && self.writers.get(file.st_ino).is_some_and(is_same)
    }

    pub fn is_being_written(&mut self, inode: u64) -> bool {
        self.writers.get(inode).is_some()
    }

    /// Readable when [`Self::attend`] has work.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.writers.events()
    }

    /// Whether [`Self::attend`] should soon be called again, even without an event.
    pub fn is_busy(&self) -> bool {
        self.writers.has_closing()
    }

    /// Notes what is in the files that have been closed.
    pub fn attend(&mut self, has_events: bool) -> Result<()> {
        if has_events {
            self.writers.read_events();
        }
        let closed = self.writers.closed();
        self.close(closed)
    }

    /// Called when the cage has ended.
    pub fn close_all(&mut self) -> Result<()> {
        self.writers.read_events();
        let all = self.writers.all();
        for inode in &all {
            self.writers
                .get(*inode)
                .into_iter()
                .for_each(Writer::look_for_stranger);
        }
        self.close(all)
    }

    fn close(&mut self, inodes: Vec<u64>) -> Result<()> {
        for inode in inodes {
            let paths = self.writers.get(inode).map(|writer| writer.paths.clone());
            for path in paths.into_iter().flatten() {
                let left = self
                    .known
                    .get(path.as_os_str())
                    .and_then(|known| known.left.as_ref());
                if left.is_some_and(|left| left.inode == inode) {
                    self.leave_writer(inode, &path)?;
                }
            }
            self.writers.remove(inode);
        }
        self.flush()
    }

    /// Notes the content of a file that was open, even if the owner has replaced it at `path`.
    pub(super) fn leave_writer(&mut self, inode: u64, path: &Path) -> Result<()> {
        let Some(writer) = self.writers.get(inode) else {
            return Ok(());
        };
        writer.paths.remove(path);
        let mut node = node_of(&writer.file)?;
        // Through the twin, a file shows the dedicated user as its owner.
        let on_host = self
            .known
            .get(path.as_os_str())
            .and_then(|known| known.left.as_ref());
        node.owner = on_host.map_or(node.owner, |left| left.owner);
        if self.may_save_now(path, &node)
            && let Some(writer) = self.writers.get(inode)
            && let Ok(body) = self.store.keep(&writer.file, node.size())
        {
            node.body = body;
        }
        self.writers.read_events();
        if self
            .writers
            .get(inode)
            .is_some_and(|writer| writer.was_shared())
        {
            node = unknown(node);
        }
        self.left(path, Some(node))
    }
}
