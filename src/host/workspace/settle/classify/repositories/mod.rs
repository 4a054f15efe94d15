//! From the files that changed in a git folder to what git would make of them: verified objects, moves
//! of refs, and an index. What is on no list is left for the other rules to hold.

mod sifting;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::git_folders::{self, hold_together, is_repository};
use super::{Facts, When};
use crate::base::text::{printable_path, say};
use crate::cage::mounts::Access;
use crate::host::git::objects::Checker;
use crate::host::git::refs::{KEPT, Kind, Move, Pointer, Refs};
use crate::host::git::roles::{Role, place_of};
use crate::host::workspace::settle::git::{Folder, Objection, Probe, Upstream, check_move};
use crate::host::workspace::settle::node::{Node, Time};
use crate::host::workspace::settle::record::{Change, Status, below};
use crate::host::workspace::settle::report::shortened;

const MOST_TOLD: usize = 5;

/// A repository that has been opened for judging.
pub struct Repository {
    pub probe: Probe,
    /// The host's refs now, without the moves that no one has judged yet.
    pub present: Refs,
    /// The refs without any of the run's moves.
    pub found: Refs,
    /// The refs with all of them.
    pub left: Refs,
    pub upstream: Upstream,
    pub passed: RefCell<(HashSet<String>, HashSet<String>)>,
    /// The names of the refs whose moves the broker has not seen.
    pub unjudged: HashSet<String>,
    /// The run has made it, so it lands as files, whole or not at all.
    pub is_new: bool,
}

pub type Repositories = BTreeMap<PathBuf, Repository>;

/// `landed` are the moves that the broker has judged and made.
pub fn translate(changes: &mut Vec<Change>, landed: Vec<Change>, facts: &Facts) -> Repositories {
    let mut folders = git_folders::changed(changes);
    folders.extend(git_folders::changed(&landed));
    let (mut repositories, mut checker) = (Repositories::new(), None);
    for folder in folders {
        let is_own = |change: &Change| change.in_git().is_some_and(|(own, _)| own == folder);
        if !git_folders::survives(changes, facts, &folder) || facts.is_in_build(&folder) {
            continue;
        }
        let is_new = !is_repository(changes, facts, &folder, &[When::Before]);
        let own = changes
            .extract_if(below(changes, &folder), |change| is_own(change))
            .collect();
        let landed: Vec<_> = landed
            .iter()
            .filter(|change| is_own(change))
            .cloned()
            .collect();
        let mut translation = Translation {
            facts,
            folder: &folder,
            is_new,
            own,
            told: 0,
        };
        let opened = translation.run(&landed, &mut checker);
        // The sort is stable: of two changes to one path, the one that has landed comes first.
        changes.splice(..0, landed.into_iter().chain(translation.own));
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        match opened {
            Ok(repository) => drop(repositories.insert(folder, repository)),
            Err(error) => hold_together(changes, &folder, Objection::from(error).reason()),
        }
    }
    repositories
}

/// Works with a repository, which is opened now if the run changed nothing in it.
pub fn with<T>(
    repositories: &Repositories,
    facts: &Facts,
    folder: &Path,
    work: impl FnOnce(&Repository) -> Result<T>,
) -> Result<T> {
    let mut unchanged = Translation {
        facts,
        folder,
        is_new: false,
        own: Vec::new(),
        told: 0,
    };
    match repositories.get(folder) {
        Some(repository) => work(repository),
        None => work(&unchanged.run(&[], &mut None)?),
    }
}

struct Translation<'a> {
    facts: &'a Facts<'a>,
    folder: &'a Path,
    is_new: bool,
    own: Vec<Change>,
    told: usize,
}

impl<'a> Translation<'a> {
    fn run(&mut self, landed: &[Change], checker: &mut Option<Checker>) -> Result<Repository> {
        let facts = self.facts;
        let objects = facts.files.look(&self.folder.join("objects"))?;
        let on_host = objects
            .filter(Node::is_folder)
            .map(|_| (self.folder, Access::ReadOnly));
        let like = self.state(self.host(), |change| match self.is_new {
            true => Some(&change.after),
            false => Some(&change.before),
        });
        let probe = Probe::new(facts.run, on_host, &like)?;
        self.sift();
        self.verify_objects(&probe, checker)?;
        self.clean_indexes(&probe)?;

        let pinned = facts
            .pinned
            .iter()
            .find(|pinned| pinned.folder == self.folder);
        let base = pinned.map_or_else(|| self.host(), |pinned| pinned.as_found(facts.store));
        let is_made = |change: &Change| change.status.is_in_project();
        let before = self
            .state(base.clone(), |change| Some(&change.before))
            .refs(&probe)?;
        let between = match self
            .own
            .iter()
            .any(|change| is_made(change) && is_stored(change))
        {
            true => self
                .state(base.clone(), |change| {
                    Some(if is_made(change) {
                        &change.after
                    } else {
                        &change.before
                    })
                })
                .refs(&probe)?,
            false => before.clone(),
        };
        let after = match self.state(base, |change| Some(&change.after)).refs(&probe) {
            Err(error) if !self.is_new => {
                self.leave_out(&self.folder.join("refs"), Objection::from(error).reason());
                between.clone()
            }
            after => after?,
        };
        let mut present = match pinned {
            Some(_) => self.host().refs(&probe)?,
            None => before.clone(),
        };
        let mut found = before.clone();
        for step in landed.iter().filter_map(Change::as_move) {
            let value = |end: Option<Pointer>| end.map(|end| end.value);
            if value(found.pointer(&step.name)) == value(step.to) {
                found.set(&step.name, step.from.as_ref());
            }
        }
        let mut unjudged = HashSet::new();
        if self.is_new {
            (present, found) = Default::default();
        } else {
            unjudged = self.replace_with_moves([(&before, &between), (&between, &after)])?;
        }
        Ok(Repository {
            upstream: Upstream::of(
                &self
                    .state(self.host(), |change| Some(&change.before))
                    .config(),
                &found,
            ),
            probe,
            present,
            found,
            left: after,
            passed: RefCell::default(),
            unjudged,
            is_new: self.is_new,
        })
    }

