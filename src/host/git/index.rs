//! Which files a repository tracks, from its index (versions 2 to 4, split or not).

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Repo;
use crate::base::git_config::{self as config, Config};
use crate::base::{text, token};
use crate::host::workers;
use crate::workers::git::index::{Listing, Order, number};

const SIZE_LIMIT: u64 = 1 << 30;
const HEADER: usize = 12;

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
    order: Order,
    work_tree: &'a Path,
    found: BTreeMap<PathBuf, Tracked>,
}

impl<'a> Search<'a> {
    fn new(id_length: usize, work_tree: &'a Path, paths: Option<&[&'a Path]>) -> Self {
        let relative = |path: &&Path| {
            Some(
                path.strip_prefix(work_tree)
                    .ok()?
                    .as_os_str()
                    .as_bytes()
                    .to_vec(),
            )
        };
        let wanted = paths.map(|paths| paths.iter().filter_map(relative).collect());
        Self {
            order: Order { id_length, wanted },
            work_tree,
            found: BTreeMap::new(),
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
                return Ok(rest.get(8..8 + self.order.id_length).map(token::hex));
            }
            rest = rest.get(8 + length as usize..).unwrap_or_default();
        }
        Ok(None)
    }

    /// Returns what follows the entries.
    fn entries<'b>(&mut self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        let (id_length, wanted) = (self.order.id_length, self.order.wanted.clone());
        each_entry(&Order { id_length, wanted }, bytes, |name, entry| {
            self.keep(name, entry)
        })
    }

    fn keep(&mut self, name: &[u8], entry: &[u8]) -> Option<()> {
        // A forged index must not lead whoever uses these paths out of the work tree.
        let climbs = name.split(|&byte| byte == b'/').any(|part| part == b"..");
        (!climbs && !name.starts_with(b"/")).then_some(())?;
        let tracked = Tracked {
            mode: number(entry, 24)?,
            size: number(entry, 36)?,
            object_id: token::hex(&entry[40..40 + self.order.id_length]),
        };
        let path = self.work_tree.join(OsStr::from_bytes(name));
        self.found.entry(path).or_insert(tracked);
        Some(())
    }
}

/// Has the worker read an index. Visits each name, with the part of its entry that comes before it, and returns what
/// follows them all. An index that the worker fails on is as good as none.
pub(super) fn each_entry<'b>(
    order: &Order,
    bytes: &'b [u8],
    visit: impl FnMut(&[u8], &'b [u8]) -> Option<()>,
) -> Option<&'b [u8]> {
    let mut findings = Vec::new();
    if bytes.len() <= HEADER || cfg!(test) {
        // An index with no entries needs no process, and a unit test has none to start.
        order.carry_out(bytes, &mut findings).ok()?;
    } else {
        let read = || workers::INDEX.run(order, bytes, |_| bail!("it has nothing to ask"));
        // A worker that was killed must not make the owner's index look like junk.
        findings = read()
            .or_else(|_| read())
            .inspect_err(|error| text::warn(format!("{error:#}")))
            .ok()?;
    }
    each_listed(order, bytes, &findings, visit)
}

fn each_listed<'b>(
    order: &Order,
    bytes: &'b [u8],
    findings: &[u8],
    mut visit: impl FnMut(&[u8], &'b [u8]) -> Option<()>,
) -> Option<&'b [u8]> {
    let listing = postcard::from_bytes::<Option<Listing>>(findings).ok()??;
    let mut rest = listing.names;
    for (start, length) in listing.entries {
        let name = rest.split_off(..=memchr::memchr(0, rest)?)?;
        let entry = bytes
            .get(start..)?
            .get(..length.into())
            .filter(|entry| entry.len() >= 42 + order.id_length)?;
        visit(&name[..name.len() - 1], entry)?;
    }
    bytes.get(listing.end..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_findings_of_the_index_worker() {
        let listing = Listing {
            names: b"a\0b/c\0",
            entries: vec![(12, 62), (76, 64)],
            end: 150,
        };
        crate::base::fuzz::bytes(
            3000,
            &[postcard::to_stdvec(&Some(listing)).unwrap()],
            |findings| {
                let (mut search, order) = (
                    Search::new(20, Path::new("/top"), None),
                    Order {
                        id_length: 20,
                        wanted: None,
                    },
                );
                let rest = each_listed(&order, &[0; 200], findings, |name, entry| {
                    search.keep(name, entry)
                });
                assert!(search.found.keys().all(|path| path.starts_with("/top")));
                rest.is_some()
            },
        );
    }
    crate::base::fuzz::target!(fuzz_findings_of_the_index_worker);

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
