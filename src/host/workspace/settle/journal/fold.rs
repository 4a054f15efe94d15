//! From the journal's steps to one change for each path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::moves::Moves;
use super::recorder::{is_git_object, unknown};
use super::{Draft, Step};
use crate::base::git_config::SIZE_LIMIT;
use crate::host::runs::Run;
use crate::host::workspace::settle::databases;
use crate::host::workspace::settle::files::Files;
use crate::host::workspace::settle::merge;
use crate::host::workspace::settle::node::{Body, Node, Time};
use crate::host::workspace::settle::pack::in_memory;
use crate::host::workspace::settle::place::Placer;
use crate::host::workspace::settle::record::{Area, Change, Status};
use crate::host::workspace::settle::store::Store;
use crate::policy::Policy;
use crate::policy::secrets::git_config;

#[derive(Default)]
pub struct Folded {
    /// Unsorted, and one for each path.
    pub changes: Vec<Change>,
    /// Changes that need no judging: those that landed before a draft of the same path that still
    /// waits, and [`Area::Earlier`] versions.
    pub settled: Vec<Change>,
    /// The refs and indexes that the broker has moved.
    pub moves: Vec<Change>,
    /// The indexes that the agent's git has locked.
    pub indexes: Vec<PathBuf>,
    /// The versions of protected files that the owner agreed to, or that are the owner's own.
    pub accepted: Vec<(PathBuf, Option<Node>)>,
}

/// The agent's work on one path, between two changes by someone else.
struct Stretch {
    found: Option<Node>,
    /// Nothing, if the run was killed in the middle of the change.
    left: Option<Option<Node>>,
}

struct Folder<'a> {
    run: &'a Run,
    files: &'a Files,
    store: &'a Store,
    policy: &'a Policy,
    /// When the journal was last written.
    written: Time,
}

/// Also removes the placeholders of the drafts that still wait.
pub fn fold(run: &Run, files: &Files, store: &Store, policy: &Policy) -> Result<Folded> {
    let journal = super::file(run);
    let bytes = std::fs::read(&journal).context("cannot read its journal")?;
    let folder = Folder {
        run,
        files,
        store,
        policy,
        written: Node::new(&rustix::fs::stat(&journal)?, Body::Folder).mtime,
    };
    let mut folded = Folded::default();
    let mut stretches: HashMap<PathBuf, Vec<Stretch>> = HashMap::new();
    let (mut drafts, mut moves) = (HashMap::new(), Moves::default());
    for super::Entry { path, step } in super::entries(&bytes)? {
        match step {
            Step::Found(found) => {
                folder.restart_database(&mut stretches, &path, &found);
                stretches
                    .entry(path)
                    .or_default()
                    .push(Stretch { found, left: None });
            }
            Step::Left(node) => {
                if let Some(last) = stretches.get_mut(&path).and_then(|all| all.last_mut()) {
                    last.left = Some(node);
                }
            }
            Step::Draft(draft) => drop(drafts.insert(path, draft)),
            Step::Settled => drop(drafts.remove(&path)),
            Step::Accepted(node) => folded.accepted.push((path, node)),
            Step::Moved(folder, from, to) => moves.add(store, path, folder, from, to),
        }
    }
    folded.moves = moves.changes(store);
    let moved = folded
        .moves
        .iter()
        .filter(|change| !change.is_ref() && change.after.is_some());
    folded
        .accepted
        .extend(moved.map(|index| (index.path.clone(), index.after.clone())));
    let locks = stretches.keys().filter(|path| path.ends_with("index.lock"));
    folded.indexes = locks.map(|lock| lock.with_extension("")).collect();
    let mut waiting = HashMap::new();
    for (path, draft) in drafts {
        let change = folder
            .draft(&path, draft)
            .with_context(|| format!("cannot read the draft of {}", path.display()))?;
        waiting.extend(change.map(|change| (path, change)));
    }
    for (path, stretches) in stretches {
        let into_settled = waiting.contains_key(&path);
        match folder.path(path, stretches, &mut folded.settled) {
            Some(change) if into_settled => folded.settled.push(change),
            change => folded.changes.extend(change),
        }
    }
    folded.changes.extend(waiting.into_values());
    Ok(folded)
}

