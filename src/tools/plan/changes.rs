//! The executor: what a checked plan would write, and writing all of it or none.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, mkdirat, openat2, renameat_with, unlinkat,
};
use rustix::io::Errno;

use super::{Action, SIZE_LIMIT};
use crate::base::{text, token};

pub struct Changes {
    folder: File,
    files: BTreeMap<PathBuf, Change>,
}

struct Change {
    old: Option<Vec<u8>>,
    new: Vec<u8>,
}

/// A new content beside its file, under a temporary name.
struct Staged {
    parent: OwnedFd,
    name: PathBuf,
    temporary: String,
    replaces: bool,
    in_place: bool,
}

/// What has been done on the way, to be finished or taken back.
#[derive(Default)]
struct Progress {
    folders: Vec<(OwnedFd, PathBuf)>,
    files: Vec<Staged>,
}

impl Changes {
    /// Works out each file's final content. Writes nothing.
    pub fn prepare(folder: File, actions: &[Action]) -> Result<Self> {
        let mut changes = Self {
            folder,
            files: BTreeMap::new(),
        };
        for action in actions {
            match action {
                Action::Write { file, text } => *changes.content(file)? = text.clone().into_bytes(),
                Action::Note { file, line } => append(changes.content(file)?, line)
                    .with_context(|| format!("cannot add a note to {}", file.display()))?,
                Action::Reply(_) | Action::Alert(_) => {}
            }
        }
        changes
            .files
            .retain(|_, change| change.old.as_ref() != Some(&change.new));
        Ok(changes)
    }

    fn content(&mut self, path: &Path) -> Result<&mut Vec<u8>> {
        let change = match self.files.entry(path.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let old =
                    current(&self.folder, path).with_context(|| path.display().to_string())?;
                let old = old.map(|(_, content)| content);
                unknown.insert(Change {
                    new: old.clone().unwrap_or_default(),
                    old,
                })
            }
        };
        Ok(&mut change.new)
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    /// A unified diff that is safe to show on a terminal.
    pub fn diff(&self) -> String {
        let mut all = String::new();
        for (path, Change { old, new }) in &self.files {
            let name = text::printable_path(path);
            let before = if old.is_some() { &name } else { "/dev/null" };
            let [old, new] = [old.as_deref().unwrap_or_default(), new].map(String::from_utf8_lossy);
            let diff = similar::TextDiff::configure()
                .timeout(Duration::from_secs(2))
                .diff_lines(&*old, &*new);
            all.push_str(&format!(
                "--- {before}\n+++ {name}\n{}",
                diff.unified_diff()
            ));
        }
        text::printable_block(&all)
    }

    pub fn apply(&self) -> Result<()> {
        let mut progress = Progress::default();
        let staged = self.files.iter().try_for_each(|(path, change)| {
            progress
                .stage(&self.folder, path, change)
                .with_context(|| format!("cannot write {}", path.display()))
        });
        let done = staged.and_then(|()| progress.files.iter_mut().try_for_each(Staged::swap));
        progress.finish(done.is_ok())?;
        done.context("nothing was written")
    }
}

impl Progress {
    fn stage(&mut self, folder: &File, path: &Path, change: &Change) -> Result<()> {
        let old = current(folder, path)?;
        ensure!(
            old.as_ref().map(|(_, content)| content) == change.old.as_ref(),
            "it changed after the plan was shown"
        );
        let parent = self.make_folders(folder, path.parent().context("no parent folder")?)?;
        let temporary = format!(".blindado-{}", token::random(8));
        let mut file = File::from(open(
            &parent,
            temporary.as_ref(),
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        )?);
        let name = path.file_name().context("no file name")?.into();
        self.files.push(Staged {
            parent,
            name,
            temporary,
            replaces: old.is_some(),
            in_place: false,
        });
        if let Some((metadata, _)) = old {
            // Only root can keep another user's ownership.
            let _ = fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
            rustix::fs::fchmod(&file, Mode::from_raw_mode(metadata.mode() & 0o777))?;
        }
        file.write_all(&change.new)?;
        Ok(file.sync_all()?)
    }

    fn make_folders(&mut self, folder: &File, path: &Path) -> Result<OwnedFd> {
        let mut reached = OwnedFd::from(folder.try_clone()?);
        for name in path {
            match mkdirat(&reached, name, Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) => {}
                made => {
                    made?;
                    self.folders.push((reached.try_clone()?, name.into()));
                }
            }
            reached = open(&reached, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
        }
        Ok(reached)
    }

    /// Removes the temporary names, after taking everything back unless it is to be kept.
    fn finish(mut self, keep: bool) -> Result<()> {
        for file in &mut self.files {
            if file.in_place && !keep {
                file.swap()?;
            }
            let _ = unlinkat(&file.parent, &file.temporary, AtFlags::empty());
        }
        for (parent, name) in self.folders.iter().rev().filter(|_| !keep) {
            let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
        Ok(())
    }
}

impl Staged {
    /// Puts the new content in place; a second call takes it back.
    fn swap(&mut self) -> Result<()> {
        let (temporary, name) = (Path::new(&self.temporary), self.name.as_path());
        let (from, to) = if self.in_place {
            (name, temporary)
        } else {
            (temporary, name)
        };
        let how = if self.replaces {
            RenameFlags::EXCHANGE
        } else {
            RenameFlags::NOREPLACE
        };
        renameat_with(&self.parent, from, &self.parent, to, how)
            .with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))?;
        self.in_place = !self.in_place;
        Ok(())
    }
}

/// Opens a path below `folder`, with no link anywhere on the way.
fn open(folder: impl std::os::fd::AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) {
        0o666
    } else {
        0
    });
    openat2(
        folder,
        path,
        flags | OFlags::CLOEXEC,
        mode,
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
    )
}

fn current(folder: &File, path: &Path) -> Result<Option<(std::fs::Metadata, Vec<u8>)>> {
    let file = match open(
        folder,
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
    ) {
        Err(Errno::NOENT) => return Ok(None),
        Err(Errno::LOOP) => bail!("it is a link, or lies behind one"),
        opened => File::from(opened?),
    };
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.nlink() == 1, "it is a hard link");
    ensure!(
        metadata.len() <= SIZE_LIMIT,
        "it is larger than the limit of {SIZE_LIMIT} bytes"
    );
    let mut content = Vec::new();
    file.take(SIZE_LIMIT).read_to_end(&mut content)?;
    Ok(Some((metadata, content)))
}

/// Adds a line, ended as the file's other lines are.
fn append(content: &mut Vec<u8>, line: &str) -> Result<()> {
    let known = std::str::from_utf8(content).context("it is not UTF-8")?;
    let end = if known.contains("\r\n") { "\r\n" } else { "\n" };
    let start = if known.is_empty() || known.ends_with('\n') {
        ""
    } else {
        end
    };
    content.extend([start, line, end].concat().bytes());
    Ok(())
}
