//! Changes to a repository that bring protected content in, or that drop commits, branches, tags or
//! stashes that the owner had.

use std::cell::OnceCell;
use std::path::Path;

use super::git_folders::hold_together;
use super::repositories::{Repositories, Repository, place_of_change};
use super::work_tree::Settling;
use super::{Facts, When};
use crate::base::text::printable;
use crate::host::git::refs::{Kind, Move, Refs, in_words};
use crate::host::git::roles::Role;
use crate::host::git::stage::Stage;
use crate::host::workspace::settle::git::{FILE_LIMIT, Folder, Judge, Objection, Shift, describe};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Area, Change, Hold, Status, below};
use crate::host::workspace::settle::report::shortened;

/// `diff` lists the commits of so many refs.
const MOST_DESCRIBED: usize = 50;

/// What is to become of a repository's changes, by their places among all.
#[derive(Default)]
struct Findings {
    /// Holds the repository's changes, or with `true` only those that have not landed.
    whole: Option<(Objection, bool)>,
    single: Vec<(usize, String)>,
    dropped: Vec<usize>,
    deleted: Vec<usize>,
    words: Vec<(usize, String)>,
}

pub fn hold(changes: &mut Vec<Change>, facts: &Facts, repositories: &Repositories) {
    for (folder, repository) in repositories {
        let is_own = |at: &usize| changes[*at].in_git().is_some_and(|(own, _)| own == folder);
        let own: Vec<_> = below(changes, folder).filter(is_own).collect();
        let findings = examine(changes, &own, facts, folder, repository);
        act(changes, &own, folder, findings);
    }
}

fn examine(
    changes: &[Change],
    own: &[usize],
    facts: &Facts,
    folder: &Path,
    repository: &Repository,
) -> Findings {
    let judge = Judge {
        probe: &repository.probe,
        run: facts.run,
        upstream: &repository.upstream,
        fetches: facts.fetched,
        tree: &Settling { changes, facts },
        top: &facts.top_of(folder),
        read_refs: &|| Ok(vec![repository.present.clone(), repository.found.clone()]),
        refs: OnceCell::new(),
        passed: &repository.passed,
    };
    let mut findings = Findings::default();
    let files = own
        .iter()
        .filter(|at| repository.is_new || !facts.is_accepted(&changes[**at]));
    // The end of a shallow history has to be known before any commit is looked at.
    let (first, rest): (Vec<usize>, Vec<_>) =
        files.partition(|at| changes[**at].role() == Some(Role::Shallow));
    let object = |findings: &mut Findings, at: usize| {
        let change = &changes[at];
        let Err(objection) = judge_file(&judge, changes, change, facts, repository) else {
            return;
        };
        // No command reads these unless the owner names them.
        let is_idle = ["ORIG_HEAD", "FETCH_HEAD"]
            .iter()
            .any(|name| change.path.ends_with(name));
        match change.role() {
            _ if (is_idle || change.role() == Some(Role::Log))
                && change.status == Status::Waiting =>
            {
                findings.dropped.push(at)
            }
            Some(Role::Commits | Role::Todo | Role::Text) => {
                findings.single.push((at, objection.reason().to_owned()))
            }
            _ => drop(
                findings
                    .whole
                    .get_or_insert((objection, change.status == Status::Waiting)),
            ),
        }
    };
    first.into_iter().for_each(|at| object(&mut findings, at));
    let moves: Vec<_> = own
        .iter()
        .filter_map(|at| Some((*at, changes[*at].as_move()?)))
        .collect();
    for status in [Status::Applied, Status::Waiting] {
        let is_unjudged = |(at, step): &&(usize, Move)| {
            changes[*at].status == status && repository.unjudged.contains(&step.name)
        };
        if let Err(objection) = judge.moves(moves.iter().filter(is_unjudged).map(|(_, step)| step))
        {
            findings
                .whole
                .get_or_insert((objection, status == Status::Waiting));
        }
    }
    if repository.is_new
        && let Err(objection) = judge.moves(Refs::default().moves_to(&repository.left).iter())
    {
        findings.whole.get_or_insert((objection, false));
    }
    rest.into_iter().for_each(|at| object(&mut findings, at));

    let owners = judge.owners().ok().map(|mut owners| {
        owners.tips = repository
            .found
            .tips()
            .map(|(_, id)| id.to_owned())
            .collect();
        owners
    });
    for (number, (at, step)) in moves.iter().enumerate() {
        findings.words.push((
            *at,
            describe(step, owners.as_ref().filter(|_| number < MOST_DESCRIBED)),
        ));
        let is_rewrite = step.to.is_some() && step.kind() != Kind::Tag;
        // With the owner at hand, an amend or a rebase is everyday work: its old tip is kept.
        if is_rewrite && facts.attended
            || !Shift::loses_tip(&repository.probe, &repository.left, step)
        {
            continue;
        } else if !is_rewrite {
            findings.deleted.push(*at);
        } else if findings
            .whole
            .as_ref()
            .is_none_or(|(_, only_waiting)| *only_waiting && changes[*at].status != Status::Waiting)
        {
            let reason = format!("drops commits from {}", shortened(&in_words(&step.name)));
            findings.whole = Some((Objection::to(reason), false));
        }
    }
    findings
}

