//! What becomes of a run's changes: they land, or are held for a yes, and can be undone.

use anyhow::Result;

use super::view::View;
use crate::dirs::Dirs;
use crate::policy::Policy;
use crate::runs::Run;

/// The flags of `run` that concern settling.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// Hold every change for a yes
    #[arg(long)]
    pub review: bool,
}

/// Finishes or rolls back what a killed command left half done. Called before the view is made.
pub fn recover(_dirs: &Dirs, _policy: &Policy) -> Result<()> {
    todo!()
}

/// A run whose changes are still to be settled.
pub struct Pending {}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Outcome {
    pub applied: usize,
    pub held: Vec<Held>,
    /// Paths that the owner changed meanwhile; both versions were kept.
    pub conflicts: Vec<String>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Held {
    pub path: String,
    pub reason: String,
}

impl Pending {
    /// Records the starting point; for a live view that is a snapshot. Leaves no thread running.
    pub fn begin(
        _dirs: &Dirs,
        _policy: &Policy,
        _run: &Run,
        _view: &View,
        _flags: &Flags,
    ) -> Result<Self> {
        todo!()
    }

    /// Settles, once the cage is gone. With `ask`, held changes are put to the owner on /dev/tty.
    pub fn settle(self, _policy: &Policy, _view: &View, _ask: bool) -> Result<Outcome> {
        todo!()
    }
}

impl Outcome {
    /// Tells the owner on stderr. `quiet` leaves only held changes and conflicts.
    pub fn tell(&self, _run: &Run, _quiet: bool) {
        todo!()
    }
}
