//! Where the owner's home, blindado's configuration and its state are.

use std::fs::{DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};

use crate::base::atomic::{self, Durability, Mode};
use crate::base::links;

#[derive(Clone, Debug)]
pub struct Dirs {
    pub home: PathBuf,
    /// `$XDG_CONFIG_HOME/blindado`
    pub config: PathBuf,
    /// `$XDG_STATE_HOME/blindado`, never in a cage's view.
    pub state: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        let home = std::env::home_dir()
            .filter(|home| home.is_absolute())
            .context("cannot find the home folder; set HOME to an absolute path")?;
        let home = links::canonical(&home).unwrap_or(home);
        let xdg = |name: &str, default: &str| {
            let base = std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute());
            let base = base.unwrap_or_else(|| home.join(default));
            links::canonical(&base).unwrap_or(base).join("blindado")
        };
        Ok(Self {
            config: xdg("XDG_CONFIG_HOME", ".config"),
            state: xdg("XDG_STATE_HOME", ".local/state"),
            home,
        })
    }

    /// A path from a setting: absolute, or starting with `~`.
    pub fn expand(&self, path: &Path) -> Result<PathBuf> {
        match path.strip_prefix("~") {
            Ok(rest) => Ok(self.home.join(rest)),
            Err(_) if path.is_absolute() => Ok(path.to_owned()),
            Err(_) => anyhow::bail!("{} must start with / or ~/", path.display()),
        }
    }

    /// The state that belongs to the project whose canonical root is `project`.
    pub fn project_state(&self, project: &Path) -> PathBuf {
        let digest = crate::base::token::sha256(project.as_os_str().as_bytes());
        self.state.join("projects").join(&digest[..24])
    }
}

/// Creates a folder and its parents, for the owner alone.
pub fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Creates a private folder and locks it. None while another process holds it.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    create_private(path)?;
    let folder = File::open(path)?;
    match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
        Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
        locked => Ok(locked.map(|()| Some(folder))?),
    }
}

/// Makes a volatile overlay's work folder accessible to the owner. The kernel creates entries there
/// with mode 0, which would stop a backup or an `rm -r`.
pub fn unlock_overlay_work(work: &Path) {
    let mut path = work.to_owned();
    for name in ["work", "incompat", "volatile", "dirty"] {
        path.push(name);
        if rustix::fs::chmod(&path, 0o700.into()).is_err() {
            return;
        }
    }
}

/// Replaces a file that blindado can make again, in one step and with mode 0600.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    replace_private(path, contents, Durability::Unsynced)
}

/// As [`write_private`], but synced to the disk, for a file whose loss would matter.
pub fn save_private(path: &Path, contents: &[u8]) -> Result<()> {
    replace_private(path, contents, Durability::Synced)
}

fn replace_private(path: &Path, contents: &[u8], durability: Durability) -> Result<()> {
    atomic::replace(path, contents, Mode::Masked(0o600), durability)
        .with_context(|| format!("cannot write {}", path.display()))
}
