//! Asking git about a repository as it was before a run and as it would be after it.
//!
//! git reads what the agent wrote, so it runs confined, on two stand-in git folders that hold only
//! refs and objects under a config of ours.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Facts, When};
use crate::base::erase::{Transient, erase};
use crate::base::git_config::{self as config, Config, Entry};
use crate::cage::confined::Confined;
use crate::cage::mounts::{Access, Mount};
use crate::host::runs::Run;
use crate::host::workspace::settle::files::Files;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::{Change, below, find};
use crate::host::workspace::settle::store::Store;

const REFS: [&str; 6] = [
    "HEAD",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
    "logs/refs/stash",
];
/// For all that is copied to the stand-ins. A sparse file costs the agent nothing.
const COPY_LIMIT: u64 = 512 << 20;
/// Checking every object after a repack takes as long as the repack did.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// Both folders get these as functions. A forged cache must not speak for the objects.
const PRELUDE: &str = r#"set -e
export GIT_NO_REPLACE_OBJECTS=1 GIT_CONFIG_NOSYSTEM=1
on() { git -c core.commitGraph=false -c core.multiPackIndex=false -c pack.useBitmaps=false "$@"; }
before() { on --git-dir=/probe/before "$@"; }
after() { on --git-dir=/probe/after "$@"; }
"#;

pub struct Probe<'a> {
    changes: &'a [Change],
    files: &'a Files,
    store: &'a Store,
    folder: &'a Path,
    dir: Transient,
    copied: Cell<u64>,
}

impl<'a> Probe<'a> {
    pub fn of(changes: &'a [Change], facts: &'a Facts, folder: &'a Path) -> Result<Self> {
        Self::new(changes, facts.files, facts.store, facts.run, folder)
    }

    /// Both stand-ins start with every object that the real folder has.
    pub fn new(
        changes: &'a [Change],
        files: &'a Files,
        store: &'a Store,
        run: &Run,
        folder: &'a Path,
    ) -> Result<Self> {
        let probe = Self {
            changes,
            files,
            store,
            folder,
            dir: Transient(run.dir.join("probe")),
            copied: Cell::new(0),
        };
        let objects = files.look(&folder.join("objects"))?;
        ensure!(
            objects.is_some_and(|node| node.is_folder()),
            "its objects are not in a folder"
        );
        erase(&probe.dir.0)?;
        let config = probe.config();
        for when in [When::Before, When::After] {
            probe.write(when, "config", config.as_bytes())?;
            probe.write(when, "objects/info/alternates", b"/objects\n")?;
            fs::create_dir(probe.place(when, "refs".as_ref())?)?;
            REFS.iter().try_for_each(|name| probe.copy(when, name))?;
            probe.add_changed_objects(when)?;
        }
        Ok(probe)
    }

    /// The formats that the owner's config names, and nothing else of it.
    fn config(&self) -> String {
        let owners = self
            .read(When::Before, "config")
            .and_then(|bytes| Config::parse(&bytes).ok());
        let is_format = |entry: &Entry| {
            entry.is("extensions", "objectformat") || entry.is("extensions", "refstorage")
        };
        let mut entries = vec![
            Entry::new("core", None, "repositoryformatversion", "1"),
            Entry::new("core", None, "bare", "true"),
        ];
        entries.extend(
            owners
                .unwrap_or_default()
                .entries
                .into_iter()
                .filter(is_format),
        );
        config::render(&entries)
    }

    /// The run's version of what the owner also changed will not land.
    fn version(change: &Change, when: When) -> Option<&Node> {
        match when == When::After && !change.contested {
            true => change.after.as_ref(),
            false => change.before.as_ref(),
        }
    }

    pub fn read(&self, when: When, inner: impl AsRef<Path>) -> Option<Vec<u8>> {
        let path = self.folder.join(inner);
        let (files, store) = (self.files, self.store);
        match find(self.changes, &path) {
            Some(at) => store.bytes(Self::version(&self.changes[at], when)?, COPY_LIMIT),
            None => files.bytes(&path, COPY_LIMIT),
        }
    }

