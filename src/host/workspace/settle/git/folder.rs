//! A git folder as it is on the disk, or with some of its files replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::FILE_LIMIT;
use super::probe::Probe;
use crate::base::git_config::Config;
use crate::host::git::refs::{Kind, Refs, STASH};
use crate::host::git::roles::{Role, is_id};
use crate::host::workspace::settle::files::Files;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::store::Store;

/// The value of a ref whose file git would not have written.
pub const JUNK: &str = "?";
const REF_LIMIT: u64 = 4096;
/// Lists a reftable. A forged table could answer a search otherwise than a listing, so both must agree.
/// A warning is about a ref that git leaves out, and spoils the answer.
const LIST: &str = r#"export GIT_DIR=/probe/tables GIT_OBJECT_DIRECTORY=/probe/view/objects
on for-each-ref --include-root-refs --format='%(objectname) %(refname) %(symref)' >/tmp/refs 2>&1
while read -r _ name _; do echo "$name $name"; done </tmp/refs | on -c core.warnAmbiguousRefs=false cat-file --batch-check='%(objectname) %(rest)' >/tmp/found
cut -d ' ' -f 1,2 /tmp/refs | cmp -s - /tmp/found || { echo 'its reftable is damaged' >&2; false; }
cat /tmp/refs
! head=$(on symbolic-ref -q --no-recurse HEAD) || echo "- HEAD $head"
echo
! on reflog exists refs/stash || on log -g --format='- %H %x09%gs' refs/stash -- | tac"#;

#[derive(Clone)]
pub struct Folder<'a> {
    files: &'a Files,
    store: &'a Store,
    path: PathBuf,
    replaced: BTreeMap<PathBuf, Option<Node>>,
}

impl<'a> Folder<'a> {
    pub fn new(files: &'a Files, store: &'a Store, path: &Path) -> Self {
        Self {
            files,
            store,
            path: path.to_owned(),
            replaced: BTreeMap::new(),
        }
    }

    pub fn replace(&mut self, inner: &Path, version: Option<&Node>) {
        let file = version.filter(|node| node.is_file());
        self.replaced.insert(inner.to_owned(), file.cloned());
    }

    /// It is an error if the file is there, and cannot be read within the limit.
    pub fn read(&self, inner: impl AsRef<Path>, limit: u64) -> Result<Option<Vec<u8>>> {
        let (inner, path) = (inner.as_ref(), self.path.join(&inner));
        let bytes = match self.replaced.get(inner) {
            Some(None) => return Ok(None),
            Some(Some(node)) => self.store.bytes(node, limit),
            None => self.files.bytes(&path, limit),
        };
        let is_there = || self.replaced.contains_key(inner) || self.is_file(&path);
        // The owner's git may have put it there a moment ago.
        let bytes = match bytes {
            None if !is_there() => return Ok(None),
            None if !self.replaced.contains_key(inner) => self.files.bytes(&path, limit),
            bytes => bytes,
        };
        let too_large = || format!("{} cannot be read, or is too large", inner.display());
        bytes.with_context(too_large).map(Some)
    }

    fn is_file(&self, path: &Path) -> bool {
        self.files
            .look(path)
            .is_ok_and(|node| node.is_some_and(|node| node.is_file()))
    }

    pub fn config(&self) -> Config {
        let bytes = self.read("config", crate::base::git_config::SIZE_LIMIT);
        Config::parse(&bytes.ok().flatten().unwrap_or_default()).unwrap_or_default()
    }

    /// The main git folder, as an empty path, and those of the linked worktrees.
    fn places(&self) -> BTreeSet<PathBuf> {
        let listed = self.files.list(&self.path.join("worktrees"));
        let listed = listed
            .into_iter()
            .flatten()
            .map(|(name, _)| Path::new("worktrees").join(name));
        let replaced = self
            .replaced
            .keys()
            .map(|inner| crate::host::git::roles::place_of(inner));
        listed.chain(replaced).chain([PathBuf::new()]).collect()
    }

    fn loose_names(&self) -> Result<BTreeSet<PathBuf>> {
        let (mut names, mut left) = (BTreeSet::new(), vec![PathBuf::from("refs")]);
        while let Some(folder) = left.pop() {
            // git removes a folder of refs once it is empty.
            for (name, node) in self
                .files
                .list(&self.path.join(&folder))
                .unwrap_or_default()
            {
                match node.is_folder() {
                    true => left.push(folder.join(name)),
                    false => drop(names.insert(folder.join(name))),
                }
            }
            ensure!(names.len() <= 1_000_000, "it has over a million loose refs");
        }
        names.extend(self.replaced.keys().cloned());
        names.retain(|name| Role::of(name) == Role::Ref);
        Ok(names)
    }

    pub fn refs(&self, probe: &Probe) -> Result<Refs> {
        match probe.is_reftable {
            true => self.tables(probe),
            false => self.files_backend(self.loose_names()?),
        }
    }

    /// As [`Self::refs`], but sure only of those that a change to the file `inner` could move.
    pub fn refs_near(&self, probe: &Probe, inner: &Path) -> Result<Refs> {
        match Role::of(inner) {
            _ if probe.is_reftable => self.tables(probe),
            Role::PackedRefs => self.refs(probe),
            role => self.files_backend(BTreeSet::from_iter(
                (role == Role::Ref).then(|| inner.into()),
            )),
        }
    }

