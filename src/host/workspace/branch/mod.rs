//! `run --branch`: the agent works in a checkout of its own, and only commits come back.
//!
//! The checkout is an overlay: a shared base, what the branch has otherwise, and the agent's changes.
//! The git folder is an overlay too, as in a staged run, so the branch is judged and moved like any ref.
//! A confined git sets the checkout up before the run, and commits what is left in it afterwards.

mod bases;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use self::bases::Base;
use super::settle::git::{Folder, Probe};
use super::settle::{Files, Store};
use super::view::View;
use crate::base::erase::erase;
use crate::base::text::{printable, printable_path, warn};
use crate::base::{dirs, os_path};
use crate::cage::confined::Confined;
use crate::cage::mounts::{Access, Mount};
use crate::host::git::Repo;
use crate::host::git::refs::is_valid_name;
use crate::host::runs::Run;

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// Past so many paths that differ from the base, the next run makes a new one.
const MOST_DIFFERING: usize = 2000;
/// Past so many paths that the agent wrote, git looks at the whole checkout.
const MOST_NAMED: usize = 200;
const PRELUDE: &str = r#"set -e; ref=refs/heads/$1 start=$2
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c checkout.workers=0 -c submodule.recurse=false "$@"; }
"#;
const FILL: &str = r#"GIT_INDEX_FILE=/base/index git read-tree --reset -u "$start""#;
/// A merge with one tree touches only the files that differ from the index.
const BEGIN: &str = r#"tip=$(git rev-parse -q --verify "$ref") || { tip=$start; git update-ref "$ref" "$tip"; }
git symbolic-ref HEAD "$ref"
cp /base/index "$(git rev-parse --git-path index)"
[ "$tip" = "$(cat /base/commit)" ] || git read-tree -m -u "$tip""#;
/// Reads the paths that may have changed. If the agent has gone to another commit, the branch follows,
/// or gets a last commit with both for parents. A new branch that has gained nothing is removed.
const END: &str = r#"for lock in index HEAD "$ref" reftable/tables.list; do rm -f "$(git rev-parse --git-path "$lock.lock")"; done
xargs -0 -r git -c core.fsmonitor=false --literal-pathspecs ls-files -z -o -m -d --exclude-standard -- >/tmp/left
git update-index --add --remove --replace -z --stdin </tmp/left
tree=$(git write-tree) last=$(git rev-parse -q --verify HEAD || true) tip=$(git rev-parse -q --verify "$ref" || true)
[ -z "$last" ] || [ -z "$tip" ] || ! git merge-base --is-ancestor "$tip" "$last" || tip=
if [ "$tree" != "$(git rev-parse -q --verify "$last^{tree}")" ]; then
    git var GIT_COMMITTER_IDENT >/dev/null 2>&1 || export GIT_AUTHOR_NAME=blindado GIT_COMMITTER_NAME=blindado EMAIL=blindado@localhost
    last=$(git commit-tree ${tip:+-p $tip} ${last:+-p $last} -m 'blindado: what the agent left uncommitted' -m "Blindado-Run: $4" "$tree")
elif [ -n "$tip" ]; then
    git symbolic-ref -q HEAD >/dev/null || [ -n "$(git for-each-ref --contains "$last" refs/heads)" ] || git update-ref refs/heads/detached "$last"
    last=$tip
fi
if [ "$last" = "$start" ] && [ "$3" = new ]; then git update-ref --no-deref -d "$ref"; else git update-ref --no-deref "$ref" "$last"; fi"#;

/// A run's checkout. It is saved with the run, so that one that is killed can still be committed.
#[derive(Serialize, Deserialize)]
pub struct Checkout {
    pub name: String,
    start: String,
    is_new: bool,
    #[serde(with = "os_path")]
    project: PathBuf,
    #[serde(with = "os_path")]
    home: PathBuf,
    /// The overlays, the project's first, and git's settings.
    mounts: Vec<Mount>,
    git_config: Vec<(String, String)>,
}

impl Checkout {
    /// Finds the commit to start from: the branch's, or else the owner's `HEAD`.
    pub fn plan(project: &Path, home: &Path, run: &Run, name: &str) -> Result<Self> {
        let shown = printable(name);
        ensure!(
            is_valid_name(name) && !name.starts_with('-') && !["HEAD", "@"].contains(&name),
            "--branch: `{shown}` is not a name that git takes for a branch"
        );
        let repo = Repo::at(project)?
            .context("--branch needs a git repository; `git init` and a first commit make one")?;
        let (files, store) = (
            Files::open(std::slice::from_ref(&repo.common_dir))?,
            Store::at(run.dir.clone()),
        );
        let host = Folder::new(&files, &store, &repo.common_dir);
        let refs = host.refs(&Probe::new(
            run,
            Some((&repo.common_dir, Access::ReadOnly)),
            &host,
        )?)?;
        let (branch, head) = (format!("refs/heads/{name}"), repo.head_name());
        ensure!(
            refs.heads_on(&branch).count() == 0,
            "--branch: {shown} is checked out, and the run must not move it under you; name another branch"
        );
        let clashes = |other: &&String| {
            **other != branch
                && (Path::new(other).starts_with(&branch) || Path::new(&branch).starts_with(other))
        };
        if let Some(other) = refs.values.keys().find(clashes) {
            bail!(
                "--branch: git cannot have {shown} beside {}",
                printable(other)
            );
        }
        let start = refs.resolve(&branch).or(refs.resolve(&head));
        Ok(Self {
            name: name.to_owned(),
            start: start
                .context("--branch needs a commit to start from")?
                .to_owned(),
            is_new: refs.resolve(&branch).is_none(),
            project: project.to_owned(),
            home: home.to_owned(),
            mounts: Vec::new(),
            git_config: Vec::new(),
        })
    }

