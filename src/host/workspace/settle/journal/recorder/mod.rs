//! Saves what the agent is about to change, and notes what it left.
//!
//! A path that no longer holds what the agent left there has been changed by someone else. That
//! version is saved in turn, so that `undo` goes back to it and no further.

mod looking;
mod writing;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Result};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::aliases::Aliases;
use super::writers::Writers;
use super::{Journal, Step};
use crate::host::runs::Run;
use crate::host::workspace::settle::git::FILE_LIMIT;
use crate::host::workspace::settle::ledger::Ledger;
use crate::host::workspace::settle::node::{Body, Node, Time};
use crate::host::workspace::settle::output::Output;
use crate::host::workspace::settle::pack;
use crate::host::workspace::settle::store::Store;
use crate::host::workspace::view::{Authorship, Names};
use crate::policy::Policy;

const PATH_LIMIT: usize = 2_000_000;
/// Beyond these, what the agent leaves is saved only when the run ends.
const SAVED_FOR_A_PATH: u64 = 32 << 20;
const SAVED_FOR_A_RUN: u64 = 1 << 30;

struct Known {
    found: Option<Node>,
    left: Option<Node>,
    saved: u64,
    may_be_secret: bool,
}

pub struct Recorder {
    pub store: Store,
    roots: Vec<PathBuf>,
    policy: Arc<Policy>,
    pub(super) names: Arc<Names>,
    journal: Journal,
    /// Sorted by their bytes, which is quicker than by their parts.
    known: BTreeMap<std::ffi::OsString, Known>,
    writers: Writers,
    aliases: Aliases,
    /// The contents of the files that are being moved, by inode.
    moving: HashMap<u64, Node>,
    /// The refs that the agent has moved: whether it made them, and where it left them.
    moved: HashMap<PathBuf, (bool, Option<Node>)>,
    accepted: HashMap<PathBuf, Vec<Option<Node>>>,
    saved: u64,
    /// How much more of the old build output may be saved.
    room_for_output: u64,
}

impl Recorder {
    pub fn new(
        run: &Run,
        roots: Vec<PathBuf>,
        policy: Arc<Policy>,
        names: Arc<Names>,
        room_for_output: u64,
    ) -> Result<Self> {
        Ok(Self {
            store: Ledger::of(run).store,
            roots,
            policy,
            names,
            journal: Journal::create(run)?,
            known: BTreeMap::new(),
            writers: Writers::default(),
            aliases: Aliases::default(),
            moving: HashMap::new(),
            moved: HashMap::new(),
            accepted: HashMap::new(),
            saved: 0,
            room_for_output,
        })
    }

    /// The names under which a change to the file at `path` would show.
    pub fn names_of(&mut self, path: &Path) -> Vec<PathBuf> {
        self.aliases.of(path, &self.roots)
    }

    /// The other names that the agent has changed a file under. `links` is how many it has.
    pub fn known_names(&self, path: &Path, links: u32) -> Vec<PathBuf> {
        let mut names = if links > 1 {
            self.aliases.others(path)
        } else {
            Vec::new()
        };
        names.retain(|name| self.known.contains_key(name.as_os_str()));
        names
    }

    /// Saves what is at `path`, unless the agent left it. The change may follow [`Self::flush`].
    pub fn before(&mut self, path: &Path) -> Result<Option<Node>> {
        let found = self.find(path)?;
        if self
            .known
            .get(path.as_os_str())
            .is_some_and(|known| known.may_be_secret)
        {
            self.names.note_agents(path, Authorship::Changing);
        }
        Ok(found)
    }