impl Folder<'_> {
    /// Once someone else has written a database, no older version of any of its files fits the others.
    fn restart_database(
        &self,
        all: &mut HashMap<PathBuf, Vec<Stretch>>,
        path: &Path,
        found: &Option<Node>,
    ) {
        let now = |last: &Stretch| last.left.clone().unwrap_or_else(|| last.found.clone());
        let (main, side) = databases::split(path);
        let last = all.get(path).and_then(|stretches| stretches.last());
        let is_foreign = match last {
            Some(last) => !has_same_content(&now(last), found),
            None => {
                found.is_some()
                    && !side.is_empty()
                    && all
                        .get(main)
                        .is_some_and(|main| main.iter().any(|stretch| stretch.left.is_some()))
            }
        };
        let is_database = || {
            self.files
                .read(main)
                .is_ok_and(|file| databases::is_database(&file))
        };
        if !is_foreign || side == databases::SHARED_MEMORY || !is_database() {
            return;
        }
        for member in databases::MEMBERS.map(|side| databases::member(main, side)) {
            if let Some(last) = all
                .remove(&member)
                .and_then(|mut stretches| stretches.pop())
                .filter(|_| member != path)
            {
                all.insert(
                    member,
                    vec![Stretch {
                        found: now(&last),
                        left: last.left,
                    }],
                );
            }
        }
    }

    fn path(
        &self,
        path: PathBuf,
        stretches: Vec<Stretch>,
        earlier: &mut Vec<Change>,
    ) -> Option<Change> {
        let mut stretches = stretches.into_iter();
        let Stretch {
            found: mut before,
            mut left,
        } = stretches.next()?;
        let mut apart = Vec::new();
        for next in stretches {
            let between = left.unwrap_or_else(|| before.clone());
            before = self.carry_over(&path, before, between, next.found, &mut apart);
            left = next.left;
        }
        let mut after = left.unwrap_or_else(|| self.as_it_was_left(&path));
        let is_cheap =
            self.policy.is_build_output(&path) && before.is_none() || is_git_object(&path);
        if let Some(node) = after.as_mut().filter(|node| node.is_unsaved() && !is_cheap)
            && (!self.policy.is_build_output(&path)
                || node.size() == before.as_ref().map_or(0, Node::size))
        {
            // Without a copy, the change is shown by name alone, and `undo` tries again.
            let _ = self.store.keep_if_untouched(self.files, &path, node);
        }
        for (number, version) in apart.into_iter().enumerate() {
            let name = format!("blindado-{}-{}", self.run.id.suffix(), number + 1);
            let mut change = Change::new(
                path.with_added_extension(name),
                Some(version),
                None,
                Status::Applied,
            );
            change.area = Area::Earlier;
            earlier.push(change);
        }
        (!is_same(&before, &after) && !self.is_taken_back(&path, &before, &after))
            .then(|| Change::new(path, before, after, Status::Applied))
    }

    /// Whether the owner has since put the old version back, so that nothing of the change is left.
    fn is_taken_back(&self, path: &Path, before: &Option<Node>, after: &Option<Node>) -> bool {
        if before.is_none() || has_same_content(before, after) {
            return false;
        }
        let placer = Placer::new(self.files, self.store, "");
        placer
            .examine(path, &[before.as_ref()])
            .is_ok_and(|now| has_same_content(&now, before))
    }

    /// The agent turned `before` into `between`, and the owner that into `owners`. Returns what the
    /// path would hold without the agent's part. A version that cannot be merged goes to `apart`.
    fn carry_over(
        &self,
        path: &Path,
        before: Option<Node>,
        between: Option<Node>,
        owners: Option<Node>,
        apart: &mut Vec<Node>,
    ) -> Option<Node> {
        if has_same_content(&between, &owners)
            || is_git_object(path) && between.is_some() && owners.is_some()
        {
            return before;
        }
        let is_source =
            !path.iter().any(|name| name == ".git") && !self.policy.is_build_output(path);
        let is_lost = |old: &&Node| {
            let survives = |version: &Option<Node>| {
                version
                    .as_ref()
                    .is_some_and(|version| version.same_content(old))
            };
            is_source
                && !old.is_folder()
                && !old.is_unsaved()
                && !survives(&between)
                && !survives(&owners)
        };
        if let Some(old) = before.as_ref().filter(is_lost) {
            let merge = |(base, theirs)| {
                merge::rebase(self.store, base, old, theirs, self.store.open(theirs).ok()?)
            };
            if let Some(merged) = between.as_ref().zip(owners.as_ref()).and_then(merge) {
                return Some(merged);
            }
            apart.push(old.clone());
        }
        owners
    }

    /// What a killed run left at a path. A later change may as well be the owner's.
    fn as_it_was_left(&self, path: &Path) -> Option<Node> {
        let node = self.files.look(path).ok()??;
        Some(match node.ctime <= self.written {
            true => node,
            false => unknown(node),
        })
    }

    fn draft(&self, path: &Path, draft: Draft) -> Result<Option<Change>> {
        let mut before = self.files.look(path)?;
        if let Some((now, placeholder)) = before.as_ref().zip(draft.placeholder.as_ref())
            && now.is_untouched(placeholder)
        {
            Placer::new(self.files, self.store, "").remove(path, now)?;
            before = None;
        }
        if let Some(node) = &mut before {
            self.store.save(self.files, path, node)?;
        }
        let mut after = None;
        if let Some(number) = draft.file {
            let drafts = super::drafts(self.run);
            let (name, own) = (drafts.join(number.to_string()), Files::open(&[drafts])?);
            let mut node = own.look(&name)?.context("it is gone")?;
            if node.is_file() {
                let mut file = own.read(&name)?;
                if draft.is_scrubbed {
                    let real = self.files.bytes(path, SIZE_LIMIT).unwrap_or_default();
                    let edited = own.bytes(&name, SIZE_LIMIT).unwrap_or_default();
                    file = in_memory(&git_config::restore(&real, &edited).unwrap_or(edited))?;
                    node.mode = before.as_ref().map_or(node.mode, |real| real.mode);
                }
                node.body = self.store.keep(&file, file.metadata()?.len())?;
            }
            let like = path
                .ancestors()
                .find_map(|above| self.files.look(above).ok()?);
            node.owner = like.map_or(node.owner, |like| like.owner);
            after = Some(node);
        }
        // A ref or an index moves from the version that the agent saw, if the host still has that.
        if draft.is_pointer {
            before.clone_from(&draft.base);
        }
        let contested = !has_same_content(&before, &draft.base);
        Ok((!has_same_content(&before, &after)).then(|| Change {
            contested,
            ..Change::new(path.to_owned(), before, after, Status::Waiting)
        }))
    }
}

fn is_same(one: &Option<Node>, other: &Option<Node>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.same(other),
        _ => one.is_none() && other.is_none(),
    }
}

fn has_same_content(one: &Option<Node>, other: &Option<Node>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.same_content(other) && one.mode == other.mode,
        _ => one.is_none() && other.is_none(),
    }
}
