//! `[workspace]`: what lands without a yes, and how much of past runs is kept.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    /// Hold every change, as `--review` does.
    pub review: bool,
    /// Deleting a file needs no yes if the commit checked out before the run has its content.
    pub delete_committed: bool,
    /// Gutting this many files in one run needs a yes.
    pub gutted_files: NonZeroUsize,
    /// Whether a live run saves the build output that it replaces. If unset, it does up to `snapshot_limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    pub snapshot_limit: ByteSize,
    /// Where the dependencies go that the agent installs.
    pub dependencies: Dependencies,
    pub keep_days: u32,
    pub keep_size: ByteSize,
    /// The latest runs, which neither age nor size removes.
    pub keep_runs: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Snapshot {
    /// Everything, whatever its size
    All,
    /// All but build output and dependencies, which `undo` then cannot restore
    Sources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dependencies {
    Project,
    /// Into folders of the cage's own, which last between its runs.
    Cage,
}

impl Default for Workspace {
    fn default() -> Self {
        const FIVE: NonZeroUsize = NonZeroUsize::new(5).unwrap();
        Self {
            review: false,
            delete_committed: false,
            gutted_files: FIVE,
            snapshot: None,
            snapshot_limit: ByteSize::gib(2),
            dependencies: Dependencies::Project,
            keep_days: 30,
            keep_size: ByteSize::gib(5),
            keep_runs: FIVE,
        }
    }
}
