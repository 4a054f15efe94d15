//! Telling the owner what landed, what is held, and what was in the way.

use std::collections::HashMap;
use std::path::Path;

use super::files::Skipped;
use super::ledger::Ledger;
use super::mover::Snag;
use super::record::{Area, Change, Hold, Record, Status};
use super::repository::is_litter;
use crate::base::text::{printable, printable_path, say, shell_word};
use crate::host::git::refs::{Kind, in_words};
use crate::host::git::roles::Role;
use crate::host::runs::Run;

/// A list on the terminal stops here; `blindado diff` has the rest.
const MOST_LINES: usize = 12;
/// An [`Outcome`] names no more held changes than this.
const MOST_NAMED: usize = 1000;
const ORDINARY: &str = "waits for review";

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Outcome {
    pub applied: usize,
    pub held: Vec<Held>,
    /// How many more are held than `held` names.
    pub more_held: usize,
    /// Paths that the owner changed meanwhile; both versions were kept.
    pub conflicts: Vec<String>,
    /// The branch of a run with `--branch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(skip)]
    moved: Moved,
    #[serde(skip)]
    landed: String,
    #[serde(skip)]
    automatic: Vec<String>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Held {
    pub path: String,
    pub reason: String,
}

/// What one answer settles.
pub struct Item {
    pub held: Held,
    pub changes: Vec<usize>,
}

/// What came of a move.
#[derive(Clone, Debug, Default)]
pub struct Moved {
    pub done: usize,
    /// A path that the owner changed, and a sentence on what became of the other version.
    pub conflicts: Vec<(String, String)>,
    pub failures: Vec<String>,
    /// The git folder that the last change was in.
    last_repository: Option<std::path::PathBuf>,
}

impl Moved {
    pub fn add(&mut self, record: &Record, at: usize, snag: Option<&Snag>) {
        let change = &record.changes[at];
        let name = || record.name(&change.path);
        match snag {
            // The owner's tools rebuild these at any time.
            Some(Snag::Conflict(_)) if change.area == Area::BuildOutput || change.is_touch() => {}
            // git's logs and notes have simply moved on with the owner's work.
            Some(Snag::Conflict(None))
                if change.role().is_some_and(|role| {
                    role.is_working_file()
                        || matches!(role, Role::Log | Role::Cache | Role::Temporary)
                }) => {}
            Some(Snag::Passed) => {}
            Some(Snag::Conflict(other)) => self
                .conflicts
                .push((name(), conflict(record, change, other.as_deref()))),
            Some(Snag::Failed(_))
                if !super::databases::split(&change.path).1.is_empty()
                    && !self.failures.is_empty() => {}
            Some(Snag::Failed(error)) => {
                self.failures
                    .push(format!("{}: {}", name(), printable(&error.to_string())))
            }
            None if change.area == Area::Earlier && change.status.is_in_project() => {
                let file = record.name(&change.path.with_extension(""));
                self.conflicts
                    .push((file.clone(), kept_both(&file, &name())));
            }
            // All that changed in one git folder counts as one change.
            None if change.in_git().is_some() => {
                let folder = change.in_git().map(|(folder, _)| folder.to_owned());
                self.done += usize::from(self.last_repository != folder);
                self.last_repository = folder;
            }
            None => self.done += usize::from(stands_alone(record, at)),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.conflicts.extend(later.conflicts);
        // The later move tried again whatever had failed.
        self.failures = later.failures;
    }

    pub fn tell_snags(&self) {
        say_some(
            self.conflicts
                .iter()
                .map(|(_, told)| format!("conflict: {told}")),
        );
        say_some(
            self.failures
                .iter()
                .map(|failure| format!("left as it is: {failure}")),
        );
    }
}

/// `other` is where the other version is: a file, or for a ref the name of a branch.
fn conflict(record: &Record, change: &Change, other: Option<&Path>) -> String {
    let name = record.name(&change.path);
    match (change.as_move(), other) {
        (Some(step), Some(side)) => format!(
            "you have worked on {} meanwhile, so it stays; `git merge {}` brings the agent's commits in",
            printable(&in_words(&step.name)),
            shell_word(&printable_path(side))
        ),
        (Some(step), None) if step.kind() == Kind::Head => {
            format!(
                "you have committed or switched meanwhile, so {name} and the index stay as they are"
            )
        }
        (None, Some(beside)) => kept_both(&name, &record.name(beside)),
        (_, None) => format!("you changed {name} meanwhile, so it stays as it is"),
    }
}

fn kept_both(name: &str, beside: &str) -> String {
    format!("you changed {name} meanwhile; yours stays, and the other version is {beside}")
}

/// A folder counts as a change of its own only if nothing in it changed.
pub fn stands_alone(record: &Record, at: usize) -> bool {
    let change = &record.changes[at];
    let holds_changes = || {
        record
            .changes
            .get(at + 1)
            .is_some_and(|next| next.path.starts_with(&change.path))
    };
    change.area != Area::Earlier
        && !change.is_void()
        && (!change.only_folders() || change.keeps_content() || !holds_changes())
}

/// The picked changes, as the owner is asked about them: the reasons that are rarest come first.
pub fn items(record: &Record, picked: &dyn Fn(usize) -> bool) -> Vec<Item> {
    let mut items: Vec<Item> = Vec::new();
    let mut groups = HashMap::new();
    for (at, change) in record
        .changes
        .iter()
        .enumerate()
        .filter(|(at, _)| picked(*at))
    {
        let (path, reason) = match (&change.hold, change.in_git()) {
            (Some(Hold::Itself(reason)), _) => (change.path.as_path(), reason.as_str()),
            (Some(Hold::Together(folder, reason)), _) => (Path::new(folder), reason.as_str()),
            (Some(Hold::Along), _) => continue,
            (None, _) if is_litter(change) => continue,
            (None, Some((folder, _))) => (folder, ORDINARY),
            (None, None) if change.area == Area::BuildOutput => {
                (Path::new("build output"), ORDINARY)
            }
            (None, None) if stands_alone(record, at) => (change.path.as_path(), ORDINARY),
            (None, None) => continue,
        };
        let item = *groups.entry((path, reason)).or_insert_with(|| {
            items.push(Item {
                held: Held {
                    path: record.name(path),
                    reason: reason.to_owned(),
                },
                changes: Vec::new(),
            });
            items.len() - 1
        });
        items[item].changes.push(at);
    }
    let mut frequency = HashMap::new();
    for (_, reason) in groups.into_keys() {
        *frequency.entry(reason).or_insert(0) += 1;
    }
    items.sort_by_key(|item| {
        (
            item.held.reason == ORDINARY,
            frequency[item.held.reason.as_str()],
        )
    });
    items
}

fn open_items(record: &Record) -> Vec<Held> {
    let items = items(record, &|at| record.changes[at].status.is_open());
    items.into_iter().map(|item| item.held).collect()
}

impl Outcome {
    pub(super) fn of(record: &Record, moved: Moved) -> Self {
        let mut held = open_items(record);
        let more_held = held.len().saturating_sub(MOST_NAMED);
        held.truncate(MOST_NAMED);
        let (applied, landed) = landed(record);
        let conflicts = moved
            .conflicts
            .iter()
            .map(|(path, _)| path.clone())
            .collect();
        Self {
            applied,
            held,
            more_held,
            conflicts,
            branch: None,
            moved,
            landed,
            automatic: super::automatic::lines(record),
        }
    }

    /// Tells the owner on stderr. `quiet` leaves only held changes and conflicts.
    pub fn tell(&self, run: &Run, quiet: bool) {
        let is_idle = self.applied == 0 && self.held.is_empty() && self.conflicts.is_empty();
        match self.branch.as_deref().map(printable) {
            _ if quiet => {}
            Some(branch) if is_idle && self.moved.failures.is_empty() => {
                say(format!("the run has no commit for the branch {branch}"))
            }
            _ if self.applied == 0 => {}
            Some(branch) if self.conflicts.is_empty() => say(format!(
                "the commits are on the branch {branch}; see `blindado diff`, or `git log -p ..{}`",
                shell_word(&branch)
            )),
            _ => say(format!(
                "{}; see `blindado diff`, or `blindado undo`",
                self.landed
            )),
        }
        self.automatic.iter().filter(|_| !quiet).for_each(say);
        self.moved.tell_snags();
        list_held(run, &self.held, self.more_held, "held, and not applied");
    }
}

/// How many changes are in the project, and a sentence about them.
fn landed(record: &Record) -> (usize, String) {
    const KINDS: [&str; 4] = ["changed", "added", "removed", "in build output"];
    let (mut counts, mut git) = ([0; KINDS.len()], false);
    for (at, change) in record.changes.iter().enumerate() {
        match change {
            _ if change.status != Status::Applied || change.beside || !stands_alone(record, at) => {
            }
            Change {
                area: Area::Git(_) | Area::Ref(..),
                ..
            } => {
                git |= !change.path.ends_with("index")
                    && !change.is_touch()
                    && !super::repository::is_history(change)
            }
            Change {
                area: Area::BuildOutput,
                ..
            } => counts[3] += 1,
            Change { after: None, .. } => counts[2] += 1,
            Change { before: None, .. } => counts[1] += 1,
            _ => counts[0] += 1,
        }
    }
    let parts = counts.iter().zip(KINDS).filter(|(count, _)| **count > 0);
    let mut parts: Vec<_> = parts
        .map(|(count, kind)| format!("{count} {kind}"))
        .collect();
    parts.extend(git.then(|| "git updated".to_owned()));
    (
        counts.iter().sum::<usize>() + usize::from(git),
        format!("applied: {}", parts.join(", ")),
    )
}

pub fn tell_held(run: &Run, record: &Record) {
    let in_project = record
        .changes
        .iter()
        .any(|change| change.status == Status::Unconfirmed);
    let state = if in_project {
        "in the project without your yes"
    } else {
        "held, and not applied"
    };
    list_held(run, &open_items(record), 0, state);
}

/// Reminds the owner of the earlier runs whose changes still wait for an answer.
pub fn tell_waiting(ledger: &Ledger, present: &Run) {
    let mut waiting = ledger.waiting();
    waiting.retain(|run| run.id != present.id);
    if let Some(last) = waiting.last() {
        let others = match waiting.len() - 1 {
            0 => String::new(),
            more => format!(" and of {}", count(more, "earlier run")),
        };
        say(format!(
            "changes of run {}{others} wait for your answer: see `blindado pending`",
            last.id
        ));
    }
}

/// What waits in a run that has ended.
pub fn waiting_in(run: &Run) -> anyhow::Result<Vec<Held>> {
    let is_open = Record::summary(run)?.is_some_and(|summary| summary.open);
    let record = if is_open { Record::load(run)? } else { None };
    Ok(record.as_ref().map(open_items).unwrap_or_default())
}

pub fn tell_interrupted(run: &Run, record: &Record) {
    match record
        .changes
        .iter()
        .any(|change| change.status.is_in_project())
    {
        true => say(format!(
            "run {0} was interrupted; `blindado undo {0}` takes its changes back",
            run.id
        )),
        false => say(format!(
            "run {0} was interrupted; its changes are kept for `blindado apply {0}`",
            run.id
        )),
    }
    tell_held(run, record);
}

fn list_held(run: &Run, held: &[Held], unnamed: usize, state: &str) {
    if held.is_empty() {
        return;
    }
    say(format!(
        "{} {state}:",
        count(held.len() + unnamed, "change")
    ));
    lines(held, unnamed).for_each(say);
    let flag = if held.iter().all(|held| held.reason == ORDINARY) {
        ""
    } else {
        " --held"
    };
    say(format!(
        "see `blindado diff --held {0}`, then `blindado apply{flag} {0}` or `blindado discard {0}`",
        run.id
    ));
}

/// A short list of held changes.
pub fn lines(held: &[Held], unnamed: usize) -> impl Iterator<Item = String> {
    let more = held.len().saturating_sub(MOST_LINES) + unnamed;
    let shown = held
        .iter()
        .take(MOST_LINES)
        .map(|held| format!("  {}: {}", shortened(&held.path), held.reason));
    shown.chain((more > 0).then(|| format!("  and {more} more")))
}

/// The agent chooses names, and a long one could push the others off the screen.
pub fn shortened(path: &str) -> String {
    const END: usize = 60;
    let (head, tail) = (
        path.floor_char_boundary(END),
        path.floor_char_boundary(path.len().saturating_sub(END)),
    );
    match head < tail {
        true => format!("{}…{}", &path[..head], &path[tail..]),
        false => path.to_owned(),
    }
}

pub fn tell_skipped(consequence: &str, skipped: &[Skipped]) {
    say_some(skipped.iter().map(|(path, error)| {
        format!(
            "{} {consequence}: {error}",
            shortened(&printable_path(path))
        )
    }));
}

fn say_some(lines: impl ExactSizeIterator<Item = String>) {
    let more = lines.len().saturating_sub(MOST_LINES);
    lines.take(MOST_LINES).for_each(say);
    if more > 0 {
        say(format!("and {more} more like these"));
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
