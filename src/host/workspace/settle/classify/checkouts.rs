//! Changes that only bring the work tree to content that the owner already has, as a switch, a pull
//! or a rebase does. They need no yes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::owners::Owners;
use super::probe::Probe;
use super::{Facts, When};
use crate::host::git::Repo;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Change, Hold, below};
use crate::policy::Treatment;

/// Lists the tree of the old `HEAD`, and those of the newest commits of the owner's on which the new
/// `HEAD` rests. An empty field ends each.
const TREES: &str = r#"old=$(before rev-parse -q --verify HEAD) && new=$(after rev-parse -q --verify HEAD) || exit 0
[ "$old" != "$new" ] || exit 0
listed=$({ echo "$new"; sed 's/^/^/' /tmp/tips; } | own rev-list --boundary --stdin)
bases=$(echo "${listed:--$new}" | sed -n 's/^-//p' | grep -vx "$old" | head -n 8)
[ -n "$bases" ] || exit 0
for commit in $old $bases; do own ls-tree -r -z "$commit"; printf '\0'; done"#;

/// The mode and the id of each path.
type Tree<'a> = HashMap<&'a Path, (&'a str, &'a str)>;

pub fn release(changes: &mut [Change], facts: &Facts) {
    let mut by_tree = HashMap::<PathBuf, (Repo, Vec<usize>)>::new();
    let mut repos = HashMap::new();
    for (at, change) in changes
        .iter()
        .enumerate()
        .filter(|(_, change)| may_release(change, facts))
    {
        let mut above = change
            .path
            .ancestors()
            .skip(1)
            .take_while(|above| facts.files.contains(above));
        let repo = above.find_map(|folder| {
            repos
                .entry(folder)
                .or_insert_with(|| Repo::at(folder).ok()?)
                .clone()
        });
        if let Some(repo) = repo {
            by_tree
                .entry(repo.work_tree.clone())
                .or_insert((repo, Vec::new()))
                .1
                .push(at);
        }
    }
    for (repo, held) in by_tree.into_values() {
        match owners_among(changes, facts, &repo, &held) {
            Ok(owners) => owners.into_iter().for_each(|at| changes[at].hold = None),
            Err(error) => {
                tracing::debug!("cannot look for the changes in git's history: {error:#}")
            }
        }
    }
}

fn may_release(change: &Change, facts: &Facts) -> bool {
    matches!(change.hold, Some(Hold::Itself(_)))
        && change.in_git().is_none()
        && !change.contested
        && !facts.is_masked(&change.path)
        && facts.policy.treatment(&change.path, false) != Treatment::ReadOnly
}

fn owners_among(
    changes: &[Change],
    facts: &Facts,
    repo: &Repo,
    held: &[usize],
) -> Result<Vec<usize>> {
    let probe = Probe::of(changes, facts, &repo.common_dir)?;
    let owners = Owners::of(&probe, facts.run, facts.fetched)?;
    for when in [When::Before, When::After] {
        probe.write(
            when,
            "HEAD",
            &probe
                .read(when, repo.git_dir.join("HEAD"))
                .unwrap_or_default(),
        )?;
    }
    // The work tree has to stay with the history, so if that is held, both are.
    let history = &changes[below(changes, &repo.common_dir)];
    let moves = history
        .iter()
        .any(|change| !change.only_folders() && !change.path.ends_with("index"))
        && !history
            .iter()
            .any(|change| matches!(change.hold, Some(Hold::Together(..))));
    let listed = if moves {
        owners.ask(TREES, b"")?
    } else {
        Vec::new()
    };
    let trees = parse(&listed);
    let name = |at: usize| {
        changes[at]
            .path
            .strip_prefix(&repo.work_tree)
            .unwrap_or(&changes[at].path)
    };
    let is_in = |tree: &Tree, at: usize, node: &Option<Node>| match node
        .as_ref()
        .filter(|node| !node.is_folder())
    {
        None => !tree.contains_key(name(at)),
        Some(node) => (owners.blob(facts.store, name(at), node))
            .is_some_and(|blob| tree.get(name(at)) == Some(&(blob.mode, &*blob.id))),
    };
    let is_checked_out = |at: &usize| {
        let change = &changes[*at];
        trees.split_first().is_some_and(|(old, bases)| {
            // Protected content is looked up by itself, since a base may be the agent's own commit.
            let is_protected = facts.is_held_for_its_name(change) && change.after.is_some();
            !change.only_folders()
                && !is_protected
                && is_in(old, *at, &change.before)
                && bases.iter().any(|base| is_in(base, *at, &change.after))
        })
    };
    let (mut released, rest): (Vec<_>, Vec<_>) = held.iter().partition(|at| is_checked_out(at));
    let protected = rest
        .into_iter()
        .filter(|at| facts.is_held_for_its_name(&changes[*at]));
    let blobs = protected.filter_map(|at: usize| {
        Some((
            at,
            owners.blob(facts.store, name(at), changes[at].after.as_ref()?)?,
        ))
    });
    let (places, blobs): (Vec<_>, Vec<_>) = blobs.unzip();
    released.extend(
        places
            .into_iter()
            .zip(owners.have(&blobs)?)
            .filter(|(_, has)| *has)
            .map(|(at, _)| at),
    );
    Ok(released)
}

fn parse(listed: &[u8]) -> Vec<Tree<'_>> {
    let (mut trees, mut tree) = (Vec::new(), Tree::new());
    for field in listed
        .split_inclusive(|byte| *byte == 0)
        .map(|field| &field[..field.len() - 1])
    {
        match memchr::memchr(b'\t', field) {
            None => trees.push(std::mem::take(&mut tree)),
            Some(tab) => {
                let mut words = str::from_utf8(&field[..tab]).unwrap_or_default().split(' ');
                let entry = words.next().zip(words.nth(1)).unwrap_or_default();
                tree.insert(Path::new(OsStr::from_bytes(&field[tab + 1..])), entry);
            }
        }
    }
    trees
}
