//! The pristine checkouts that `--branch` runs share, as the lowest layer of their overlays.
//!
//! The owner's own work tree cannot be that layer, since their edits would show through. So the first
//! run checks a commit out, and later ones only add what their commit has otherwise.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::erase::erase;
use crate::base::{dirs, token};

/// Marks a checkout that is whole, and still near enough to the project's commits.
const READY: &str = "ready";

pub struct Base {
    /// Holds `tree` and `index`.
    pub dir: PathBuf,
    _in_use: File,
    /// Held while the checkout is still to be made. Other runs wait for it.
    turn: Option<File>,
}

impl Base {
    /// The project's checkout, or an empty folder for a new one. Removes those that no run uses any more.
    pub fn claim(project_state: &Path) -> Result<Self> {
        let all = project_state.join("checkouts");
        dirs::create_private(&all)?;
        let turn = File::open(&all)?;
        turn.lock()?;
        let mut ready = None;
        for dir in fs::read_dir(&all)?.flatten().map(|entry| entry.path()) {
            if ready.is_none() && dir.join(READY).exists() {
                ready = Some(dir);
            } else if File::open(&dir)?.try_lock().is_ok() {
                erase(&dir)?;
            }
        }
        let turn = ready.is_none().then_some(turn);
        let dir = ready.unwrap_or_else(|| all.join(token::random(6)));
        dirs::create_private(&dir.join("tree"))?;
        let in_use = File::open(&dir)?;
        in_use.lock_shared()?;
        Ok(Self {
            dir,
            _in_use: in_use,
            turn,
        })
    }

    pub fn tree(&self) -> PathBuf {
        self.dir.join("tree")
    }

    pub fn is_empty(&self) -> bool {
        self.turn.is_some()
    }

    pub fn mark_ready(&mut self) -> Result<()> {
        fs::write(self.dir.join(READY), "")?;
        self.turn = None;
        Ok(())
    }

    /// Has the next run make a new one.
    pub fn retire(&self) {
        let _ = fs::remove_file(self.dir.join(READY));
    }
}
