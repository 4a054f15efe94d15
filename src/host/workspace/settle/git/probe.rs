//! Asking a confined git about a repository's objects.
//!
//! It works in a stand-in that has the host's objects, those of the run that have been verified, a
//! config of ours, and no refs. So every question names its commits by their ids.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use super::folder::Folder;
use crate::base::git_config::{self as config, Entry};
use crate::cage::mounts::Access;
use crate::host::git::shell::Shell;
use crate::host::runs::Run;

pub struct Probe {
    pub shell: Shell,
    /// How many digits an object's name has.
    pub digits: usize,
    pub is_reftable: bool,
    /// A partial clone lacks objects by design.
    pub is_partial: bool,
}

impl Probe {
    /// `on_host` is the git folder, if the host has it. The formats are those of `like`.
    pub fn new(run: &Run, on_host: Option<(&Path, Access)>, like: &Folder) -> Result<Self> {
        let entries = like.config().entries;
        let format = |key| config::value(&entries, "extensions", key);
        let is_promise = |entry: &Entry| entry.key == "promisor" || entry.key == "partialclone";
        let probe = Self {
            shell: Shell::new(
                &run.dir,
                on_host.map(|(path, access)| (path.into(), access)),
            )?,
            digits: if format("objectformat") == Some("sha256") {
                64
            } else {
                40
            },
            is_reftable: format("refstorage") == Some("reftable"),
            is_partial: entries.iter().any(is_promise),
        };
        probe.shell.found("view", probe.digits, None)?;
        if on_host.is_some() {
            probe.add("objects/info/alternates".as_ref(), &b"/repo/objects\n"[..])?;
        }
        probe.set_shallow(like)?;
        Ok(probe)
    }

    /// Gives the stand-in a file.
    pub fn add(&self, inner: &Path, content: impl Read) -> Result<()> {
        self.shell.put(Path::new("view").join(inner), content)
    }

    /// Makes history end where it does in `folder`.
    pub fn set_shallow(&self, folder: &Folder) -> Result<()> {
        match folder.read("shallow", super::FILE_LIMIT)? {
            Some(ids) => self.add("shallow".as_ref(), &ids[..]),
            None => {
                crate::host::workspace::settle::stored::remove(&self.shell.path("view/shallow"))
            }
        }
    }

    /// What a script prints that calls `g` in place of `git`.
    pub fn ask(&self, script: &str, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let prelude = r#"g() { on --git-dir=/probe/view --literal-pathspecs "$@"; }"#;
        self.shell.ask(&format!("{prelude}\n{script}"), input)
    }

    pub fn ask_text(&self, script: &str, input: impl AsRef<[u8]>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.ask(script, input)?).into_owned())
    }

    /// For each name, the id of the object that it means, if that is there.
    pub fn resolve(&self, names: &[String]) -> Result<Vec<Option<String>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.ask_text("g cat-file --batch-check='%(objectname)'", lines(names, ""))?;
        let id =
            |line: &str| (line.len() == self.digits && !line.contains(' ')).then(|| line.into());
        let ids: Vec<_> = found.lines().map(id).collect();
        anyhow::ensure!(ids.len() == names.len(), "git's answer is cut short");
        Ok(ids)
    }

    /// It is an error if an object is missing on the way from `tips` to `present`, which are complete.
    pub fn check_complete<'a>(
        &self,
        tips: &[String],
        present: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        if tips.is_empty() {
            return Ok(());
        }
        self.shell.put(
            "present",
            lines(HashSet::<_>::from_iter(present), "").as_bytes(),
        )?;
        let missing = if self.is_partial {
            "allow-any"
        } else {
            "error"
        };
        let script = format!(
            "{{ cat; g cat-file --batch-check='^%(objectname)' </probe/present | grep -v ' '; }} |
            g rev-list --objects --quiet --missing={missing} --stdin"
        );
        self.ask(&script, lines(tips, "")).map(drop)
    }

    pub fn is_ancestor(&self, old: &str, new: &str) -> bool {
        self.ask(
            r#"read -r old new; g merge-base --is-ancestor "$old" "$new""#,
            format!("{old} {new}\n"),
        )
        .is_ok()
    }

    /// Whether one of `tips` leads to the commit `id`.
    pub fn is_reached<'a>(&self, id: &str, tips: impl Iterator<Item = &'a str>) -> bool {
        let input = format!("{id}\n{}", lines(tips, "^"));
        self.ask("g rev-list -1 --ignore-missing --stdin", input)
            .is_ok_and(|left| left.is_empty())
    }
}

/// One line for each, after `mark`.
pub fn lines(items: impl IntoIterator<Item = impl AsRef<str>>, mark: &str) -> String {
    let line = |item: &str| [mark, item, "\n"].concat();
    items.into_iter().map(|item| line(item.as_ref())).collect()
}
