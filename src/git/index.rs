//! Which files a repository tracks, from its index (versions 2 to 4, split or not).

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Repo;
use super::config::{self, Config};
use crate::{text, token};

const SIZE_LIMIT: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracked {
    /// As in `stat`; a submodule has 0o160000.
    pub mode: u32,
    /// The size that the file had when git last looked.
    pub size: u32,
    pub object_id: String,
}

/// The tracked files that are, or lie in, one of these absolute paths.
pub fn read(repo: &Repo, paths: &[&Path]) -> Result<BTreeMap<PathBuf, Tracked>> {
    let config = Config::read(&repo.common_dir.join("config"))?;
    let format = config::value(&config.entries, "extensions", "objectformat");
    let relative = paths
        .iter()
        .filter_map(|path| path.strip_prefix(&repo.work_tree).ok());
    let mut search = Search {
        id_length: if format == Some("sha256") { 32 } else { 20 },
        wanted: relative.map(|path| path.as_os_str().as_bytes()).collect(),
        everything: false,
        work_tree: &repo.work_tree,
        found: BTreeMap::new(),
    };
    if let Some(shared) = search.file(&repo.git_dir.join("index"))? {
        search.file(&repo.git_dir.join(format!("sharedindex.{shared}")))?;
    }
    Ok(search.found)
}

/// Whether two index files stage the same contents, as they do before and after `git status`.
pub fn same_entries(one: &[u8], other: &[u8]) -> bool {
    let staged = |bytes, id_length| {
        let mut search = Search {
            id_length,
            wanted: HashSet::new(),
            everything: true,
            work_tree: Path::new(""),
            found: BTreeMap::new(),
        };
        search.entries(bytes)?;
        let files = search.found.into_iter();
        Some(Vec::from_iter(
            files.map(|(path, file)| (path, file.mode, file.object_id)),
        ))
    };
    let first = [20, 32]
        .into_iter()
        .find_map(|length| Some((length, staged(one, length)?)));
    first.is_some_and(|(length, files)| staged(other, length) == Some(files))
}

struct Search<'a> {
    id_length: usize,
    wanted: HashSet<&'a [u8]>,
    everything: bool,
    work_tree: &'a Path,
    found: BTreeMap<PathBuf, Tracked>,
}

impl Search<'_> {
    /// Returns the id of the shared index, if this one is split.
    fn file(&mut self, path: &Path) -> Result<Option<String>> {
        let bytes = match text::read_bytes(path, SIZE_LIMIT) {
            Err(error) if text::is_not_found(&error) => return Ok(None),
            bytes => bytes?,
        };
        let mut rest = self
            .entries(&bytes)
            .with_context(|| format!("{} is not a git index", text::printable_path(path)))?;
        // git writes this extension before the others, but for an optional table of offsets.
        while let (Some(name), Some(length)) = (rest.get(..4), number(rest, 4)) {
            if name == b"link" {
                return Ok(rest.get(8..8 + self.id_length).map(token::hex));
            }
            rest = rest.get(8 + length as usize..).unwrap_or_default();
        }
        Ok(None)
    }

    /// Returns what follows the entries.
    fn entries<'b>(&mut self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        let (version, count) = (number(bytes, 4)?, number(bytes, 8)?);
        (bytes.starts_with(b"DIRC") && (2..=4).contains(&version)).then_some(())?;
        let lengths: HashSet<_> = self.wanted.iter().map(|path| path.len()).collect();
        let lengths = Vec::from_iter(lengths);
        let mut rest = &bytes[12..];
        let mut name = Vec::new();
        for _ in 0..count {
            let entry = rest;
            let flags = 40 + self.id_length;
            let extended = entry.get(flags)? & 0x40 != 0;
            rest = entry.get(flags + if extended { 4 } else { 2 }..)?;
            let dropped = if version == 4 {
                varint(&mut rest)?
            } else {
                name.len()
            };
            name.truncate(name.len().saturating_sub(dropped));
            let end = memchr::memchr(0, rest).filter(|end| name.len() + end <= 1 << 16)?;
            name.extend_from_slice(&rest[..end]);
            let length = entry.len() - rest.len() + end + 1;
            rest = entry.get(
                if version == 4 {
                    length
                } else {
                    length.next_multiple_of(8)
                }..,
            )?;
            if self.everything || lengths.iter().any(|&length| self.is_wanted(&name, length)) {
                self.keep(&name, entry)?;
            }
        }
        Some(rest)
    }

    /// Whether the first `length` bytes of `name` are a wanted file or folder.
    fn is_wanted(&self, name: &[u8], length: usize) -> bool {
        (name.len() == length || name.get(length) == Some(&b'/'))
            && self.wanted.contains(&name[..length])
    }

    fn keep(&mut self, name: &[u8], entry: &[u8]) -> Option<()> {
        // A forged index must not lead whoever uses these paths out of the work tree.
        name.split(|&byte| byte == b'/')
            .all(|part| part != b"..")
            .then_some(())?;
        let tracked = Tracked {
            mode: number(entry, 24)?,
            size: number(entry, 36)?,
            object_id: token::hex(&entry[40..40 + self.id_length]),
        };
        let path = self.work_tree.join(OsStr::from_bytes(name));
        self.found.entry(path).or_insert(tracked);
        Some(())
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_mul(128)? + usize::from(byte & 127);
        if byte & 128 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_index_gives_the_same_files() {
        for (init, form) in [
            ("", "update-index --index-version 2"),
            ("", "update-index --skip-worktree a/key"),
            ("", "update-index --index-version 4"),
            ("", "update-index --split-index"),
            ("--object-format=sha256", "status"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path().canonicalize().unwrap();
            let script = format!(
                "git init -q {init}; mkdir a ab; echo 12 >a/key; : >ab/c; : >.env; : >.env2; \
                 git add .; git {form}"
            );
            let mut shell = std::process::Command::new("sh");
            let made = shell.args(["-ec", &script]).current_dir(&top).output();
            assert!(made.unwrap().status.success());
            let repo = Repo::at(&top).unwrap().unwrap();
            let found = read(&repo, &[&top.join("a"), &top.join(".env"), &top.join("no")]).unwrap();
            let names: Vec<_> = found.keys().cloned().collect();
            assert_eq!(names, [top.join(".env"), top.join("a/key")], "{form}");
            assert_eq!(found[&names[1]].mode, 0o100644);
        }
    }
}