    fn host(&self) -> Folder<'a> {
        Folder::new(self.facts.files, self.facts.store, self.folder)
    }

    /// `base` with one side of each change.
    fn state<'b>(
        &self,
        mut base: Folder<'b>,
        side: impl Fn(&Change) -> Option<&Option<Node>>,
    ) -> Folder<'b> {
        for change in self.own.iter().filter(|change| !change.only_folders()) {
            if let Some(((_, inner), version)) = change.in_git().zip(side(change)) {
                base.replace(inner, version.as_ref());
            }
        }
        base
    }

    pub(super) fn leave_out(&mut self, path: &Path, reason: &str) {
        self.told += 1;
        let name = path.strip_prefix(&self.facts.start.project).unwrap_or(path);
        match self.told {
            ..=MOST_TOLD => say(format!(
                "refused: {}: {reason}",
                shortened(&printable_path(name))
            )),
            told if told == MOST_TOLD + 1 => say("refused: more files like these"),
            _ => {}
        }
    }

    /// Takes the moves that have been made, and those that wait. Returns their names.
    fn replace_with_moves(&mut self, spans: [(&Refs, &Refs); 2]) -> Result<HashSet<String>> {
        // The files of a worktree that comes or goes are moved as files.
        let [(first, _), (_, last)] = spans;
        let lasts = |place: &Path| {
            let head = place.join("HEAD").to_string_lossy().into_owned();
            first.values.contains_key(&head) && last.values.contains_key(&head)
        };
        let (mut moves, now) = (Vec::new(), Time::now());
        for ((from, to), status) in spans.into_iter().zip([Status::Applied, Status::Waiting]) {
            let mut steps = from.moves_to(to);
            // An index moves only while the owner is on the commit that it belongs to.
            for change in self.own.iter().filter(|change| change.status == status) {
                let name = place_of_change(change)
                    .join("HEAD")
                    .to_string_lossy()
                    .into_owned();
                let is_placed = change.role().is_some_and(|role| {
                    role == Role::Index || role.is_working_file() && status == Status::Waiting
                });
                if is_placed && steps.iter().all(|step| step.name != name) {
                    steps.push(Move {
                        from: from.pointer(&name),
                        to: to.pointer(&name),
                        name,
                    });
                }
            }
            for (rank, step) in (0..).zip(steps) {
                match check_move(&step) {
                    _ if !lasts(&place_of(step.name.as_ref())) => {}
                    Err(Objection::Broken(reason)) if status == Status::Waiting => {
                        self.leave_out(&self.folder.join(&step.name), &reason);
                    }
                    Err(Objection::Broken(reason)) => anyhow::bail!("{} {reason}", step.name),
                    _ => moves.push(Change::of_move(
                        self.folder,
                        step,
                        now.plus_nanoseconds(rank),
                        status,
                    )),
                }
            }
        }
        if let Some(branch) = self.facts.only_branch.filter(|_| {
            self.facts
                .start
                .roots
                .first()
                .is_some_and(|git| git == self.folder)
        }) {
            self.own.retain(|change| !is_stored(change));
            return Ok(self.keep_to(branch, moves));
        }
        self.own
            .retain(|change| !is_stored(change) || !lasts(&place_of_change(change)));
        let names = moves
            .iter()
            .filter_map(Change::as_move)
            .map(|step| step.name)
            .collect();
        self.own.extend(moves);
        Ok(names)
    }

    /// Of a checkout's refs only its branch moves. The commits of its other branches and its stashes are kept aside.
    fn keep_to(&mut self, branch: &str, moves: Vec<Change>) -> HashSet<String> {
        let name = format!("refs/heads/{branch}");
        let (own, others): (Vec<_>, Vec<_>) = moves
            .into_iter()
            .partition(|change| change.path == self.folder.join(&name));
        let tip = own
            .first()
            .and_then(|change| change.after.as_ref()?.pointer());
        for step in others
            .iter()
            .filter_map(Change::as_move)
            .filter(|step| step.new_id().is_some() && step.to != tip)
        {
            let stash = step
                .name
                .strip_prefix("refs/")
                .filter(|_| step.kind() == Kind::Stash);
            if let Some(other) = step.name.strip_prefix("refs/heads/").or(stash) {
                let name = format!("{KEPT}/{}/{other}", self.facts.run.id);
                say(format!(
                    "the agent also moved {}, which is kept as {}",
                    shortened(other),
                    shortened(&name)
                ));
                self.own.push(Change::of_move(
                    self.folder,
                    Move {
                        name,
                        from: None,
                        ..step
                    },
                    Time::now(),
                    Status::Waiting,
                ));
            }
        }
        self.own.extend(own);
        HashSet::from([name])
    }
}

/// Whether this is a plain file in which refs are stored.
fn is_stored(change: &Change) -> bool {
    let is_plain = change
        .after
        .as_ref()
        .is_none_or(|new| new.is_file() || new.is_folder());
    is_plain && change.role().is_some_and(Role::holds_refs)
}

pub fn place_of_change(change: &Change) -> PathBuf {
    change
        .in_git()
        .map(|(_, inner)| place_of(inner))
        .unwrap_or_default()
}
