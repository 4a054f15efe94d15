//! Putting back the masks that the host drops, and masking the secrets that it adds.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::CageTree;
use crate::base::text::printable_path;
use crate::base::{dirs, token};
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::host::workspace::view::plan::Cover;
use crate::host::workspace::view::{Kind, Names, View, repos};
use crate::sys::remount;

pub struct Covers {
    /// The config files of the repositories that the agent works in. One may gain a token.
    configs: HashSet<PathBuf>,
    dir: PathBuf,
    cage: Arc<CageTree>,
    names: Arc<Names>,
    gate: Arc<Gate>,
}

impl Covers {
    pub fn new(view: &View, cage: Arc<CageTree>, names: Arc<Names>, gate: Arc<Gate>) -> Self {
        let repos = view
            .survey
            .repos
            .iter()
            .filter(|_| view.kind != Kind::Staged);
        let configs = repos.flat_map(|repo| {
            [
                repo.common_dir.join("config"),
                repo.git_dir.join("config.worktree"),
            ]
        });
        Self {
            configs: configs.collect(),
            dir: view.dir.clone(),
            cage,
            names,
            gate,
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.configs.contains(path) || self.names.learnt().covers.contains_key(path)
    }

    pub fn any_below(&self, folder: &Path) -> bool {
        let learnt = self.names.learnt();
        let mut after = learnt
            .covers
            .range(folder.to_owned()..)
            .map(|(path, _)| path);
        after
            .find(|path| *path != folder)
            .is_some_and(|path| path.starts_with(folder))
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

    /// Covers what the host has put at a covered path. The agent could read it until then.
    pub fn repair(&self, path: &Path) -> Result<()> {
        if self.is_in_place(path) {
            return Ok(());
        }
        let known = self.names.learnt().covers.get(path).cloned();
        let cover = match known {
            Some(Cover::Mask(source))
                if source.is_dir() == path.is_dir() && !self.gate.policy().has_stand_in(path) =>
            {
                Cover::Mask(source)
            }
            Some(Cover::Mask(_)) => self.blank(path)?,
            Some(Cover::Allowed) => {
                let name = printable_path(path);
                self.gate.touch_secret(format!(
                    "{name} was replaced, so reads can no longer be seen"
                ));
                return self.mount(path, Cover::Allowed);
            }
            _ if !path.is_file() => return Ok(()),
            _ => match repos::scrubbed(path).unwrap_or_else(|_| Some(String::new())) {
                Some(shown) => Cover::Scrubbed(self.stand_in(|file| fs::write(file, shown))?),
                None => {
                    self.names.learnt().covers.remove(path);
                    return Ok(());
                }
            },
        };
        self.expose(path, "saved");
        self.mount(path, cover)
    }

    /// Masks a secret that was not there at the start.
    pub fn add(&self, path: &Path) -> Result<()> {
        self.mount(path, self.blank(path)?)
    }

    pub fn expose(&self, path: &Path, how: &str) {
        if !self.gate.policy().is_for_development(path, None) {
            self.gate
                .expose(format!("{} was {how} on the host", self.names.short(path)));
        }
    }

    fn has_moved(&self, path: &Path) -> bool {
        let root = self.names.survey.root_of(path).map(|(_, root)| &root.path);
        root.is_some_and(|root| root.is_dir() && !self.is_in_place(root)) && self.cage.is_running()
    }

    fn blank(&self, real: &Path) -> Result<Cover> {
        let is_folder = real.is_dir();
        let make = |path: &Path| {
            if is_folder {
                fs::create_dir(path)
            } else {
                fs::write(
                    path,
                    crate::host::config::stand_in(self.gate.policy(), real).unwrap_or_default(),
                )
            }
        };
        self.stand_in(make).map(Cover::Mask)
    }

    fn stand_in(&self, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<PathBuf> {
        dirs::create_private(&self.dir)?;
        let path = self.dir.join(format!("cover-{}", token::random(8)));
        make(&path)?;
        fs::set_permissions(
            &path,
            Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 }),
        )?;
        Ok(path)
    }

    fn mount(&self, path: &Path, cover: Cover) -> Result<()> {
        let source = match &cover {
            Cover::Mask(source) | Cover::Scrubbed(source) => Some(source.clone()),
            Cover::Allowed | Cover::ReadOnly => None,
        };
        let name = printable_path(path);
        self.names.learnt().covers.insert(path.to_owned(), cover);
        match remount::cover(&self.cage.namespaces, source.as_deref(), path) {
            Ok(()) => self.gate.record(Event::Note {
                text: format!("{name} was replaced on the host, and is covered again"),
            }),
            // A folder above a mount is the cage's own, and can be renamed with the mount in it.
            Err(_) if self.has_moved(path) => anyhow::bail!(
                "the agent has moved the folder that holds {name}, so it cannot be covered again"
            ),
            // The file may be gone again already, or the cage may have ended.
            Err(error) => ensure!(
                matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
                ),
                "cannot cover {name} again: {error}"
            ),
        }
        Ok(())
    }
}
