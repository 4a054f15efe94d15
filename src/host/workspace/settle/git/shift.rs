//! Moving the host's refs. git does it, one at a time, by compare-and-swap under its own locks.
//!
//! A ref that the owner has moved stays where it is. So does a work tree's `HEAD`, once they have
//! committed or switched there. Before a tip leaves a ref, it is kept under `refs/blindado/`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result};

use super::folder::Folder;
use super::probe::Probe;
use crate::cage::mounts::Access;
use crate::host::git::refs::{KEPT, Kind, Move, Pointer, Refs, STASH, own_name};
use crate::host::runs::Run;
use crate::host::workspace::settle::files::Files;
use crate::host::workspace::settle::store::Store;

/// Runs git in the host's repository. Reads the work tree's own folder, and then one argument a line.
const RUN: &str = r#"IFS= read -r place; set --
while IFS= read -r word; do set -- "$@" "$word"; done
on --git-dir="/repo/$place" --work-tree=/tmp "$@""#;

pub struct RefStep {
    /// Its place in the record.
    pub at: usize,
    pub step: Move,
    /// It takes a change of the agent's out of the repository.
    pub leaves: bool,
    /// The move that it reverses met a conflict.
    pub withdraws: bool,
    /// Its commits hold a secret, so only the reflog is to keep them.
    pub is_secret: bool,
}

pub enum Outcome {
    /// The owner's ref stays. The agent's commits may be on this side branch.
    Stays(Option<String>),
    Failed(anyhow::Error),
}

pub struct Shift<'a> {
    pub probe: Probe,
    run: &'a Run,
    pub refs: Refs,
}

impl<'a> Shift<'a> {
    pub fn new(files: &Files, store: &Store, run: &'a Run, folder: &Path) -> Result<Self> {
        let host = Folder::new(files, store, folder);
        let probe = Probe::new(run, Some((folder, Access::ReadWrite)), &host)?;
        let refs = host.refs(&probe)?;
        Ok(Self { probe, run, refs })
    }

    fn git(&self, name: &str, words: &[&str]) -> Result<()> {
        let place = &name[..name.len() - own_name(name).len()];
        self.probe
            .ask(RUN, super::probe::lines([place].iter().chain(words), ""))
            .map(drop)
    }

    /// The `HEAD`s that stay, and the branches that do. `fresh` are the `HEAD`s of new worktrees.
    fn stuck(&self, steps: &[RefStep], fresh: &BTreeSet<String>) -> BTreeSet<String> {
        let value =
            |pointer: &Option<Pointer>| pointer.as_ref().map(|pointer| pointer.value.clone());
        let (mut stuck, mut predicted) = (BTreeSet::new(), self.refs.clone());
        let heads: BTreeSet<_> = steps
            .iter()
            .map(|one| &one.step.name)
            .chain(fresh)
            .collect();
        for RefStep {
            step, withdraws, ..
        } in steps
        {
            let now = self.refs.pointer(&step.name);
            let ends = [&step.from, &step.to];
            let has_commit = |end: &&Option<Pointer>| {
                end.as_ref().map(|end| &end.note) == now.as_ref().map(|now| &now.note)
            };
            if *withdraws
                || !ends.map(value).contains(&value(&now))
                || step.kind() == Kind::Head && !ends.iter().any(has_commit)
            {
                stuck.insert(step.name.clone());
            }
        }
        // A branch that is checked out moves only with its `HEAD`, and a `HEAD` only with its branch.
        loop {
            predicted.clone_from(&self.refs);
            let moving = || {
                steps
                    .iter()
                    .map(|one| &one.step)
                    .filter(|step| !stuck.contains(&step.name))
            };
            moving().for_each(|step| predicted.set(&step.name, step.to.as_ref()));
            let is_stuck = |step: &&Move| match (step.kind(), &step.to) {
                (Kind::Head, to) => {
                    let branch = to
                        .as_ref()
                        .and_then(Pointer::target)
                        .filter(|_| step.changes_value());
                    predicted.pointer(&step.name) != *to
                        || branch.is_some_and(|branch| predicted.heads_on(branch).count() > 1)
                }
                _ if value(&self.refs.pointer(&step.name)) == value(&step.to) => false,
                _ => (self.refs.heads_on(&step.name))
                    .any(|head| stuck.contains(head) || !heads.contains(&head.to_owned())),
            };
            let more: Vec<_> = moving()
                .filter(is_stuck)
                .map(|step| step.name.clone())
                .collect();
            if more.is_empty() {
                return stuck;
            }
            stuck.extend(more);
        }
    }

