//! Commits and their ancestry, from a source that may lie.
//!
//! An object counts only if its content hashes to its id, and an id fixes the parents. So grafts,
//! replace refs, commit-graph files and forged objects can hide history, but never invent it.

use std::collections::{HashMap, HashSet, VecDeque};

use ring::digest;

use super::trees::{Changes, Trees};
use crate::base::token;

const SUBJECT_LIMIT: usize = 100;

#[derive(Default)]
pub struct History {
    commits: HashMap<String, Commit>,
    /// The object that each annotated tag names.
    tags: HashMap<String, String>,
    trees: Trees,
}

struct Commit {
    tree: String,
    parents: Vec<String>,
    /// The subject and the author.
    summary: String,
}

/// The commits that a walk found, nearest first.
#[derive(Default)]
pub struct Walk<'a> {
    pub commits: Vec<&'a str>,
    /// The ids at which it stopped, as told.
    pub stops: Vec<&'a str>,
    /// The ids that it could not read.
    pub unknown: Vec<&'a str>,
}

impl History {
    /// Reads the output of `git cat-file --batch`, as far as it is well formed.
    pub fn from_batch(mut batch: &[u8]) -> Self {
        let mut history = Self::default();
        while let Some(end) = memchr::memchr(b'\n', batch) {
            let header = String::from_utf8_lossy(&batch[..end]);
            batch = &batch[end + 1..];
            let [id, kind, size] = header.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let Some((content, rest)) = size.parse().ok().and_then(|n| batch.split_at_checked(n))
            else {
                break;
            };
            batch = rest;
            if hash(id.len(), kind, content) == id {
                match kind {
                    "tree" => history.trees.add(id, content),
                    _ => history.add(id, kind, &String::from_utf8_lossy(content)),
                }
            }
        }
        history
    }

    fn add(&mut self, id: &str, kind: &str, content: &str) {
        let (header, message) = content.split_once("\n\n").unwrap_or((content, ""));
        let mut lines = header.split('\n');
        match (kind, lines.next().and_then(|line| line.split_once(' '))) {
            ("tag", Some(("object", target))) => {
                self.tags.insert(id.to_owned(), target.to_owned());
            }
            ("commit", Some(("tree", tree))) => {
                // As for git, only the lines that directly follow the tree name parents.
                let parents = lines.clone().map_while(|line| line.strip_prefix("parent "));
                let author = lines.find_map(|line| line.strip_prefix("author "));
                let author = author
                    .and_then(|line| line.split(" <").next())
                    .unwrap_or("");
                let subject = message.lines().next().unwrap_or("");
                let commit = Commit {
                    tree: tree.to_owned(),
                    parents: parents.map(str::to_owned).collect(),
                    summary: format!("{subject:.SUBJECT_LIMIT$} ({author:.SUBJECT_LIMIT$})"),
                };
                self.commits.insert(id.to_owned(), commit);
            }
            _ => {}
        }
    }

    /// Forgets a commit's parents, as a server does that takes it for the start of a shallow history.
    pub fn cut_at(&mut self, id: &str) {
        if let Some(commit) = self.commits.get_mut(id) {
            commit.parents.clear();
        }
    }

    /// What an annotated tag names, or else `id` itself.
    pub fn peel<'a>(&'a self, id: &'a str) -> &'a str {
        self.tags.get(id).map_or(id, String::as_str)
    }

    /// Adds the files in which a commit differs from `base`, or else from any of its parents.
    pub fn changes(&self, id: &str, base: Option<&str>, changes: &mut Changes) {
        let tree = |id: &str| Some(Some(self.commits.get(id)?.tree.clone()));
        let trees = self.commits.get(id).and_then(|commit| {
            let old = match (base, &commit.parents[..]) {
                (Some(base), _) => vec![tree(base)?],
                (None, []) => vec![None],
                (None, parents) => parents.iter().map(|id| tree(id)).collect::<Option<_>>()?,
            };
            Some((&commit.tree, old))
        });
        match trees {
            Some((new, old)) => old
                .iter()
                .for_each(|old| self.trees.compare(Some(new), old.as_deref(), "", changes)),
            None => changes.is_complete = false,
        }
    }

    pub fn summary(&self, id: &str) -> &str {
        self.commits.get(id).map_or("", |commit| &commit.summary)
    }

    /// Walks from `tip` through the parents, but not into the ids for which `stop` holds.
    pub fn walk<'a>(&'a self, tip: &'a str, stop: impl Fn(&str) -> bool) -> Walk<'a> {
        let (mut walk, mut seen) = (Walk::default(), HashSet::from([tip]));
        let mut queue = VecDeque::from([tip]);
        while let Some(id) = queue.pop_front() {
            match self.commits.get(id) {
                _ if stop(id) => walk.stops.push(id),
                None => walk.unknown.push(id),
                Some(commit) => {
                    walk.commits.push(id);
                    let parents = commit.parents.iter().map(String::as_str);
                    queue.extend(parents.filter(|parent| seen.insert(parent)));
                }
            }
        }
        walk
    }
}

fn hash(id_length: usize, kind: &str, content: &[u8]) -> String {
    let mut hasher = digest::Context::new(match id_length {
        40 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        _ => &digest::SHA256,
    });
    hasher.update(format!("{kind} {}\0", content.len()).as_bytes());
    hasher.update(content);
    token::hex(hasher.finish().as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walk_from(content: &str, claimed_id: Option<&str>) -> (usize, Vec<String>) {
        let id = hash(40, "commit", content.as_bytes());
        let id = claimed_id.unwrap_or(&id);
        let batch = format!("x missing\n{id} commit {}\n{content}\n", content.len());
        let history = History::from_batch(batch.as_bytes());
        let walk = history.walk(id, |id| id == "old");
        (
            walk.commits.len(),
            walk.stops.iter().map(|&id| id.to_owned()).collect(),
        )
    }

    #[test]
    fn only_a_true_parent_of_a_true_commit_counts() {
        let child = "tree t\nparent old\nauthor A <a> 1 +0000\n\nsubject\n";
        assert_eq!(walk_from(child, None), (1, vec!["old".to_owned()]));
        assert_eq!(walk_from(child, Some(&"a".repeat(40))), (0, vec![]));
        for pretender in [
            "tree t\nauthor A <a> 1 +0000\nparent old\n\nsubject\n",
            "tree t\nauthor A <a> 1 +0000\n\nparent old\n",
            "tree t\rparent old\nauthor A <a> 1 +0000\n\n",
        ] {
            assert_eq!(walk_from(pretender, None), (1, vec![]));
        }
    }
}
