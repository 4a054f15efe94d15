//! Which files a repository tracks, from its index (versions 2 to 4, split or not).

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Repo;
use crate::base::git_config::{self as config, Config};
use crate::base::{text, token};

const SIZE_LIMIT: u64 = 1 << 30;
/// For all the names that are kept. Version 4 can spell a long one in a few bytes.
pub(super) const NAMES_LIMIT: usize = 256 << 20;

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
    let id_length = if format == Some("sha256") { 32 } else { 20 };
    let mut search = Search::new(id_length, &repo.work_tree, Some(paths));
    if let Some(shared) = search.file(&repo.git_dir.join("index"))? {
        search.file(&repo.git_dir.join(format!("sharedindex.{shared}")))?;
    }
    Ok(search.found)
}

/// As [`read`], from the bytes of one index file.
pub fn parse(
    bytes: &[u8],
    work_tree: &Path,
    paths: Option<&[&Path]>,
) -> Option<BTreeMap<PathBuf, Tracked>> {
    [20, 32].into_iter().find_map(|id_length| {
        let mut search = Search::new(id_length, work_tree, paths);
        search.entries(bytes).map(|_| search.found)
    })
}

/// Whether two index files stage the same contents, as they do before and after `git status`.
pub fn same_entries(one: &[u8], other: &[u8]) -> bool {
    let staged = |bytes| {
        let files = parse(bytes, Path::new(""), None)?.into_iter();
        Some(Vec::from_iter(
            files.map(|(path, file)| (path, file.mode, file.object_id)),
        ))
    };
    staged(one).is_some_and(|files| staged(other) == Some(files))
}

struct Search<'a> {
    id_length: usize,
    /// Without any, every file is wanted.
    wanted: Option<HashSet<&'a [u8]>>,
    work_tree: &'a Path,
    found: BTreeMap<PathBuf, Tracked>,
    room: usize,
}

impl<'a> Search<'a> {
    fn new(id_length: usize, work_tree: &'a Path, paths: Option<&[&'a Path]>) -> Self {
        let relative =
            |path: &&'a Path| Some(path.strip_prefix(work_tree).ok()?.as_os_str().as_bytes());
        Self {
            id_length,
            wanted: paths.map(|paths| paths.iter().filter_map(relative).collect()),
            work_tree,
            found: BTreeMap::new(),
            room: NAMES_LIMIT,
        }
    }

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
        let wanted = self.wanted.iter().flatten();
        let lengths = Vec::from_iter(HashSet::<_>::from_iter(wanted.map(|path| path.len())));
        let id_length = self.id_length;
        Entries { id_length }.each(bytes, |name, entry| {
            match self.wanted.is_none()
                || lengths.iter().any(|&length| self.is_wanted(name, length))
            {
                true => self.keep(name, entry),
                false => Some(()),
            }
        })
    }

    /// Whether the first `length` bytes of `name` are a wanted file or folder.
    fn is_wanted(&self, name: &[u8], length: usize) -> bool {
        (name.len() == length || name.get(length) == Some(&b'/'))
            && self
                .wanted
                .as_ref()
                .is_some_and(|wanted| wanted.contains(&name[..length]))
    }

    fn keep(&mut self, name: &[u8], entry: &[u8]) -> Option<()> {
        // A forged index must not lead whoever uses these paths out of the work tree.
        let climbs = name.split(|&byte| byte == b'/').any(|part| part == b"..");
        (!climbs && !name.starts_with(b"/")).then_some(())?;
        self.room = self.room.checked_sub(name.len())?;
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

/// Reads the entries of an index whose ids have this many bytes.
pub(super) struct Entries {
    pub id_length: usize,
}

impl Entries {
    /// Visits each name, with the part of its entry that comes before it. Returns what follows them all.
    pub fn each<'b>(
        &self,
        bytes: &'b [u8],
        mut visit: impl FnMut(&[u8], &'b [u8]) -> Option<()>,
    ) -> Option<&'b [u8]> {
        let (version, count) = (number(bytes, 4)?, number(bytes, 8)?);
        (bytes.starts_with(b"DIRC") && (2..=4).contains(&version)).then_some(())?;
        let mut rest = &bytes[12..];
        let mut name = Vec::new();
        for _ in 0..count {
            let entry = rest;
            let flags = 40 + self.id_length;
            let stated = u16::from_be_bytes(*entry.get(flags..)?.first_chunk()?) & 0xfff;
            let extended = entry.get(flags)? & 0x40 != 0;
            let fixed = rest.split_off(..flags + if extended { 4 } else { 2 })?;
            let dropped = match version {
                4 => varint(&mut rest)?,
                _ => name.len(),
            };
            name.truncate(name.len().saturating_sub(dropped));
            let end = memchr::memchr(0, rest).filter(|end| name.len() + end <= 1 << 16)?;
            name.extend_from_slice(&rest[..end]);
            // This also tells the two lengths of an id apart.
            (name.len().min(0xfff) == usize::from(stated)).then_some(())?;
            let length = entry.len() - rest.len() + end + 1;
            rest = entry.get(
                if version == 4 {
                    length
                } else {
                    length.next_multiple_of(8)
                }..,
            )?;
            visit(&name, fixed)?;
        }
        Some(rest)
    }
}

pub(super) fn number(bytes: &[u8], at: usize) -> Option<u32> {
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
    fn an_index_that_unpacks_to_gigabytes_is_refused() {
        let index = |count: u32| {
            let entry = |name: &[u8]| [&[0; 60][..], &[0x0f, 0xff, 0], name, &[0]].concat();
            let rest = entry(b"").repeat(count as usize - 1);
            [
                &b"DIRC\0\0\0\x04"[..],
                &count.to_be_bytes(),
                &entry(&[b'x'; 65_000]),
                &rest,
            ]
            .concat()
        };
        assert!(parse(&index(10), Path::new(""), None).is_some());
        assert!(parse(&index(100_000), Path::new(""), None).is_none());
    }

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
