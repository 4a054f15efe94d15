//! Judging the drafts that the agent has finished, and putting them on the host.

use std::fs::File;
use std::io::Result;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, OFlags};

use super::Broker;
use super::drafts::Stage;
use crate::base::git_config::SIZE_LIMIT;
use crate::base::text::printable_path;
use crate::host::audit::Event;
use crate::host::workspace::settle::{Body, Node, Step};
use crate::host::workspace::view::open_plain;
use crate::policy::secrets::git_config;
use crate::sys::{lease, remount};

/// A larger draft waits for the end of the run.
const JUDGED_LIMIT: u64 = 16 << 20;

/// What the host would make of a file: its content, and whether it can be run.
#[derive(PartialEq, Eq, Hash)]
pub struct Version(Body, bool);

impl Version {
    pub fn of(node: &Node) -> Self {
        Self(node.body.clone(), node.mode & 0o111 != 0)
    }
}

impl Broker {
    /// Lands the finished drafts that need no yes, and readies the others for a question. Only those
    /// count as finished that have not been written for `rest`.
    pub(super) fn ripen(&mut self, rest: Duration) {
        self.ripen_pointers();
        let is_fresh =
            |stage: &Stage| matches!(stage, Stage::Fresh(written) if written.elapsed() >= rest);
        let fresh = self
            .drafts
            .all
            .iter()
            .filter(|(_, draft)| is_fresh(&draft.stage) && !draft.is_judged);
        let fresh: Vec<_> = fresh.map(|(path, _)| path.clone()).collect();
        if fresh.is_empty() {
            return;
        }
        if self.drafts.is_git_running() {
            return fresh.iter().for_each(|path| self.ripen_gits_own(path));
        }
        let mut unknown = Vec::new();
        for path in fresh {
            match self.judge(&path) {
                Ok(Some(node)) => unknown.push((path, node)),
                Ok(None) => {}
                Err(error) => self.put_off(&path, &error),
            }
        }
        let owners = self.committed(&unknown);
        for ((path, node), is_owners) in unknown.into_iter().zip(owners) {
            match is_owners {
                true => self.land(&path, Some(&node), "its content is your own"),
                false => self.needs_a_yes(&path, Some(node)),
            }
        }
    }

    /// git's own settings are in no index, so they can land while git runs.
    pub(super) fn ripen_gits_own(&mut self, path: &Path) {
        if self.names.is_judged_by_content(path) {
            match self.judge(path) {
                Ok(Some(node)) => self.needs_a_yes(path, Some(node)),
                Ok(None) => {}
                Err(error) => self.put_off(path, &error),
            }
        }
    }

    /// Deals with a draft as far as that takes no look at git's history. Otherwise returns its content.
    fn judge(&mut self, path: &Path) -> Result<Option<Node>> {
        let Some(draft) = self.drafts.all.get(path) else {
            return Ok(None);
        };
        let (file, record) = (self.drafts.file(draft.number), draft.record.clone());
        if record.file.is_none() {
            self.needs_a_yes(path, None);
            return Ok(None);
        }
        let mut node = self
            .recorder
            .look(&file)?
            .ok_or(std::io::ErrorKind::NotFound)?;
        if node.is_file() {
            let file = File::open(&file)?;
            if lease::has_writer(file.as_fd()).unwrap_or(false) {
                return Ok(None);
            } else if node.size() > JUDGED_LIMIT {
                return Err(std::io::Error::other("it is larger than 16 MiB"));
            }
            // What is judged, shown and landed is this copy, whatever the agent does to the draft.
            node = self.recorder.save(&file)?;
        }
        let node = self.recorder.as_owners(path, node, record.base.as_ref());
        let shown = |path: &Path| self.shown_before(path, record.base.as_ref());
        let is_new = |branch: &str| {
            let folder = self
                .names
                .git_file(path)
                .map(|file| file.folder)
                .unwrap_or_default();
            let is_agents = self.recorder.found(&folder.join("objects")) == Some(None);
            let name = folder.join("refs/heads").join(branch);
            is_agents
                || self
                    .recorder
                    .moved(&name)
                    .is_some_and(|(is_new, _)| *is_new)
        };
        let is_harmless = self.names.is_judged_by_content(path)
            && (self.recorder.store.bytes(&node, SIZE_LIMIT)).is_some_and(|new| {
                self.names
                    .is_harmless(path, shown(path).as_deref(), &new, &is_new)
            });
        if record
            .base
            .as_ref()
            .is_some_and(|base| Version::of(base) == Version::of(&node))
        {
            self.drop_draft(path)?;
        } else if is_harmless {
            self.land(path, Some(&node), "it is harmless");
        } else if self
            .drafts
            .owners
            .contains(&(path.to_owned(), Version::of(&node)))
        {
            self.land(path, Some(&node), "its content is your own");
        } else {
            return Ok(Some(node));
        }
        Ok(None)
    }