fn judge_file(
    judge: &Judge,
    changes: &[Change],
    change: &Change,
    facts: &Facts,
    repository: &Repository,
) -> Result<(), Objection> {
    let Some(((folder, inner), role)) = change
        .in_git()
        .zip(change.role())
        .filter(|_| !change.keeps_content())
    else {
        return Ok(());
    };
    let read = |node: &Option<Node>| match node.as_ref().filter(|node| node.is_file()) {
        Some(node) => (facts.store.bytes(node, FILE_LIMIT))
            .ok_or(anyhow::anyhow!("{} is too large", inner.display())),
        None => Ok(Vec::new()),
    };
    match role {
        Role::Shallow if !repository.is_new => {
            let with = |version: &Option<Node>| {
                let mut state = Folder::new(facts.files, facts.store, folder);
                state.replace(inner, version.as_ref());
                state
            };
            judge.shallow(&with(&change.before), &with(&change.after))
        }
        Role::Commits | Role::Todo => judge.working_file(inner, &read(&change.after)?),
        // `git rebase --abort` puts this branch back to the commit in `orig-head`.
        Role::Text if inner.ends_with("rebase-merge/head-name") && change.after.is_some() => {
            let (name, start) = (
                read(&change.after)?,
                change.path.with_file_name("orig-head"),
            );
            let start = facts
                .node(changes, &start, When::After)
                .and_then(|node| facts.store.bytes(&node, 100));
            let name = String::from_utf8_lossy(name.trim_ascii_end());
            match repository.left.resolve(&name) {
                Some(tip) if start.is_none_or(|start| start.trim_ascii_end() != tip.as_bytes()) => {
                    Err(Objection::to(super::planted::UNFINISHED))
                }
                _ => Ok(()),
            }
        }
        Role::Log if change.before.is_none() => {
            let is_branch = |name: &str| {
                repository
                    .left
                    .values
                    .contains_key(&format!("refs/heads/{name}"))
            };
            judge.log(&read(&change.after)?, is_branch)
        }
        Role::Index => {
            let files = [read(&change.before)?, read(&change.after)?];
            match files
                .each_ref()
                .map(|file| Stage::parse(file, repository.probe.digits))
            {
                [Some(old), Some(new)] => judge.index(&old, &new),
                _ => Err(anyhow::anyhow!("its index cannot be read").into()),
            }
        }
        _ => Ok(()),
    }
}

fn act(changes: &mut Vec<Change>, own: &[usize], folder: &Path, mut findings: Findings) {
    for (at, reason) in &findings.single {
        changes[*at].hold_for(reason);
    }
    // An operation under way lands whole, or not at all.
    for at in own {
        let is_step = |change: &Change| {
            change
                .in_git()
                .is_some_and(|(_, inner)| inner.parent() != Some(&place_of_change(change)))
        };
        let change = &changes[*at];
        if let Some(steps) = change.path.parent().map(Path::to_owned)
            && change.hold.is_some()
            && change.after.is_some()
            && is_step(change)
            && change.role().is_some_and(Role::is_working_file)
            && !steps.ends_with("bisect")
        {
            hold_together(changes, &steps, super::planted::UNFINISHED);
        }
    }
    if let Some(first) = findings
        .deleted
        .first()
        .and_then(|at| changes[*at].as_move())
    {
        let more = match findings.deleted.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let yours = if first.kind() == Kind::Stash {
            " of yours"
        } else {
            ""
        };
        let reason = format!("deletes {}{yours}{more}", shortened(&in_words(&first.name)));
        for at in &findings.deleted {
            changes[*at].hold_together_with(&reason);
            // The reflog of a branch goes with it.
            let log = folder
                .join("logs")
                .join(changes[*at].path.strip_prefix(folder).unwrap_or(folder));
            below(changes, &log).for_each(|at| changes[at].hold_together_with(&reason));
        }
    }
    if let Some((objection, only_waiting)) = &findings.whole {
        for at in below(changes, folder) {
            let change = &mut changes[at];
            if !only_waiting || change.status == Status::Waiting {
                change.hold.get_or_insert_with(|| {
                    Hold::Together(folder.into(), objection.reason().to_owned())
                });
            }
        }
        let waits = |at: usize| !only_waiting || changes[at].status == Status::Waiting;
        if let Objection::NeedsYes { details, .. } = objection
            && own.iter().all(|at| !changes[*at].secret)
            && let Some((_, words)) = findings.words.iter_mut().rfind(|(at, _)| waits(*at))
        {
            words.extend(
                details
                    .iter()
                    .map(|line| format!("  {}\n", printable(line))),
            );
        }
    }
    for (at, words) in findings.words {
        changes[at].area = Area::Ref(folder.into(), words);
    }
    findings.dropped.sort_unstable();
    findings
        .dropped
        .into_iter()
        .rev()
        .for_each(|at| drop(changes.remove(at)));
}