    /// Makes the steps, and returns those that did not simply happen. `is_complete` is what
    /// [`Self::is_complete`] has said of them all.
    pub fn make(
        &mut self,
        steps: &mut [RefStep],
        fresh: &BTreeSet<String>,
        is_complete: bool,
    ) -> HashMap<usize, Outcome> {
        let mut outcomes = HashMap::new();
        for one in steps.iter().filter(|one| !is_complete && !one.withdraws) {
            if !self.is_complete(std::slice::from_ref(one)) {
                let error = anyhow::anyhow!("git does not have all of its history");
                outcomes.insert(one.at, Outcome::Failed(error));
            }
        }
        // A deletion may make room for a name, and `HEAD` follows its branch.
        steps.sort_by_key(|one| (one.step.kind() == Kind::Head, one.step.to.is_some()));
        let stuck = self.stuck(steps, fresh);
        for one in steps.iter() {
            let has_failed = |at| matches!(outcomes.get(at), Some(Outcome::Failed(_)));
            let made = match one.step.kind() {
                _ if has_failed(&one.at) => continue,
                Kind::Head if outcomes.keys().any(has_failed) => {
                    Err(anyhow::anyhow!("a ref could not be moved"))
                }
                _ if one.withdraws => self.withdraw(one).map(|()| None),
                _ if stuck.contains(&one.step.name) => self.set_aside(one).map(Some),
                _ => self
                    .keep_and_set(&one.step, one.leaves, !(one.leaves && one.is_secret))
                    .map(|()| None),
            };
            outcomes.extend(
                made.unwrap_or_else(|error| Some(Outcome::Failed(error)))
                    .map(|made| (one.at, made)),
            );
        }
        outcomes
    }

    /// Whether git has all that these steps lead to.
    pub fn is_complete(&self, steps: &[RefStep]) -> bool {
        let tips: Vec<_> = steps
            .iter()
            .filter_map(|one| Some(one.step.new_id()?.to_owned()))
            .collect();
        self.probe
            .check_complete(&tips, self.refs.tips().map(|(_, id)| id))
            .is_ok()
    }

    fn keep_and_set(&mut self, step: &Move, leaves: bool, may_keep: bool) -> Result<()> {
        let is_due = self
            .refs
            .pointer(&step.name)
            .is_some_and(|now| now.id() == step.old_id());
        if may_keep && is_due && Self::loses_tip(&self.probe, &self.refs, step) {
            self.keep(step)?;
        }
        self.set(step, leaves)
    }

    fn set(&mut self, step: &Move, leaves: bool) -> Result<()> {
        let (name, own) = (&*step.name, own_name(&step.name));
        let now = self.refs.pointer(name);
        if now.as_ref().map(|now| &now.value) == step.to.as_ref().map(|to| &to.value) {
            return Ok(());
        }
        let none = "0".repeat(self.probe.digits);
        let old = self.refs.resolve(name).unwrap_or(&none);
        let mut why = format!(
            "blindado: {} run {}",
            if leaves { "undo of" } else { "from" },
            self.run.id
        );
        if let (Kind::Head, Some((from, to))) = (step.kind(), now.as_ref().zip(step.to.as_ref())) {
            // `git switch -` reads this.
            let short = |end: &Pointer| end.value.trim_start_matches("ref: refs/heads/").to_owned();
            why = format!("checkout: moving from {} to {}", short(from), short(to));
        }
        match (step.kind(), &step.to) {
            (Kind::Stash, Some(to)) => {
                let message = Some(&to.note)
                    .filter(|note| !note.is_empty())
                    .unwrap_or(&why);
                self.git(
                    name,
                    &[
                        "update-ref",
                        "--create-reflog",
                        "-m",
                        message,
                        STASH,
                        &to.value,
                    ],
                )
            }
            (Kind::Stash, None) => self.drop_stash(name),
            (_, None) if step.old_id().is_none() => self.git(name, &["symbolic-ref", "-d", own]),
            (_, None) => self.git(name, &["update-ref", "--no-deref", "-d", own, old]),
            (_, Some(to)) => match to.target() {
                Some(target) => self.git(name, &["symbolic-ref", "-m", &why, own, target]),
                None => self.git(
                    name,
                    &["update-ref", "--no-deref", "-m", &why, own, &to.value, old],
                ),
            },
        }?;
        self.refs.set(name, step.to.as_ref());
        Ok(())
    }

    fn drop_stash(&self, name: &str) -> Result<()> {
        let mut stashes = self.refs.stashes.iter().rev().enumerate();
        let (number, stash) = stashes
            .find(|(_, stash)| name.ends_with(&stash.value))
            .context("it is gone")?;
        if self.refs.stashes.len() == 1 {
            return self.git(name, &["update-ref", "-d", STASH, &stash.value]);
        }
        // The owner may have made another stash since the list was read.
        let script = r#"read -r entry id; export GIT_DIR=/repo GIT_WORK_TREE=/tmp
            [ "$(on rev-parse "$entry")" = "$id" ]; on reflog delete --updateref --rewrite "$entry""#;
        self.probe
            .ask(script, format!("{STASH}@{{{number}}} {}\n", stash.value))
            .map(drop)
    }