    fn find(&mut self, path: &Path) -> Result<Option<Node>> {
        let mut now = self.look(path)?;
        if let Some(known) = self.known.get(path.as_os_str()) {
            let (left, inode) = (
                known.left.clone(),
                known.left.as_ref().map(|node| node.inode),
            );
            if let Some(writer) = inode.and_then(|inode| self.writers.get(inode)) {
                writer.look_for_stranger();
            }
            let writer = inode.and_then(|inode| self.writers.get(inode));
            match writer.filter(|writer| writer.paths.contains(path)) {
                Some(writer)
                    if !writer.was_shared() && now.as_ref().map(|node| node.inode) == inode =>
                {
                    return Ok(now);
                }
                Some(_) => self.leave_writer(inode.unwrap_or_default(), path)?,
                None if is_same(now.as_ref(), left.as_ref()) => return Ok(left),
                None => {}
            }
        } else if self.known.len() >= PATH_LIMIT {
            return Err(io::Error::other("a run may change at most 2,000,000 paths"));
        }
        if let Some(node) = now.as_mut().filter(|node| node.is_file())
            && self.is_worth_saving(path, node.bytes)
        {
            *node = self.save(&self.read(path)?)?;
        }
        self.journal.add(path, Step::Found(now.clone()))?;
        // What was merely touched is still the agent's work.
        let is_same_work = |known: &&Known| {
            let is_same =
                |(left, now): (&Node, &Node)| left.same_content(now) || is_git_object(path);
            known.left.as_ref().zip(now.as_ref()).is_some_and(is_same)
        };
        let earlier = self.known.get(path.as_os_str()).filter(is_same_work);
        let known = Known {
            found: earlier.map_or_else(|| now.clone(), |known| known.found.clone()),
            left: now.clone(),
            saved: 0,
            may_be_secret: self.names.may_be_secret(path),
        };
        self.known.insert(path.into(), known);
        Ok(now)
    }

    /// Lets the next [`Self::after`] of this file, under any name, do without a new copy.
    pub fn will_keep(&mut self, node: Option<Node>) {
        self.moving.extend(
            node.filter(|node| node.digest().is_some())
                .map(|node| (node.inode, node)),
        );
    }

    fn is_worth_saving(&mut self, path: &Path, bytes: u64) -> bool {
        if !self.is_output(path) {
            return true;
        }
        let left = self.room_for_output.checked_sub(bytes);
        self.room_for_output = left.unwrap_or(self.room_for_output);
        left.is_some() || self.policy.is_protected(path, false) || !self.is_untracked(path)
    }

    /// A folder with the name of build output may hold sources that git tracks.
    fn is_untracked(&self, path: &Path) -> bool {
        self.files().is_ok_and(|files| {
            let index = |index: &Path| files.bytes(index, FILE_LIMIT);
            Output::among([path].into_iter(), &self.policy, &files, index).has_file(path)
        })
    }

    fn is_output(&self, path: &Path) -> bool {
        self.policy.is_build_output(path)
    }

    /// Notes what the agent's change has left at `path`.
    pub fn after(&mut self, path: &Path) -> Result<()> {
        let mut now = self.look(path)?;
        if let Some(node) = now.as_mut().filter(|node| node.is_file()) {
            if node.hard_linked {
                self.aliases.note(node.inode, path);
            }
            if let Some(writer) = self.writers.get(node.inode) {
                writer.paths.insert(path.to_owned());
                self.known
                    .entry(path.into())
                    .and_modify(|known| known.left = now);
                return Ok(());
            }
            let moved = self
                .moving
                .get(&node.inode)
                .filter(|old| old.size() == node.size());
            match moved.map(|old| old.body.clone()) {
                Some(body) => node.body = body,
                None if self.may_save_now(path, node) => {
                    // Without a copy it is saved when the run ends.
                    let saved = self.read(path).and_then(|file| self.save(&file));
                    *node = saved.unwrap_or_else(|_| node.clone());
                }
                None => {}
            }
        }
        self.left(path, now)
    }

    fn may_save_now(&mut self, path: &Path, node: &Node) -> bool {
        if node.size() > pack::LARGEST || self.is_output(path) || is_git_object(path) {
            return false;
        }
        let Some(known) = self.known.get_mut(path.as_os_str()) else {
            return false;
        };
        known.saved += node.size();
        self.saved += node.size() * u64::from(known.saved <= SAVED_FOR_A_PATH);
        known.saved <= SAVED_FOR_A_PATH && self.saved <= SAVED_FOR_A_RUN
    }

    fn left(&mut self, path: &Path, node: Option<Node>) -> Result<()> {
        let Some(known) = self.known.get_mut(path.as_os_str()) else {
            return Ok(());
        };
        known.left = node.clone();
        let (inode, ctime) = node
            .as_ref()
            .map(|node| (node.inode, node.ctime.parts()))
            .unwrap_or_default();
        if known.may_be_secret {
            self.names.note_agents(path, Authorship::Left(inode, ctime));
        }
        self.journal.add(path, Step::Left(node))
    }

    /// git renews the time of an object or a pack that it was about to write again. Saving a copy for
    /// that would be wasted.
    pub fn is_owners_object(&self, path: &Path) -> bool {
        is_git_object(path) && self.found(path).is_none()
    }

