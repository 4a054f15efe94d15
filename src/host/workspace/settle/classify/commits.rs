//! New commits that carry what would be held in the work tree.
//!
//! Such a file need not be in the work tree at all. A checkout puts it there, and a push runs a
//! workflow.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::owners::{Blob, Owners};
use super::planted::{self, MANIFEST_LIMIT};
use super::probe::Probe;
use super::{Facts, When, committed, links};
use crate::host::workspace::settle::files::contents;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::Change;

/// Reads tips, the old ones as `^ID`. Of a merge it lists what differs from every parent.
const LIST: &str = r#"commits=$(after rev-list --ignore-missing --stdin)
[ -z "$commits" ] || echo "$commits" | after diff-tree --stdin --root -r -c --raw -z --no-commit-id --no-renames"#;
/// Each takes a walk through the history.
const MOST_SOUGHT: usize = 1000;
const LINK: &str = "120000";
const ABSENT: &str = "000000";

/// One path that a commit changes.
struct Entry<'a> {
    name: &'a Path,
    path: PathBuf,
    mode: &'a str,
    id: &'a str,
    /// What the first parent has there.
    earlier_id: &'a str,
}

/// The first path that needs a yes in the commits that `tips` select.
pub fn first_planted(
    changes: &[Change],
    facts: &Facts,
    probe: &Probe,
    folder: &Path,
    tips: &str,
) -> Result<Option<PathBuf>> {
    let project = &facts.start.project;
    let own_top = folder.parent().filter(|_| folder.ends_with(".git"));
    let top = own_top.filter(|top| top.starts_with(project));
    let listed = probe.ask_bytes(LIST, tips.as_bytes())?;
    let mut fields = listed.split(|&byte| byte == 0);
    let (mut by_name, mut by_content) = (Vec::new(), Vec::new());
    while let Some((facts_of_entry, name)) = fields.next().zip(fields.next()) {
        let entry = Entry::parse(facts_of_entry, name, top.unwrap_or(project))
            .context("git lists a commit in an unknown form")?;
        let is_folder = entry.mode == LINK || entry.mode == "160000";
        if planted::is_protected(&entry.path, false, facts)
            || is_folder && planted::is_protected(&entry.path, true, facts)
        {
            if !entry.is_owners(changes, facts) {
                by_name.push(entry);
            }
        } else if entry.mode == LINK || entry.is_manifest() && entry.mode != ABSENT {
            by_content.push(entry);
        }
    }
    if let Some(entry) = first_unknown(&by_name, facts, probe)? {
        return Ok(Some(entry.name.to_owned()));
    }
    by_content.retain(|entry| {
        !facts.policy.is_build_output(&entry.path) && !entry.is_owners(changes, facts)
    });
    if by_content.is_empty() {
        return Ok(None);
    }
    let ids = by_content
        .iter()
        .map(|entry| format!("{}\n{}\n", entry.earlier_id, entry.id));
    let batch = probe.ask_bytes("after cat-file --batch", String::from_iter(ids).as_bytes())?;
    let mut rest = &batch[..];
    for entry in by_content {
        let blobs = next_blob(&mut rest).zip(next_blob(&mut rest));
        let (earlier, blob) = blobs.context("git's answer is cut short")?;
        if entry.plants(earlier, blob, changes, facts) {
            return Ok(Some(entry.name.to_owned()));
        }
    }
    Ok(None)
}

/// The first entry whose content no commit of the owner's has at that path. A rebase repeats those.
fn first_unknown<'a>(
    entries: &'a [Entry<'a>],
    facts: &Facts,
    probe: &Probe,
) -> Result<Option<&'a Entry<'a>>> {
    if entries.is_empty() || entries.len() > MOST_SOUGHT {
        return Ok(entries.first());
    }
    let blob = |entry: &'a Entry| Blob {
        name: entry.name,
        mode: entry.mode,
        id: entry.id.to_owned(),
    };
    let known = Owners::of(probe, facts.run, facts.fetched)?
        .have(&Vec::from_iter(entries.iter().map(blob)))?;
    Ok(entries
        .iter()
        .zip(known)
        .find(|(_, known)| !known)
        .map(|(entry, _)| entry))
}

impl<'a> Entry<'a> {
    /// A colon for each parent, then the modes and the ids of the parents and of the commit.
    fn parse(line: &'a [u8], name: &'a [u8], top: &Path) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let words: Vec<_> = line.trim_start_matches(':').split(' ').collect();
        let parents = line.find(|letter| letter != ':')?;
        let name = Path::new(OsStr::from_bytes(name));
        Some(Self {
            name,
            path: top.join(name),
            mode: words.get(parents)?,
            earlier_id: words.get(parents + 1)?,
            id: words.get(2 * parents + 1)?,
        })
    }

    fn is_manifest(&self) -> bool {
        self.name.ends_with("package.json")
    }

    /// Whether it only records what the owner's work tree had before the run, or what they agreed to.
    fn is_owners(&self, changes: &[Change], facts: &Facts) -> bool {
        let before = (
            facts.node(changes, &self.path, When::Before),
            facts.open_before(changes, &self.path),
        );
        let accepted = facts.accepted.iter().filter(|(path, _)| *path == self.path);
        let accepted = accepted.map(|(_, node)| {
            (
                node.clone(),
                node.as_ref().and_then(|node| facts.store.open(node).ok()),
            )
        });
        std::iter::once(before)
            .chain(accepted)
            .any(|(node, file)| self.is(node, file))
    }

    fn is(&self, node: Option<Node>, file: Option<std::fs::File>) -> bool {
        let has_id = |size, content: &mut dyn std::io::Read| {
            committed::is_blob(size, content, self.id).unwrap_or(false)
        };
        match (self.mode, node) {
            (mode, None) => mode == ABSENT,
            (LINK, Some(node)) => node.link().is_some_and(|to| {
                let mut to = to.as_os_str().as_bytes();
                has_id(to.len() as u64, &mut to)
            }),
            (_, Some(node)) => file.is_some_and(|mut file| has_id(node.size(), &mut file)),
        }
    }

    fn plants(&self, earlier: &[u8], blob: &[u8], changes: &[Change], facts: &Facts) -> bool {
        if self.mode == LINK {
            let to = Path::new(OsStr::from_bytes(blob));
            return self.is_manifest() || links::would_leave(changes, &self.path, to, facts);
        }
        let owners = facts.open_before(changes, &self.path);
        let owners = owners.and_then(|file| contents(file, MANIFEST_LIMIT));
        planted::new_install_script(blob, &[earlier, &owners.unwrap_or_default()]).is_some()
    }
}

/// Takes one answer of `git cat-file --batch`. A missing object counts as empty.
fn next_blob<'a>(batch: &mut &'a [u8]) -> Option<&'a [u8]> {
    let header = batch.split_off(..=memchr::memchr(b'\n', batch)?)?;
    match str::from_utf8(header).ok()?.split_whitespace().last()? {
        "missing" | "submodule" => Some(&[]),
        size => {
            let blob = batch.split_off(..size.parse::<usize>().ok()?)?;
            batch.split_off_first().map(|_| blob)
        }
    }
}