    /// The refs near `inner` here and in `new`, with the same names read in both.
    pub fn compare(&self, new: &Self, probe: &Probe, inner: &Path) -> Result<[Refs; 2]> {
        let both = [self.refs_near(probe, inner)?, new.refs_near(probe, inner)?];
        let [old, now] = both
            .each_ref()
            .map(|refs| refs.values.get(&*inner.to_string_lossy()));
        let targets = old
            .into_iter()
            .chain(now)
            .filter_map(|value| value.strip_prefix("ref: "));
        let mut names: BTreeSet<_> = targets.map(PathBuf::from).collect();
        if names.is_empty() || probe.is_reftable {
            return Ok(both);
        }
        names.insert(inner.to_owned());
        names.retain(|name| Role::of(name) == Role::Ref);
        Ok([
            self.files_backend(names.clone())?,
            new.files_backend(names)?,
        ])
    }

    /// Also the values that a loose ref hides.
    pub fn packed(&self) -> Result<Refs> {
        let mut refs = Refs::default();
        refs.add_packed(&self.read("packed-refs", FILE_LIMIT)?.unwrap_or_default())?;
        Ok(refs)
    }

    /// Loose refs are read first, since git packs one before it removes its file.
    fn files_backend(&self, names: BTreeSet<PathBuf>) -> Result<Refs> {
        let heads = self.places().into_iter().map(|place| place.join("HEAD"));
        let mut left: Vec<_> = heads.chain(names).chain([STASH.into()]).collect();
        let mut loose = BTreeMap::new();
        while let Some(name) = left.pop() {
            let key = name.to_string_lossy().into_owned();
            let value = match self.read(&name, REF_LIMIT) {
                _ if loose.contains_key(&key) => continue,
                Ok(None) => continue,
                Ok(Some(content)) => value_of(&content),
                Err(_) => JUNK.to_owned(),
            };
            let target = value.strip_prefix("ref: ").map(PathBuf::from);
            left.extend(target.filter(|target| Role::of(target) == Role::Ref));
            loose.insert(key, value);
        }
        let mut refs = self.packed()?;
        refs.values.extend(loose);
        refs.take_stashes(
            &self
                .read("logs/refs/stash", FILE_LIMIT)?
                .unwrap_or_default(),
        )?;
        Ok(refs)
    }

    fn tables(&self, probe: &Probe) -> Result<Refs> {
        let mut refs = Refs::default();
        for place in self.places() {
            // The owner's git may compact the tables while they are copied.
            let mut tries = (0..3).map(|_| self.copy_tables(probe, &place));
            if !tries
                .find(Result::is_ok)
                .unwrap_or_else(|| self.copy_tables(probe, &place))?
            {
                continue;
            }
            let listed = probe.ask_text(LIST, "")?;
            let (values, stashes) = listed.split_once("\n\n").unwrap_or_default();
            for line in values.lines() {
                let [id, name, target] = line.split(' ').collect::<Vec<_>>()[..] else {
                    anyhow::bail!("its reftable is damaged")
                };
                ensure!(Kind::of(name) != Kind::Stash, "its reftable is damaged");
                let value = match target {
                    "" => id.to_owned(),
                    _ => format!("ref: {target}"),
                };
                // It names a tree, and only a `git diff` that asks for it reads it.
                if name != "AUTO_MERGE" {
                    refs.values
                        .insert(place.join(name).to_string_lossy().into_owned(), value);
                }
            }
            if place.as_os_str().is_empty() {
                refs.take_stashes(stashes.as_bytes())?;
            }
        }
        Ok(refs)
    }

    /// The entries of a reftable's log of `HEAD`, each in the form of a line of a reflog.
    pub fn logged(&self, probe: &Probe, place: &Path) -> Result<BTreeSet<String>> {
        const LOG: &str = r#"export GIT_DIR=/probe/tables GIT_OBJECT_DIRECTORY=/probe/view/objects
            ! on rev-parse -q --verify HEAD >/dev/null || on log -g --format='%H %H %x09%gs' HEAD --"#;
        let listed = match self.copy_tables(probe, place)? {
            true => probe.ask_text(LOG, "")?,
            false => String::new(),
        };
        Ok(listed.split_inclusive('\n').map(str::to_owned).collect())
    }

    /// Returns whether the place has any tables.
    fn copy_tables(&self, probe: &Probe, place: &Path) -> Result<bool> {
        let folder = place.join("reftable");
        let Some(list) = self.read(folder.join("tables.list"), 1 << 20)? else {
            return Ok(false);
        };
        crate::base::erase::erase(&probe.shell.path("tables"))?;
        probe
            .shell
            .found("tables", probe.digits, Some("reftable"))?;
        let mut room = FILE_LIMIT;
        for name in String::from_utf8_lossy(&list).lines() {
            let is_table = Role::of(&folder.join(name)) == Role::Table && !name.contains('/');
            ensure!(is_table, "its reftable is damaged");
            let table = self
                .read(folder.join(name), room)?
                .context("its reftable lacks a table")?;
            room -= table.len() as u64;
            probe
                .shell
                .put(format!("tables/reftable/{name}"), &table[..])?;
        }
        probe.shell.put("tables/reftable/tables.list", &list[..])?;
        Ok(true)
    }
}

fn value_of(content: &[u8]) -> String {
    let text = str::from_utf8(content.trim_ascii_end()).unwrap_or(JUNK);
    let is_symbolic = text
        .strip_prefix("ref: ")
        .is_some_and(crate::host::git::refs::is_valid_name);
    match is_symbolic || is_id(text) {
        true => text.to_owned(),
        false => JUNK.to_owned(),
    }
}
