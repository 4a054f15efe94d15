//! What a push would do to its repository, in the words that the owner is shown.

use std::collections::{HashMap, HashSet};

use super::survey::Survey;
use crate::workers::git::history::Walk;
use crate::workers::git::trees::Changes;
use crate::workers::git::wire::{Push, Update};

const COMMITS_SHOWN: usize = 20;
const FILES_SHOWN: usize = 50;
/// Each ref that moves costs a walk of the history.
const MOVE_LIMIT: usize = 200;

#[derive(Default)]
pub struct Account {
    pub lines: Vec<String>,
    /// Why the push counts as forced, if it does.
    pub forced: Option<String>,
    /// The refs whose history it rewrites, and that the owner lets a cage rewrite.
    pub rewritten: Vec<String>,
    changes: Changes,
}

impl Account {
    /// `survey` is asked only if the names and ids alone do not show the push to be forced.
    /// `own` are the refs that may be rewritten.
    pub fn of(
        push: &Push,
        own: &[String],
        survey: impl FnOnce() -> anyhow::Result<Survey>,
    ) -> Self {
        let mut account = Self::default();
        // The changes to refs that exist come first, so that a crowd of new ones cannot hide them.
        let mut updates: Vec<_> = push.updates.iter().collect();
        updates.sort_by_key(|update| update.old.is_none());
        let options = push.options.iter().map(|o| format!("push option: {o}"));
        account
            .lines
            .extend(options.chain(updates.iter().map(|u| headline(u))));
        account.forced = updates.iter().find_map(|update| plainly_forced(update));
        if updates.iter().filter(|update| update.old.is_some()).count() > MOVE_LIMIT {
            account.forced = Some(format!(
                "it moves more than {MOVE_LIMIT} refs, too many to check"
            ));
        }
        if account.forced.is_none() {
            match survey() {
                Ok(survey) => account.add_commits(&updates, own, &survey),
                Err(error) => account.forced = Some(format!("its ancestry is unknown: {error:#}")),
            }
        }
        account
    }

    /// The lines for the owner. Protected files come before the commits, since a prompt cuts what does not fit.
    pub fn into_lines(mut self, is_protected: impl Fn(&str) -> bool) -> Vec<String> {
        let (protected, ordinary): (Vec<_>, Vec<_>) = self
            .changes
            .paths
            .iter()
            .partition(|path| is_protected(path));
        let listed = |paths: Vec<&String>, mark: &str| {
            let more = paths
                .len()
                .checked_sub(FILES_SHOWN + 1)
                .map(|more| format!("  {mark}and {} more", more + 1));
            Vec::from_iter(
                paths
                    .iter()
                    .take(FILES_SHOWN)
                    .map(|path| format!("  {mark}{path}"))
                    .chain(more),
            )
        };
        let mut first = Vec::from_iter(
            self.rewritten
                .iter()
                .map(|name| format!("REWRITES {name}, which only cages have pushed to")),
        );
        first.extend(
            (!self.changes.is_complete)
                .then(|| "NOT SHOWN: some of its files could not be read".into()),
        );
        first.extend(
            listed(protected, "PROTECTED ")
                .iter()
                .map(|line| line.trim_start().to_owned()),
        );
        self.lines.extend(
            (!self.changes.paths.is_empty())
                .then(|| format!("files: {}", self.changes.paths.len())),
        );
        self.lines.extend(listed(ordinary, ""));
        self.lines.splice(..0, first);
        self.lines
    }

    /// Compares each old id with the server's ref. The client states that id, and not every server
    /// checks it.
    pub fn check_claims(&mut self, push: &Push, on_server: &HashMap<String, String>) {
        let mut updates = push.updates.iter();
        if let Some(wrong) = updates.find(|u| u.old.as_ref() != on_server.get(&u.name)) {
            let name = &wrong.name;
            self.forced = Some(format!(
                "the server does not have {name} where the push says"
            ));
        }
    }

    fn add_commits(&mut self, updates: &[&Update], own: &[String], survey: &Survey) {
        let history = &survey.history;
        let mut listed: HashSet<&str> = HashSet::new();
        for &update in updates {
            let walk = match (&update.old, &update.new) {
                (Some(old), Some(new)) => {
                    let before = history.walk(old, |_| false);
                    let before: HashSet<_> =
                        before.commits.into_iter().chain(before.unknown).collect();
                    let walk = history.walk(new, |id| before.contains(id));
                    match own.contains(&update.name) && !walk.stops.contains(&old.as_str()) {
                        true => self.rewritten.push(update.name.clone()),
                        false => self.check_advance(&update.name, old, &walk),
                    }
                    history.changes(new, Some(old), &mut self.changes);
                    walk
                }
                (None, Some(new)) => history.walk(history.peel(new), |id| {
                    listed.contains(id) || !survey.sent.contains(id)
                }),
                (_, None) => continue,
            };
            if !walk.commits.is_empty() {
                self.lines.push(format!(
                    "commits for {}: {}",
                    update.name,
                    walk.commits.len()
                ));
            }
            let shown = walk.commits.iter().take(COMMITS_SHOWN);
            self.lines
                .extend(shown.map(|id| format!("  {id:.12} {}", history.summary(id))));
            if let Some(more @ 1..) = walk.commits.len().checked_sub(COMMITS_SHOWN) {
                self.lines.push(format!("  and {more} more"));
            }
            for id in walk
                .stops
                .iter()
                .filter(|id| update.old.is_none() && !listed.contains(*id))
                .take(3)
            {
                self.lines.push(format!(
                    "  on top of {id:.12} {}, which the server has",
                    history.summary(id)
                ));
            }
            if let Some(id) = walk.unknown.first() {
                self.lines.push(format!(
                    "  and history from {id:.12} on, which could not be read"
                ));
            }
            listed.extend(walk.commits);
        }
        for id in &survey.sent {
            history.changes(id, None, &mut self.changes);
        }
        let strays = survey
            .sent
            .iter()
            .filter(|id| !listed.contains(id.as_str()));
        if let count @ 1.. = strays.count() {
            self.lines
                .push(format!("other commits in the pack: {count}"));
        }
    }

    fn check_advance(&mut self, name: &str, old: &str, walk: &Walk) {
        if !walk.stops.contains(&old) {
            self.forced.get_or_insert(match walk.unknown.first() {
                None => format!("it rewrites the history of {name}"),
                Some(id) => format!("the ancestry of {name} is unknown from {id:.12} on"),
            });
        }
    }
}

fn headline(Update { name, old, new }: &Update) -> String {
    match (old, new) {
        (Some(old), Some(new)) => format!("move {name} from {old:.12} to {new}"),
        (None, Some(new)) => format!("create {name} at {new}"),
        (_, None) => format!("delete {name}"),
    }
}

fn plainly_forced(Update { name, old, new }: &Update) -> Option<String> {
    let under = |prefix| name.to_ascii_lowercase().starts_with(prefix);
    if new.is_none() {
        Some(format!("it deletes {name}"))
    } else if under("refs/tags/") && old.is_some() {
        Some(format!("it moves the tag {name}"))
    } else if under("refs/replace/") {
        Some(format!("{name} would stand in for a commit that exists"))
    } else {
        None
    }
}
