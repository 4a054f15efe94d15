//! Whether a ref, an index or a working file may reach the host's repository. Both views ask here.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::content::{self, Blob, Entry, WorkTree};
use super::folder::{Folder, JUNK};
use super::owners::{Fetches, Owners, Upstream};
use super::probe::{Probe, lines};
use crate::base::text::printable_path;
use crate::host::git::refs::{KEPT, Kind, Move, Refs, in_words, is_valid_name, own_name};
use crate::host::git::roles::{Role, is_id};
use crate::host::git::stage::Stage;
use crate::host::git::working;
use crate::host::runs::Run;
use crate::host::workspace::settle::diff::changed_lines;
use crate::host::workspace::settle::report::shortened;

/// Reads tips. Of a merge it lists what differs from every parent, and what any parent had and it lacks.
const LIST: &str = r#"{ cat; sed 's/^/^/' /probe/owners; } | g rev-list --parents --ignore-missing --stdin >/tmp/commits
list() { g diff-tree --stdin --root -r --raw -z --no-commit-id --no-renames "$@"; }
[ ! -s /tmp/commits ] || list -c </tmp/commits
! grep ' .* ' /tmp/commits >/tmp/merges || list -m --diff-filter=D </tmp/merges"#;
/// So many planted files are shown, and so many lines of each.
const MOST_SHOWN: (usize, usize) = (20, 500);

pub enum Objection {
    /// git would stumble over it, so no yes lets it in.
    Broken(String),
    NeedsYes {
        reason: String,
        /// The protected files that it brings.
        paths: Vec<PathBuf>,
        /// Those files as a diff.
        details: Vec<String>,
    },
}

impl Objection {
    pub fn to(reason: impl Into<String>) -> Self {
        Self::NeedsYes {
            reason: reason.into(),
            paths: Vec::new(),
            details: Vec::new(),
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::Broken(reason) | Self::NeedsYes { reason, .. }) = self;
        reason
    }
}

impl From<anyhow::Error> for Objection {
    fn from(error: anyhow::Error) -> Self {
        let why = crate::base::text::printable(&format!("{error:#}"));
        Self::Broken(format!("may damage git's history: {}", shortened(&why)))
    }
}

pub type Verdict = std::result::Result<(), Objection>;

/// What can be said against a move from its name and its values alone.
pub fn check_move(step: &Move) -> Verdict {
    let (name, own) = (&step.name, own_name(&step.name));
    let is_root = own
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_junk = step.to.as_ref().is_some_and(|to| to.value == JUNK);
    if !is_valid_name(name) || !is_root && !own.starts_with("refs/") || is_junk {
        return Err(Objection::Broken(
            "is not a ref that git could have written".into(),
        ));
    } else if Path::new(own).starts_with(KEPT) {
        return Err(Objection::Broken("is blindado's own".into()));
    } else if Path::new(own).starts_with("refs/replace") {
        return Err(Objection::to("has git show one object in place of another"));
    }
    let target = step.to.as_ref().and_then(|to| to.target());
    let is_usual = match target.filter(|_| step.changes_value()) {
        None => {
            step.kind() == Kind::Head
                || !step.changes_value()
                || step
                    .from
                    .as_ref()
                    .is_none_or(|from| from.target().is_none())
        }
        Some(target) if step.kind() == Kind::Head => target.starts_with("refs/heads/"),
        // The remote's default branch counts as the owner's, so another one takes a yes.
        Some(target) => (name.strip_suffix("HEAD")).is_some_and(|remote| {
            remote.starts_with("refs/remotes/") && target.starts_with(remote) && step.from.is_none()
        }),
    };
    match is_usual {
        true => Ok(()),
        false => Err(Objection::to(format!(
            "makes {} stand for another ref",
            shortened(&in_words(name))
        ))),
    }
}

pub struct Judge<'a> {
    pub probe: &'a Probe,
    pub run: &'a Run,
    pub upstream: &'a Upstream,
    pub fetches: &'a Fetches,
    pub tree: &'a dyn WorkTree,
    /// The top of the work tree.
    pub top: &'a Path,
    /// Reads the refs that speak for the owner. The first are the host's present ones.
    pub read_refs: &'a dyn Fn() -> Result<Vec<Refs>>,
    pub refs: OnceCell<Vec<Refs>>,
    /// The commits that have passed, and those that are only known to be complete.
    pub passed: &'a RefCell<(HashSet<String>, HashSet<String>)>,
}

