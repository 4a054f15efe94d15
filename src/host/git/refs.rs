//! A repository's refs as values, whatever their storage, and the moves from one state to another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::roles::is_id;

const MOST_STASHES: usize = 5000;
pub const STASH: &str = "refs/stash";
/// Where blindado keeps the tips that were taken off a branch.
pub const KEPT: &str = "refs/blindado";
/// Refs that mirror a remote, or that git keeps only while a command lasts.
const PASSING: [&str; 5] = [
    "refs/remotes/",
    "refs/prefetch/",
    "refs/bisect/",
    "refs/rewritten/",
    "refs/worktree/",
];

/// A linked worktree's own refs have names like `worktrees/NAME/HEAD`.
#[derive(Clone, Debug, Default)]
pub struct Refs {
    /// An object's id, or `ref: NAME`.
    pub values: BTreeMap<String, String>,
    /// Oldest first, each with its message.
    pub stashes: Vec<Pointer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pointer {
    /// An object's id, or `ref: NAME`.
    pub value: String,
    /// For a `HEAD`, the commit that it led to. For a stash, its message.
    pub note: String,
}

/// Each stash moves by itself, under the name `refs/stash/ID`. A `HEAD` also moves when its branch does.
#[derive(Clone, Debug)]
pub struct Move {
    pub name: String,
    pub from: Option<Pointer>,
    pub to: Option<Pointer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Head,
    Branch,
    Tag,
    Stash,
    /// Losing one loses nothing of the owner's.
    Passing,
    Other,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let own = own_name(name);
        match own {
            "HEAD" => Self::Head,
            _ if own.starts_with("refs/heads/") => Self::Branch,
            _ if own.starts_with("refs/tags/") => Self::Tag,
            _ if own.starts_with("refs/stash/") => Self::Stash,
            _ if !own.contains('/') || PASSING.iter().any(|top| own.starts_with(top)) => {
                Self::Passing
            }
            _ => Self::Other,
        }
    }
}

/// The name without its worktree.
pub fn own_name(name: &str) -> &str {
    let own = name
        .strip_prefix("worktrees/")
        .and_then(|rest| rest.split_once('/'));
    own.map_or(name, |(_, own)| own)
}

/// The name as a sentence would have it.
pub fn in_words(name: &str) -> String {
    match Kind::of(name) {
        Kind::Stash => "a stash".to_owned(),
        Kind::Branch => name.replacen("refs/heads/", "the branch ", 1),
        Kind::Tag => name.replacen("refs/tags/", "the tag ", 1),
        _ => name.to_owned(),
    }
}

/// The rules of git-check-ref-format(1).
pub fn is_valid_name(name: &str) -> bool {
    let is_barred = |letter: char| letter.is_control() || " ~^:?*[\\\u{fffd}".contains(letter);
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= 1024
        && name.split('/').all(is_part)
        && !name.contains(is_barred)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}

impl Pointer {
    pub fn to(value: impl Into<String>) -> Self {
        Self {
            value: value.into(),
            note: String::new(),
        }
    }

    /// The ref that a symbolic one names.
    pub fn target(&self) -> Option<&str> {
        self.value.strip_prefix("ref: ")
    }

    pub fn id(&self) -> Option<&str> {
        is_id(&self.value).then_some(&self.value)
    }
}

impl Move {
    pub fn kind(&self) -> Kind {
        Kind::of(&self.name)
    }

    pub fn old_id(&self) -> Option<&str> {
        self.from.as_ref()?.id()
    }

    pub fn new_id(&self) -> Option<&str> {
        self.to.as_ref()?.id()
    }

    /// Whether the ref itself gets another value.
    pub fn changes_value(&self) -> bool {
        self.from.as_ref().map(|old| &old.value) != self.to.as_ref().map(|new| &new.value)
    }
}

impl Refs {
    /// The object that a name leads to.
    pub fn resolve<'a>(&'a self, mut name: &'a str) -> Option<&'a str> {
        for _ in 0..5 {
            let value = self.values.get(name)?;
            match value.strip_prefix("ref: ") {
                Some(target) => name = target,
                None => return is_id(value).then_some(value),
            }
        }
        None
    }

    pub fn pointer(&self, name: &str) -> Option<Pointer> {
        let note = match Kind::of(name) {
            Kind::Stash => {
                let mut stashes = self.stashes.iter();
                return stashes.find(|stash| name.ends_with(&stash.value)).cloned();
            }
            Kind::Head => self.resolve(name).unwrap_or_default(),
            _ => "",
        };
        Some(Pointer {
            value: self.values.get(name)?.clone(),
            note: note.to_owned(),
        })
    }