    /// Counts a placeholder as nothing, so that what lands on it is new.
    pub(super) fn found_nothing(&mut self, path: &Path) -> Result<()> {
        if self
            .known
            .get(path.as_os_str())
            .is_none_or(|known| known.left.is_some())
        {
            self.journal.add(path, Step::Found(None))?;
            self.known.insert(
                path.into(),
                Known {
                    found: None,
                    left: None,
                    saved: 0,
                    may_be_secret: self.names.may_be_secret(path),
                },
            );
        }
        self.names.note_agents(path, Authorship::Changing);
        Ok(())
    }

    pub fn note(&mut self, path: &Path, step: Step) -> Result<()> {
        match &step {
            Step::Accepted(node) => self
                .accepted
                .entry(path.into())
                .or_default()
                .push(node.clone()),
            Step::Moved(_, from, to) => {
                self.moved
                    .entry(path.into())
                    .or_insert((from.is_none(), None))
                    .1 = to.clone();
            }
            _ => {}
        }
        self.journal.add(path, step)?;
        self.journal.flush()
    }

    /// Writes the journal out.
    pub fn flush(&mut self) -> Result<()> {
        self.journal.flush()
    }

    /// Ends one change of the agent's.
    pub fn done(&mut self) -> Result<()> {
        self.moving.clear();
        self.journal.flush()
    }

    /// Whether the agent made what is at `path`, and no one has changed it since.
    pub fn is_agents(&self, path: &Path) -> bool {
        self.found(path) == Some(None) && self.is_as_left(path)
    }

    /// Whether the agent left the file that is at `path`, or is still writing it.
    pub fn is_made_by_agent(&self, path: &Path) -> bool {
        let Some(left) = self
            .known
            .get(path.as_os_str())
            .and_then(|known| known.left.as_ref())
        else {
            return false;
        };
        let is_open = || {
            let is_same = self
                .look(path)
                .is_ok_and(|now| now.is_some_and(|now| now.inode == left.inode));
            is_same && self.writers.has(left.inode, path)
        };
        let is_found = self
            .found(path)
            .flatten()
            .is_some_and(|found| found.inode == left.inode && found.mtime == left.mtime);
        !is_found && (is_open() || self.is_as_left(path))
    }

    pub fn is_as_left(&self, path: &Path) -> bool {
        let Some((known, now)) = self.known.get(path.as_os_str()).zip(self.look(path).ok()) else {
            return false;
        };
        match (&now, &known.left) {
            // Data that passes through a pipe changes its times.
            (Some(now), Some(left)) if matches!(now.body, Body::Special { .. }) => {
                now.inode == left.inode
            }
            (now, left) => is_same(now.as_ref(), left.as_ref()),
        }
    }

    /// What stood at `path` before the agent's latest changes to it, if it made any.
    pub fn found(&self, path: &Path) -> Option<Option<&Node>> {
        Some(self.known.get(path.as_os_str())?.found.as_ref())
    }

    /// Whether the agent made this ref, and where it last left it.
    pub fn moved(&self, path: &Path) -> Option<&(bool, Option<Node>)> {
        self.moved.get(path)
    }

    /// The versions of `path` that are not the agent's unapproved work, with their contents.
    pub fn approved(&self, path: &Path) -> Vec<Option<Node>> {
        let mut versions = self.accepted.get(path).cloned().unwrap_or_default();
        match self.found(path) {
            Some(found) => versions.push(found.cloned()),
            None => versions.extend(self.look_and_save(path)),
        }
        versions
    }
}

/// A version in which the agent's work cannot be told from the owner's. No file is ever taken for it.
pub fn unknown(node: Node) -> Node {
    let body = match node.body {
        Body::File { size, .. } => Body::File { size, digest: None },
        other => other,
    };
    Node {
        body,
        ctime: Time::default(),
        ..node
    }
}

/// A folder's times change with its entries, which have a record of their own.
fn is_same(now: Option<&Node>, left: Option<&Node>) -> bool {
    match (now, left) {
        (Some(now), Some(left)) if now.is_folder() => left.is_folder() && now.mode == left.mode,
        (Some(now), Some(left)) => now.is_untouched(left),
        (now, left) => now.is_none() && left.is_none(),
    }
}

/// git never changes an object's file, so no one's edits can mingle with the agent's in it.
pub fn is_git_object(path: &Path) -> bool {
    let mut above = path.ancestors().skip(2);
    above
        .next()
        .is_some_and(|folder| folder.ends_with(".git/objects"))
}