    fn file(run: &Run) -> PathBuf {
        run.dir.join("checkout")
    }

    pub fn of(run: &Run) -> Result<Option<Self>> {
        super::settle::stored::read(&Self::file(run))
    }

    /// Checks the branch out into the layers of `view`.
    pub fn begin(mut self, run: &Run, view: &View, base: &mut Base) -> Result<()> {
        let apart = view.apart.as_ref().context("the view has no checkout")?;
        (self.mounts, self.git_config) = (view.mounts_for_git(), view.git_config.clone());
        let bind = |source: &Path, target: &Path, access| Mount::Bind {
            source: source.into(),
            target: target.into(),
            access,
        };
        if base.is_empty() {
            apart.make_mount_points()?;
            let mounts = [
                bind(&base.tree(), &self.project, Access::ReadWrite),
                bind(&base.dir, "/base".as_ref(), Access::ReadWrite),
            ];
            self.git(run, FILL, mounts, &[])
                .context("cannot check the branch out")?;
            fs::write(base.dir.join("commit"), &self.start)?;
            base.mark_ready()?;
        }
        let delta = Mount::Overlay {
            lowers: vec![base.tree()],
            store: apart.delta.clone(),
            target: self.project.clone(),
        };
        self.git(
            run,
            BEGIN,
            [delta, bind(&base.dir, "/base".as_ref(), Access::ReadOnly)],
            &[],
        )
        .context("cannot check the branch out")?;
        if written(&apart.delta.join("upper"), MOST_DIFFERING).is_none() {
            base.retire();
        }
        super::settle::stored::write(
            &Self::file(run),
            &self,
            crate::base::atomic::Durability::Unsynced,
        )
    }

    /// Commits what the agent left, in the run's own copy of the git folder.
    pub fn end(&self, run: &Run) {
        let Some(checkout @ Mount::Overlay { store, .. }) = self.mounts.first() else {
            return;
        };
        let upper = store.join("upper");
        let paths = written(&upper, MOST_NAMED).unwrap_or(vec![".".into()]);
        let paths: Vec<_> = paths
            .iter()
            .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        let ended = renew_work(store).and_then(|()| self.git(run, END, [checkout.clone()], &paths));
        if let Err(error) = ended.and_then(|()| Ok(erase(store)?)) {
            let kept = run.dir.join("uncommitted");
            if fs::rename(upper, &kept).is_ok() {
                warn(format!(
                    "cannot commit what the agent left: {error:#}. The files that it wrote are in {}",
                    printable_path(&kept)
                ));
            }
        }
    }

    /// Runs a script in the project, which `first` shows.
    fn git<const N: usize>(
        &self,
        run: &Run,
        script: &str,
        first: [Mount; N],
        input: &[u8],
    ) -> Result<()> {
        let (script, id) = (format!("{PRELUDE}{script}"), run.id.to_string());
        let words = [
            "/bin/sh",
            "-c",
            &script,
            "sh",
            &self.name,
            &self.start,
            if self.is_new { "new" } else { "old" },
            &id,
        ];
        let confined = Confined::new(words)
            .in_project(&self.project, self.git_config.clone())
            .env("HOME", &self.home);
        let mounts: Vec<_> = first
            .into_iter()
            .chain(self.mounts.iter().skip(1).cloned())
            .collect();
        let stores = || {
            self.mounts.iter().skip(1).filter_map(|mount| match mount {
                Mount::Overlay { store, .. } => Some(store),
                _ => None,
            })
        };
        stores().try_for_each(|store| renew_work(store))?;
        let output = mounts
            .into_iter()
            .fold(confined, Confined::mount)
            .memory(16 << 30)
            .timeout(TIME_LIMIT)
            .run(input);
        stores().try_for_each(|store| renew_work(store))?;
        let output = output?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status == 0,
            "{}",
            printable(complaint.lines().last().unwrap_or("git failed"))
        );
        Ok(())
    }
}

/// A volatile overlay leaves a mark that keeps its store from being mounted again.
fn renew_work(store: &Path) -> Result<()> {
    dirs::unlock_overlay_work(&store.join("work"));
    Ok(erase(&store.join("work/work"))?)
}

/// The paths that an overlay's upper folder decides, unless there are more than `most`.
fn written(upper: &Path, most: usize) -> Option<Vec<PathBuf>> {
    let (mut paths, mut left) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = left.pop() {
        for entry in fs::read_dir(upper.join(&folder)).ok()? {
            let entry = entry.ok()?;
            let is_opaque =
                || rustix::fs::lgetxattr(entry.path(), "user.overlay.opaque", &mut [0]).is_ok();
            let is_merged = entry.file_type().ok()?.is_dir() && !is_opaque();
            if is_merged { &mut left } else { &mut paths }.push(folder.join(entry.file_name()));
            (paths.len() + left.len() <= most).then_some(())?;
        }
    }
    Some(paths)
}