    /// Gives a ref the value that a move names.
    pub fn set(&mut self, name: &str, to: Option<&Pointer>) {
        match (Kind::of(name), to) {
            (Kind::Stash, _) => {
                self.stashes.retain(|stash| !name.ends_with(&stash.value));
                self.stashes.extend(to.cloned());
            }
            (_, Some(to)) => drop(self.values.insert(name.to_owned(), to.value.clone())),
            (_, None) => drop(self.values.remove(name)),
        }
    }

    /// Every ref that names an object directly, stashes included.
    pub fn tips(&self) -> impl Iterator<Item = (&str, &str)> {
        let values = self.values.iter().filter(|(_, value)| is_id(value));
        let stashes = self
            .stashes
            .iter()
            .map(|stash| ("refs/stash/", &*stash.value));
        values.map(|(name, id)| (&**name, &**id)).chain(stashes)
    }

    /// The `HEAD`s that have this branch checked out.
    pub fn heads_on<'a>(&'a self, branch: &'a str) -> impl Iterator<Item = &'a str> {
        let is_on = move |(name, value): &(&String, &String)| {
            value.strip_prefix("ref: ") == Some(branch) && Kind::of(name) == Kind::Head
        };
        self.values.iter().filter(is_on).map(|(name, _)| &**name)
    }

    /// New stashes come last, in their order.
    pub fn moves_to(&self, new: &Self) -> Vec<Move> {
        let names: BTreeSet<_> = self
            .values
            .keys()
            .chain(new.values.keys())
            .cloned()
            .collect();
        let mut seen = BTreeSet::new();
        let stashes = self.stashes.iter().chain(&new.stashes);
        let stashes = stashes.filter(|stash| seen.insert(&stash.value));
        let all = names
            .into_iter()
            .chain(stashes.map(|stash| format!("{STASH}/{}", stash.value)));
        let step = |name: String| Move {
            from: self.pointer(&name),
            to: new.pointer(&name),
            name,
        };
        all.map(step).filter(|step| step.from != step.to).collect()
    }

    /// Adds the refs of a `packed-refs` file. git searches it by halves, so one that is out of order
    /// could show it other values than these.
    pub fn add_packed(&mut self, file: &[u8]) -> Result<()> {
        let (mut last, mut is_sorted) = (&b""[..], false);
        for (number, line) in file.split_inclusive(|byte| *byte == b'\n').enumerate() {
            let line = line
                .strip_suffix(b"\n")
                .context("packed-refs is cut short")?;
            let text = String::from_utf8_lossy(line);
            if number == 0 && text.starts_with("# pack-refs with:") {
                is_sorted = text.contains(" sorted");
            } else if last.is_empty() || !text.strip_prefix('^').is_some_and(is_id) {
                let entry = text.split_once(' ');
                let entry = entry.filter(|(id, name)| {
                    is_id(id) && name.starts_with("refs/") && Kind::of(name) != Kind::Stash
                });
                let (id, name) = entry.context("packed-refs is damaged")?;
                let earlier = self.values.insert(name.to_owned(), id.to_owned());
                let raw = &line[id.len() + 1..];
                ensure!(
                    if is_sorted {
                        last < raw
                    } else {
                        earlier.is_none()
                    },
                    "packed-refs is out of order"
                );
                last = raw;
            }
        }
        Ok(())
    }

    /// Turns `refs/stash` and its reflog into the list of stashes.
    pub fn take_stashes(&mut self, log: &[u8]) -> Result<()> {
        let log = String::from_utf8_lossy(log);
        let entry = |line: &str| {
            let (facts, message) = line.split_once('\t').unwrap_or((line, ""));
            Some(Pointer {
                value: facts.split(' ').nth(1).filter(|id| is_id(id))?.to_owned(),
                note: message
                    .chars()
                    .filter(|letter| !letter.is_control())
                    .take(1000)
                    .collect(),
            })
        };
        self.stashes = log
            .lines()
            .filter_map(entry)
            .take(MOST_STASHES + 1)
            .collect();
        ensure!(
            self.stashes.len() <= MOST_STASHES,
            "it has over {MOST_STASHES} stashes"
        );
        if let Some(top) = self.values.remove(STASH)
            && self.stashes.iter().all(|stash| stash.value != top)
        {
            self.stashes.push(Pointer::to(top));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_refs_that_git_would_read_otherwise_are_refused() {
        let id = "a".repeat(40);
        let read = |text: String| Refs::default().add_packed(text.as_bytes());
        let sorted = "# pack-refs with: peeled sorted \n";
        assert!(read(format!("{sorted}{id} refs/a\n^{id}\n{id} refs/b\n")).is_ok());
        assert!(read(format!("{sorted}{id} refs/b\n{id} refs/a\n")).is_err());
        assert!(read(format!("{id} refs/a\n{id} refs/a\n")).is_err());
        assert!(read(format!("{id} MERGE_AUTOSTASH\n")).is_err());
    }
}