    /// What the agent saw at `path` before the draft. Of a git config, that may lack the tokens.
    pub(super) fn shown_before(&self, path: &Path, base: Option<&Node>) -> Option<Vec<u8>> {
        match self.names.scrubbed(path) {
            Some(copy) => std::fs::read(copy).ok(),
            None => self.recorder.store.bytes(base?, JUDGED_LIMIT),
        }
    }

    /// Whether git could bring back what the host has at `path`.
    pub(super) fn is_committed(&mut self, path: &Path) -> bool {
        let Ok(Some(node)) = self.recorder.look_and_save(path) else {
            return false;
        };
        let version = (path.to_owned(), Version::of(&node));
        let is_committed = self.drafts.committed.contains(&version)
            || self.committed(&[(path.to_owned(), node)])[0];
        if is_committed {
            self.drafts.committed.insert(version);
        }
        is_committed
    }

    fn needs_a_yes(&mut self, path: &Path, version: Option<Node>) {
        let can_ask = self.gate.asks_owner() && !self.names.is_build_output(path);
        if let Some(draft) = self.drafts.all.get_mut(path) {
            draft.stage = if can_ask {
                Stage::Unasked(version)
            } else {
                Stage::Later
            };
        }
        self.tell_model(
            path,
            "is protected: you see your change, and the owner's copy gets it only after their yes",
        );
    }

    fn put_off(&mut self, path: &Path, error: &std::io::Error) {
        if let Some(draft) = self.drafts.all.get_mut(path) {
            draft.stage = Stage::Later;
        }
        let text = format!(
            "{} waits for the end of the run: {error}",
            printable_path(path)
        );
        self.gate.record(Event::Note { text });
    }

    pub(super) fn tell_model(&self, path: &Path, what: &str) {
        self.gate
            .tell_model(path, format!("{} {what}.", self.names.short(path)));
    }

    pub(super) fn land(&mut self, path: &Path, version: Option<&Node>, why: &str) {
        match self.try_to_land(path, version) {
            Ok(()) => {
                let text = format!(
                    "{} is protected, and was changed: {why}",
                    printable_path(path)
                );
                self.gate.record(Event::Note { text });
                self.gate.withdraw_news(path);
                self.judge_held_again();
            }
            Err(error) => self.put_off(path, &error),
        }
    }

    fn try_to_land(&mut self, path: &Path, version: Option<&Node>) -> Result<()> {
        let Some((number, record)) = self
            .drafts
            .all
            .get(path)
            .map(|draft| (draft.number, draft.record.clone()))
        else {
            return Ok(());
        };
        let (now, expected) = (
            self.recorder.look_and_save(path)?,
            record.placeholder.as_ref().or(record.base.as_ref()),
        );
        if now.as_ref().map(Version::of) != expected.map(Version::of) {
            // The owner's save has dropped the mount, and the agent is to go on seeing its draft.
            if now.is_some() && !self.is_mounted(path, number) {
                remount::cover(&self.cage.namespaces, Some(&self.drafts.file(number)), path)?;
            }
            return Err(std::io::Error::other("you have changed it too"));
        }
        match self.names.scrubbed(path).zip(version) {
            Some((copy, version)) => self.land_scrubbed(path, &copy, version)?,
            None => self
                .recorder
                .land(path, version, record.placeholder.as_ref())?,
        }
        let landed = self.recorder.look_and_save(path)?;
        self.recorder.note(path, Step::Accepted(landed))?;
        self.drafts
            .owners
            .extend(version.map(|node| (path.to_owned(), Version::of(node))));
        self.drop_draft(path)?;
        self.names.learn(path);
        self.remove_doomed(path);
        Ok(())
    }

    /// The real config gets its tokens back. It is written in place, since a new file would drop the
    /// mount that hides them.
    fn land_scrubbed(&mut self, path: &Path, copy: &Path, version: &Node) -> Result<()> {
        let too_large = || std::io::Error::other("it is too large for a git config");
        let edited = self
            .recorder
            .store
            .bytes(version, SIZE_LIMIT)
            .ok_or_else(too_large)?;
        let real = self
            .recorder
            .before(path)?
            .and_then(|real| self.recorder.store.bytes(&real, SIZE_LIMIT));
        let real = real.map_or_else(|| std::fs::read(path), Ok)?;
        let restored = git_config::restore(&real, &edited).map_err(std::io::Error::other)?;
        self.recorder.flush()?;
        let open =
            |path: &Path| open_plain(CWD, path, OFlags::WRONLY | OFlags::NONBLOCK).map(File::from);
        let written = overwrite(&open(path)?, &restored)
            .and_then(|()| overwrite(&open(&copy.canonicalize()?)?, &edited));
        self.recorder.after(path)?;
        written
    }

    fn remove_doomed(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            let is_empty =
                || std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
            if !self.drafts.doomed.contains(folder)
                || !is_empty()
                || self.recorder.land(folder, None, None).is_err()
            {
                return;
            }
            self.drafts.doomed.remove(folder);
        }
    }
}

/// Blank lines cover the old end until it is cut off, so that the file is whole if blindado is killed
/// in between.
fn overwrite(file: &File, contents: &[u8]) -> Result<()> {
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(contents.len() as u64)
}
