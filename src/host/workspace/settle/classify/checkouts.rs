//! Changes that only bring the work tree to content that the owner already has, as a switch, a pull
//! or a rebase does. They need no yes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Facts;
use super::repositories::{self, Repositories, Repository};
use crate::host::git::Repo;
use crate::host::workspace::settle::git::{Blob, Owners};
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Change, Hold, below};
use crate::policy::Treatment;

/// Reads the old `HEAD` and the new. Lists the tree of the old one, and those of the newest commits of
/// the owner's on which the new one rests. An empty field ends each.
const TREES: &str = r#"read -r old new
listed=$({ echo "$new"; sed 's/^/^/' /probe/owners; } | g rev-list --ignore-missing --boundary --stdin)
bases=$(echo "${listed:--$new}" | sed -n 's/^-//p' | grep -vx "$old" | head -n 8)
[ -n "$bases" ] || exit 0
for commit in $old $bases; do g ls-tree -r -z "$commit"; printf '\0'; done"#;

/// The mode and the id of each path.
type Tree<'a> = HashMap<&'a Path, (&'a str, &'a str)>;

pub fn release(changes: &mut [Change], facts: &Facts, repositories: &Repositories) {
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
        let among =
            |repository: &Repository| owners_among(changes, facts, &repo, repository, &held);
        match repositories::with(repositories, facts, &repo.common_dir, among) {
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
    repository: &Repository,
    held: &[usize],
) -> Result<Vec<usize>> {
    let fetched = repository.upstream.trusted(facts.fetched);
    let owners = Owners::of(&repository.probe, facts.run, &[&repository.found], fetched);
    let blob =
        |name: &Path, node: &Node| Blob::of(facts.store, name, node, repository.probe.digits);
    // The work tree has to stay with the history, so if that is held, both are.
    let head = repo.common_dir.join(repo.head_name());
    let mut moves = changes[below(changes, &head)].iter();
    let head = moves
        .clone()
        .find_map(Change::as_move)
        .filter(|_| moves.all(|head| head.hold.is_none()));
    let listed = match head.and_then(|head| head.from.zip(head.to)) {
        Some((old, new))
            if old.note != new.note && !old.note.is_empty() && !new.note.is_empty() =>
        {
            owners.ask(TREES, format!("{} {}\n", old.note, new.note))?
        }
        _ => Vec::new(),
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
        Some(node) => blob(name(at), node).is_some_and(|blob| {
            tree.get(name(at)) == Some(&(&*format!("{:o}", blob.mode), &*blob.id))
        }),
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
    let blobs =
        protected.filter_map(|at: usize| Some((at, blob(name(at), changes[at].after.as_ref()?)?)));
    let (places, blobs): (Vec<_>, Vec<_>) = blobs.unzip();
    released.extend(
        places
            .into_iter()
            .zip(owners.have(&Vec::from_iter(&blobs))?)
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