    /// Whether a move takes a tip off a ref. `refs` are those before it.
    pub fn loses_tip(probe: &Probe, refs: &Refs, step: &Move) -> bool {
        let Some(old) = step.old_id().filter(|_| step.changes_value()) else {
            return false;
        };
        let branches = refs
            .tips()
            .filter(|(name, _)| matches!(Kind::of(name), Kind::Branch | Kind::Tag));
        match (step.kind(), step.new_id()) {
            (Kind::Passing, _) => false,
            (Kind::Head, new) => !probe.is_reached(old, branches.map(|(_, id)| id).chain(new)),
            (Kind::Branch | Kind::Other, Some(new)) => !probe.is_ancestor(old, new),
            _ => true,
        }
    }

    /// Keeps the tip that a move starts from, as `refs/blindado/RUN/NAME`, or else under `RUN-2` and so on.
    pub fn keep(&mut self, step: &Move) -> Result<()> {
        let (id, top) = (
            step.old_id().context("it names no commit")?,
            format!("{KEPT}/{}", self.run.id),
        );
        let kept: Vec<_> = self
            .refs
            .tips()
            .filter(|(name, _)| name.starts_with(&top))
            .collect();
        if kept.iter().any(|(_, kept)| *kept == id) {
            return Ok(());
        }
        let own = own_name(&step.name);
        let short = own
            .strip_prefix("refs/heads/")
            .or(own.strip_prefix("refs/"))
            .unwrap_or(own);
        let name = |number| match number {
            1 => format!("{top}/{short}"),
            _ => format!("{top}-{number}/{short}"),
        };
        let is_free = |name: &String| {
            let clashes = |taken: &str| {
                Path::new(taken).starts_with(name) || Path::new(name).starts_with(taken)
            };
            !kept.iter().any(|(taken, _)| clashes(taken))
        };
        let name = (1..).map(name).find(is_free).context("no name is free")?;
        self.git(&name, &["update-ref", &name, id, &"0".repeat(id.len())])?;
        self.refs.set(&name, Some(&Pointer::to(id)));
        Ok(())
    }

    fn side_branch(&self, name: &str) -> String {
        let branch = name.strip_prefix("refs/heads/").unwrap_or("detached");
        format!("refs/heads/{branch}.blindado-{}", self.run.id.suffix())
    }

    /// Finds another place for the agent's commits.
    fn set_aside(&mut self, one: &RefStep) -> Result<Outcome> {
        let step = &one.step;
        let Some(id) = step
            .new_id()
            .filter(|_| !one.leaves && step.changes_value())
        else {
            return Ok(Outcome::Stays(None));
        };
        let (name, to) = (self.side_branch(&step.name), Some(Pointer::to(id)));
        let others = self.refs.tips().filter(|(other, _)| match step.kind() {
            Kind::Branch => *other == step.name,
            _ => Kind::of(other) == Kind::Branch && *other != name,
        });
        let is_needless =
            self.probe.is_reached(id, others.map(|(_, id)| id)) || step.kind() == Kind::Passing;
        match step.kind() {
            _ if is_needless => {}
            Kind::Branch | Kind::Head => {
                let from = self.refs.pointer(&name);
                anyhow::ensure!(
                    from.is_none() || from == to,
                    "you moved it, and {name} is taken"
                );
                self.set(
                    &Move {
                        name: name.clone(),
                        from,
                        to,
                    },
                    false,
                )?;
                return Ok(Outcome::Stays(Some(name.replacen("refs/heads/", "", 1))));
            }
            _ => self.keep(&Move {
                name: step.name.clone(),
                from: to,
                to: None,
            })?,
        }
        Ok(Outcome::Stays(None))
    }

    /// All that a move with a conflict did was to leave a side branch.
    fn withdraw(&mut self, one: &RefStep) -> Result<()> {
        let name = self.side_branch(&one.step.name);
        let from = self.refs.pointer(&name);
        let is_ours = from
            .as_ref()
            .is_some_and(|side| side.id() == one.step.old_id());
        match one.leaves && is_ours && self.refs.heads_on(&name).count() == 0 {
            true => self.keep_and_set(
                &Move {
                    name,
                    from,
                    to: None,
                },
                true,
                true,
            ),
            false => Ok(()),
        }
    }
}

/// Lets go of the tips that were kept for a run that is being pruned.
pub fn forget_kept(store: &Store, run: &Run, folder: &Path) -> Result<()> {
    let files = Files::open(&[folder.to_owned()])?;
    let (shift, top) = (
        Shift::new(&files, store, run, folder)?,
        format!("{KEPT}/{}", run.id),
    );
    let mut kept = shift.refs.tips().filter(|(name, _)| name.starts_with(&top));
    kept.try_for_each(|(name, id)| shift.git(name, &["update-ref", "-d", name, id]))
}