    pub fn write(&self, when: When, inner: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
        self.copied.update(|copied| copied + contents.len() as u64);
        ensure!(
            self.copied.get() <= COPY_LIMIT,
            "its refs are larger than the limit of 512 MiB"
        );
        Ok(fs::write(self.place(when, inner.as_ref())?, contents)?)
    }

    fn place(&self, when: When, inner: &Path) -> Result<PathBuf> {
        let path = self
            .dir
            .0
            .join(if when == When::Before {
                "before"
            } else {
                "after"
            })
            .join(inner);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        Ok(path)
    }

    /// Copies a file of the git folder, or all the files in a folder of it.
    pub fn copy(&self, when: When, inner: impl AsRef<Path>) -> Result<()> {
        let top = self.folder.join(inner);
        let changed = self.changes[below(self.changes, &top)]
            .iter()
            .map(|change| change.path.clone());
        for path in self.unchanged_files(&top)?.into_iter().chain(changed) {
            let inner = path.strip_prefix(self.folder)?;
            if let Some(contents) = self.read(when, inner) {
                self.write(when, inner, &contents)?;
            }
        }
        Ok(())
    }

    fn unchanged_files(&self, top: &Path) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        let mut left = Vec::from_iter(self.files.look(top)?.map(|node| (top.to_owned(), node)));
        while let Some((path, node)) = left.pop() {
            if node.is_folder() {
                left.extend(
                    self.files
                        .list(&path)?
                        .into_iter()
                        .map(|(name, node)| (path.join(name), node)),
                );
            } else if node.is_file() && find(self.changes, &path).is_none() {
                files.push(path);
            }
        }
        Ok(files)
    }

    /// The real folder has only one side of each change: the old in a staged run, the new in a live.
    fn add_changed_objects(&self, when: When) -> Result<()> {
        for change in &self.changes[below(self.changes, &self.folder.join("objects"))] {
            let inner = change.path.strip_prefix(self.folder)?;
            let Some(node) =
                Self::version(change, when).filter(|node| node.is_file() && holds_objects(inner))
            else {
                continue;
            };
            match node.digest() {
                Some(digest) => self.store.link(digest, &self.place(when, inner)?)?,
                // The objects that a live run makes are not copied.
                None => symlink(Path::new("/").join(inner), self.place(when, inner)?)?,
            }
        }
        Ok(())
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes[below(self.changes, self.folder)]
    }

    /// Leaves `after` with only the objects that outlast the run.
    pub fn drop_removed_objects(&self) -> Result<()> {
        self.write(When::After, "objects/info/alternates", b"")?;
        for path in self.unchanged_files(&self.folder.join("objects"))? {
            let inner = path.strip_prefix(self.folder)?;
            if holds_objects(inner) {
                symlink(Path::new("/").join(inner), self.place(When::After, inner)?)?;
            }
        }
        Ok(())
    }

    /// The output of a shell script that calls `before` and `after` in place of `git`.
    pub fn ask(&self, script: &str, input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.ask_bytes(script, input)?).into_owned())
    }

    pub fn ask_bytes(&self, script: &str, input: &[u8]) -> Result<Vec<u8>> {
        let show = |source, target: &str| Mount::Bind {
            source,
            target: target.into(),
            access: Access::ReadOnly,
        };
        let output = Confined::new(["/bin/sh", "-c", &format!("{PRELUDE}{script}")])
            .mount(show(self.dir.0.clone(), "/probe"))
            .mount(show(self.folder.join("objects"), "/objects"))
            .memory(16 << 30)
            .timeout(TIME_LIMIT)
            .run(input)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status == 0,
            "{}",
            complaint.lines().last().unwrap_or("git failed")
        );
        Ok(output.stdout)
    }
}

/// A loose object, or a pack or its index: all else under `objects` is a cache.
pub fn holds_objects(inner: &Path) -> bool {
    let shelf = inner.strip_prefix("objects").ok().and_then(Path::parent);
    match shelf.and_then(Path::to_str) {
        Some("pack") => inner
            .extension()
            .is_some_and(|end| end == "pack" || end == "idx" || end == "promisor"),
        Some(shelf) => shelf.len() == 2,
        None => false,
    }
}