impl Judge<'_> {
    pub fn refs(&self) -> Result<&[Refs]> {
        if self.refs.get().is_none() {
            let _ = self.refs.set((self.read_refs)()?);
        }
        Ok(self.refs.get().map_or(&[], Vec::as_slice))
    }

    pub fn owners(&self) -> Result<Owners<'_>> {
        let (refs, fetched) = (
            Vec::from_iter(self.refs()?),
            self.upstream.trusted(self.fetches),
        );
        Ok(Owners::of(self.probe, self.run, &refs, fetched))
    }

    /// What a true fetch writes passes whatever it holds, and vouches for nothing.
    pub fn moves<'m>(&self, moves: impl Iterator<Item = &'m Move>) -> Verdict {
        let (mut fetched, mut tips, mut first) = (Vec::new(), Vec::new(), Ok(()));
        for step in moves.filter(|step| step.changes_value()) {
            match check_move(step) {
                Err(broken @ Objection::Broken(_)) => return Err(broken),
                checked => first = first.and(checked),
            }
            match step.new_id() {
                Some(id) if self.upstream.offers(self.fetches, &step.name, id) => {
                    fetched.push(id.to_owned())
                }
                id => tips.extend(id.map(str::to_owned)),
            }
        }
        self.check_fetched(&fetched)?;
        self.commits(tips).and(first)
    }

    /// A fetch writes its refs one by one, so all that it offered is checked with the first.
    fn check_fetched(&self, ids: &[String]) -> Result<()> {
        if ids.iter().all(|id| self.passed.borrow().1.contains(id)) {
            return Ok(());
        }
        let offered: Vec<_> = self.fetches.iter().map(|tip| tip.id.clone()).collect();
        let mut checked: Vec<_> = self
            .probe
            .resolve(&offered)?
            .into_iter()
            .flatten()
            .collect();
        checked.extend_from_slice(ids);
        if self.check_complete(&checked).is_err() {
            checked = ids.to_vec();
            self.check_complete(ids)?;
        }
        let owners = self.owners()?.tips;
        let strangers = checked.iter().filter(|id| !owners.contains(*id)).cloned();
        Owners::disown(self.run, &Vec::from_iter(strangers))?;
        self.passed.borrow_mut().1.extend(checked);
        Ok(())
    }

    fn check_complete(&self, tips: &[String]) -> Result<()> {
        let present = self.refs()?.iter().take(1).flat_map(Refs::tips);
        self.probe.check_complete(tips, present.map(|(_, id)| id))
    }

    /// For the history that these ids, whole or shortened, lead to.
    pub fn commits(&self, mut ids: Vec<String>) -> Verdict {
        ids.retain(|id| !self.passed.borrow().0.contains(id));
        if ids.is_empty() {
            return Ok(());
        }
        let owners = self.owners()?;
        let present: HashSet<_> = self
            .refs()?
            .iter()
            .take(1)
            .flat_map(Refs::tips)
            .map(|(_, id)| id)
            .collect();
        let mut new = ids.clone();
        new.retain(|id| !owners.tips.contains(id) || !present.contains(&**id));
        if !new.is_empty() {
            let peeled: Vec<_> = new.iter().map(|id| format!("{id}^{{commit}}")).collect();
            let commits: Option<Vec<_>> = self.probe.resolve(&peeled)?.into_iter().collect();
            let commits = commits.context("it names a commit that is not there")?;
            self.check_complete(&new)?;
            let listed = owners.ask(LIST, lines(&commits, ""))?;
            let mut fields = listed.split(|&byte| byte == 0);
            let entries = std::iter::from_fn(|| fields.next().zip(fields.next()));
            let entries: Option<Vec<_>> = entries
                .map(|(line, name)| Entry::parse(line, name))
                .collect();
            self.entries(
                entries.context("git lists a commit in an unknown form")?,
                "commits",
            )?;
        }
        self.passed
            .borrow_mut()
            .0
            .extend(ids.into_iter().filter(|id| is_id(id)));
        Ok(())
    }

    fn entries(&self, entries: Vec<Entry>, verb: &str) -> Verdict {
        let mut planted = content::suspects(entries, self.tree, self.top, self.probe)?;
        if !planted.is_empty() {
            planted = content::unknown(planted, &self.owners()?)?;
        }
        let Some(first) = planted.first() else {
            return Ok(());
        };
        let name = |entry: &Entry| shortened(&printable_path(&entry.blob.name));
        let (shown, mut details) = (&planted[..planted.len().min(MOST_SHOWN.0)], Vec::new());
        for (entry, [old, new]) in shown.iter().zip(content::contents(self.probe, shown)?) {
            let lines = changed_lines(&old, &new);
            let more = lines.len().saturating_sub(MOST_SHOWN.1);
            details.push(format!("--- {}", name(entry)));
            details.extend(lines.into_iter().take(MOST_SHOWN.1));
            details.extend((more > 0).then(|| format!("and {more} more lines")));
        }
        let more = planted.len() - shown.len();
        details.extend((more > 0).then(|| format!("and {more} more protected files")));
        Err(Objection::NeedsYes {
            reason: format!("{verb} a change to {} that needs a yes", name(first)),
            paths: planted
                .iter()
                .map(|entry| self.top.join(&entry.blob.name))
                .collect(),
            details,
        })
    }

    /// For an index that is to take the place of `old`. What it leaves out brings nothing in.
    pub fn index(&self, old: &Stage, new: &Stage) -> Verdict {
        if !new.is_sound() {
            return Err(Objection::Broken(
                "is not an index that git could have written".into(),
            ));
        }
        let entry = |key: &(Vec<u8>, u8)| {
            let (mode, id) = new.object(key)?;
            let earlier = old.object(&(key.0.clone(), 0));
            let earlier = earlier.map_or("0".repeat(id.len()), |(_, id)| id);
            let name = OsStr::from_bytes(&key.0).into();
            (earlier != id || old.object(key).is_none_or(|(old, _)| old != mode)).then_some(Entry {
                blob: Blob { name, mode, id },
                earlier,
            })
        };
        let entries: Vec<_> = old.differences(new).into_iter().filter_map(entry).collect();
        let blobs = entries
            .iter()
            .filter(|entry| entry.blob.mode != 0o160000 && !self.probe.is_partial);
        let blobs: Vec<_> = blobs
            .map(|entry| format!("{}^{{blob}}", entry.blob.id))
            .collect();
        if self.probe.resolve(&blobs)?.contains(&None) {
            return Err(Objection::Broken(
                "stages a file that git does not have".into(),
            ));
        }
        self.entries(entries, "stages")
    }

    /// For a file of the role `Commits` or `Todo`.
    pub fn working_file(&self, inner: &Path, content: &[u8]) -> Verdict {
        let name = inner.file_name().unwrap_or_default().to_string_lossy();
        match working::commits_in(Role::of(inner), &name, content).map(|ids| self.commits(ids)) {
            None | Some(Err(Objection::Broken(_))) => {
                Err(Objection::to("git would run or obey it later"))
            }
            Some(verdict) => verdict,
        }
    }

    /// For lines that are added to a reflog.
    pub fn log(&self, lines: &[u8], is_branch: impl Fn(&str) -> bool) -> Verdict {
        self.commits(working::commits_in_log(lines, is_branch).context("a reflog is damaged")?)
    }

    /// As [`Self::log`], for a remote-tracking ref. A line passes if the ref may move as it says.
    pub fn fetch_log(&self, name: &str, lines: &[u8]) -> Verdict {
        let ids = working::commits_in_log(lines, |_| false).context("a reflog is damaged")?;
        let is_present = |id: &String| {
            self.refs()
                .is_ok_and(|refs| refs[0].values.get(name) == Some(id))
        };
        let (fetched, mut others): (Vec<_>, _) = ids
            .into_iter()
            .partition(|id| self.upstream.offers(self.fetches, name, id));
        self.check_fetched(&fetched)?;
        others.retain(|id| !is_present(id));
        self.commits(others)
    }

    /// Where a repository is shallow, `git gc` removes what lies beyond. So the history that the owner
    /// has must not get shorter. The probe is left with the boundary of `new`.
    pub fn shallow(&self, old: &Folder, new: &Folder) -> Verdict {
        let tips = self
            .refs()?
            .iter()
            .take(1)
            .flat_map(Refs::tips)
            .map(|(_, id)| id);
        let tips = lines(tips, "");
        let commits = |folder| -> Result<HashSet<String>> {
            self.probe.set_shallow(folder)?;
            Ok(self
                .probe
                .ask_text("g rev-list --stdin", &tips)?
                .lines()
                .map(str::to_owned)
                .collect())
        };
        let (had, ends) = (commits(old)?, |folder: &Folder| {
            folder.read("shallow", super::FILE_LIMIT)
        });
        let (old_ends, new_ends) = (
            ends(old)?.unwrap_or_default(),
            ends(new)?.unwrap_or_default(),
        );
        let (old_ends, new_ends) = (
            String::from_utf8_lossy(&old_ends),
            String::from_utf8_lossy(&new_ends),
        );
        let cuts = |id: &str| !is_id(id) || had.contains(id) && !old_ends.contains(id);
        // What lies beyond a boundary that an agent drew has never been judged.
        let only_in = |these: &str, others: &str| -> Vec<String> {
            let others: HashSet<_> = others.lines().collect();
            these
                .lines()
                .filter(|id| !others.contains(id) && is_id(id))
                .map(|id| format!("shallow:{id}"))
                .collect()
        };
        Owners::disown(self.run, &only_in(&new_ends, &old_ends))?;
        if only_in(&old_ends, &new_ends)
            .iter()
            .any(|end| Owners::is_disowned(self.run, end))
        {
            self.probe.set_shallow(new)?;
            return Err(Objection::to(
                "shows older history, which has not been checked",
            ));
        }
        match had.is_subset(&commits(new)?) && !new_ends.lines().any(cuts) {
            true => Ok(()),
            false => Err(Objection::to("drops commits from the start of its history")),
        }
    }
}
