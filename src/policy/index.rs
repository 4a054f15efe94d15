//! Shortcuts for the questions that a walk asks of every entry.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::files::Content;
use super::glob::{self, Key, Keys};
use super::path::{NameList, Pattern, Spelled};
use super::rule::{Files, Kinds, Rule};
use super::{Policy, State, Verdict};

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub writable: bool,
    pub hosts: super::host_index::HostIndex,
    project: Vec<u8>,
    /// What can make a path special, below the project's root and elsewhere.
    inside: Sieve,
    outside: Sieve,
    build: Sieve,
}

/// The keys of which a path must have one to match any of some patterns. Without them, as when a
/// pattern has no key, every path passes.
#[derive(Clone, Debug, Default)]
struct Sieve(Option<(Keys<64>, Vec<Key>)>);

impl Sieve {
    fn new(keys: impl Iterator<Item = Option<Key>>) -> Self {
        Self(keys.collect::<Option<Vec<_>>>().map(|mut sorted| {
            sorted.sort_unstable();
            sorted.dedup();
            let mut rough = Keys::default();
            sorted.iter().for_each(|&key| rough.insert(key));
            (rough, sorted)
        }))
    }

    fn passes(&self, path: &[u8]) -> bool {
        let Some((rough, sorted)) = &self.0 else {
            return true;
        };
        let has = |key: Key| rough.has(key) && sorted.binary_search(&key).is_ok();
        match path.is_ascii() {
            true => Key::of_path(path).any(has),
            false => Key::of_path(glob::fold(&String::from_utf8_lossy(path)).as_bytes()).any(has),
        }
    }
}

impl Index {
    pub fn is_surely_ordinary(&self, path: &Path) -> bool {
        let path = path.as_os_str().as_bytes();
        match path.strip_prefix(&*self.project) {
            Some([b'/', below @ ..]) => !self.inside.passes(below),
            Some(_) => false,
            None => !self.outside.passes(path),
        }
    }

    pub fn may_be_build_output(&self, path: &Path) -> bool {
        match path.as_os_str().as_bytes().strip_prefix(&*self.project) {
            Some([b'/', below @ ..]) => self.build.passes(below),
            _ => true,
        }
    }
}

impl Policy {
    pub(super) fn index(&self) -> &Index {
        self.index.get_or_init(|| self.make_index())
    }

    fn make_index(&self) -> Index {
        let state = State::default();
        let root = Spelled::new(&self.roots.project, true, &self.roots);
        let on_root = |kind| self.file_rule(kind, &root, Content::Harmless, &state);
        let writable = match on_root(Kinds::WRITE) {
            Some(rule) => rule.verdict != Verdict::Deny || !rule.except_files.is_empty(),
            None => self.may_permit_in(Kinds::WRITE, &root),
        };
        let plain = |kind| on_root(kind).is_some_and(Rule::permits);
        let mut sift_inside = plain(Kinds::READ) && (plain(Kinds::WRITE) || !writable);
        let mut sift_outside = true;

        let names = &self.names;
        let mut special: Vec<_> = [&names.secret, &names.key, &names.protected]
            .into_iter()
            .flat_map(|lists| patterns(lists))
            .collect();
        let rules = self
            .rules
            .iter()
            .filter(|rule| rule.applies(Kinds::READ, &state) || rule.applies(Kinds::WRITE, &state));
        for rule in rules {
            let restricts = |set: fn(&Files) -> bool| !rule.permits() && rule.files.iter().any(set);
            sift_inside &=
                rule.except_files.is_empty() && !restricts(|set| matches!(set, Files::Build));
            sift_outside &= (rule.permits() || !rule.files.is_empty())
                && !restricts(|set| matches!(set, Files::Build | Files::System | Files::Temporary));
            special.extend(rule.patterns().filter(|_| !rule.permits()));
        }
        let below_root = |patterns: &[&Pattern]| {
            let reaching = patterns
                .iter()
                .filter(|pattern| pattern.reaches_into(&root));
            Sieve::new(reaching.map(|pattern| pattern.key_below(&root)))
        };
        let elsewhere = special
            .iter()
            .filter(|pattern| !pattern.base().is_some_and(|base| self.in_project(base)));
        Index {
            writable,
            hosts: super::host_index::HostIndex::of(&self.rules),
            project: self.roots.project.as_os_str().as_bytes().to_vec(),
            inside: if sift_inside {
                below_root(&special)
            } else {
                Sieve(None)
            },
            outside: if sift_outside {
                Sieve::new(elsewhere.map(|pattern| pattern.rare_key()))
            } else {
                Sieve(None)
            },
            build: below_root(&patterns(&names.build).collect::<Vec<_>>()),
        }
    }
}

fn patterns(lists: &[NameList]) -> impl Iterator<Item = &Pattern> {
    lists.iter().flat_map(|list| &list.patterns)
}
