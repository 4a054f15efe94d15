//! Putting back the mounts that the host drops, and changing a git config that is under one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::CageTree;
use crate::base::git_config::{self as config, Config};
use crate::base::text::printable_path;
use crate::base::{dirs, token};
use crate::host::audit::{Event, Via};
use crate::host::gate::Gate;
use crate::host::workspace::view::plan::Cover;
use crate::host::workspace::view::walk::open_plain;
use crate::host::workspace::view::{View, repos};
use crate::policy::Treatment;
use crate::policy::git_config::risky_change;
use crate::policy::secrets::git_config;
use crate::sys::notify::Answer;
use crate::sys::remount;

/// How long an editor may take between removing a file and writing it anew.
const SAVING: Duration = Duration::from_secs(2);

pub struct Covers {
    by_path: BTreeMap<PathBuf, Cover>,
    /// When the host removed a covered file.
    removed: HashMap<PathBuf, Instant>,
    /// The config files of the repositories that the agent works in.
    configs: HashSet<PathBuf>,
    dir: PathBuf,
    cage: Arc<CageTree>,
    gate: Arc<Gate>,
}

impl Covers {
    pub fn new(view: &View, cage: Arc<CageTree>, gate: Arc<Gate>) -> Self {
        let repos = view.survey.repos.iter();
        let configs = repos.flat_map(|repo| {
            [
                repo.common_dir.join("config"),
                repo.git_dir.join("config.worktree"),
            ]
        });
        Self {
            by_path: view.covers.clone(),
            removed: HashMap::new(),
            configs: configs.collect(),
            dir: view.dir.clone(),
            cage,
            gate,
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    pub fn any_below(&self, folder: &Path) -> bool {
        let mut after = self
            .by_path
            .range(folder.to_owned()..)
            .map(|(path, _)| path);
        after
            .find(|path| *path != folder)
            .is_some_and(|path| path.starts_with(folder))
    }

    pub fn any_above(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.has(above))
    }

    /// Whether the agent finds a mount at `path`. A mount follows its file when the host renames it.
    pub fn is_in_place(&self, path: &Path) -> bool {
        let status = |file| rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
        let found = self
            .cage
            .open(path, OFlags::PATH | OFlags::NOFOLLOW)
            .and_then(status);
        found.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    pub fn note_removed(&mut self, path: PathBuf) {
        if self.by_path.get(&path) == Some(&Cover::ReadOnly) {
            self.removed.insert(path, Instant::now());
        }
    }

    /// Covers what is at `path` now, with egress paused. False if it is not the file that was
    /// covered, or its successor, and so may be the agent's.
    pub fn repair(&mut self, path: &Path) -> Result<bool> {
        let _pause = self.gate.pause();
        if self
            .removed
            .remove(path)
            .is_some_and(|at| at.elapsed() > SAVING)
        {
            self.by_path.remove(path);
            return Ok(false);
        }
        if self.is_in_place(path) {
            return Ok(true);
        }
        let name = printable_path(path);
        let source = match self.by_path[path].clone() {
            Cover::Mask(source) if source.is_dir() != path.is_dir() => return Ok(false),
            Cover::Mask(source) => Some(source),
            Cover::Allowed => {
                self.gate.touch_secret(format!(
                    "{name} was replaced, so reads can no longer be seen"
                ));
                None
            }
            Cover::ReadOnly if !self.configs.contains(path) => None,
            Cover::ReadOnly | Cover::Scrubbed(_) => self.scrub_again(path)?,
        };
        let cage = self
            .cage
            .namespaces
            .as_ref()
            .context("nothing is covered")?;
        if let Err(error) = remount::cover(cage, source.as_deref(), path) {
            // The file may be gone again already.
            let is_gone = matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
            );
            ensure!(is_gone, "cannot cover {name} again: {error}");
            return Ok(!path.is_symlink());
        }
        self.gate.record(Event::Note {
            text: format!("{name} was replaced on the host, and is covered again"),
        });
        Ok(true)
    }

    /// A copy without tokens, if the config now needs one.
    fn scrub_again(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let mut copy = None;
        if let Some(shown) = repos::scrubbed(path).unwrap_or_else(|_| Some(String::new())) {
            dirs::create_private(&self.dir)?;
            let file = copy.insert(self.dir.join(format!("config-{}", token::random(8))));
            fs::write(&file, shown)?;
            fs::set_permissions(file, Permissions::from_mode(0o644))?;
        }
        self.by_path.insert(
            path.to_owned(),
            copy.clone().map_or(Cover::ReadOnly, Cover::Scrubbed),
        );
        Ok(copy)
    }

    /// git saves a config by renaming its lock file over it, which no mount allows. A harmless
    /// change, such as upstream tracking, is written for it.
    pub fn save_config(&self, path: &Path) -> Answer {
        if !self.configs.contains(path)
            || !self.has(path)
            || self.gate.policy().treatment(path, false) == Treatment::ReadOnly
        {
            return Answer::Proceed;
        }
        match self.write_if_harmless(path) {
            Ok(()) => Answer::Done,
            Err(error) => {
                self.gate.record(Event::Refusal {
                    via: Via::Workspace,
                    resource: printable_path(path),
                    reason: format!("{error:#}"),
                    remediation: Some(
                        "set it yourself, or use --staged, where it is held for a yes".to_owned(),
                    ),
                    count: 1,
                });
                Answer::Fail(Errno::PERM)
            }
        }
    }

    fn write_if_harmless(&self, path: &Path) -> Result<()> {
        let lock = path.with_added_extension("lock");
        let read = |path: &Path| config::read_open(self.cage.open(path, OFlags::NONBLOCK)?.into());
        let (shown, edited) = (read(path)?, read(&lock)?);
        let (old, new) = (Config::parse(&shown)?, Config::parse(&edited)?);
        if let Some(name) = risky_change(Some(&old), &new) {
            bail!("the git setting {name} cannot be changed in a live run");
        }
        let open =
            |path: &Path| open_plain(CWD, path, OFlags::RDWR | OFlags::NONBLOCK).map(File::from);
        match &self.by_path[path] {
            Cover::ReadOnly => overwrite(&open(path)?, &edited)?,
            Cover::Scrubbed(copy) => {
                let restored = git_config::restore(&config::read_open(open(path)?)?, &edited)?;
                overwrite(&open(path)?, &restored)?;
                overwrite(&File::options().write(true).open(copy)?, &edited)?;
            }
            Cover::Mask(_) | Cover::Allowed => bail!("it is masked"),
        }
        let folder = open_plain(CWD, path.parent().context("no folder")?, OFlags::PATH)?;
        Ok(rustix::fs::unlinkat(
            folder,
            lock.file_name().context("no name")?,
            AtFlags::empty(),
        )?)
    }
}

/// In place, since a new file would drop the mount. Blank lines cover the old end until it is cut
/// off, so that the file is whole if blindado is killed in between.
fn overwrite(file: &File, contents: &[u8]) -> Result<()> {
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    Ok(file.set_len(contents.len() as u64)?)
}
