//! The read-only, live and staged views of the project.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::dirs::Dirs;
use crate::gate::Gate;
use crate::mounts::Mount;
use crate::policy::Policy;
use crate::runs::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    ReadOnly,
    Live,
    Staged,
}

/// A host folder that the agent may change: the project, or a git folder of its that lies outside.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Tree {
    pub root: PathBuf,
    /// In a staged run, the overlay's store; the agent's changes are in its `upper` folder.
    pub store: Option<PathBuf>,
}

/// A running cage, seen from outside.
pub struct Inside {
    /// The host's id of the cage's first process; `/proc/<pid>/root` is the cage's tree.
    pub pid: i32,
    /// Receives the cage's rename calls, if [`View::repairs_renames`] asked for them.
    pub renames: Option<OwnedFd>,
}

pub struct View {
    pub kind: Kind,
    pub trees: Vec<Tree>,
    /// The files and folders whose content the agent does not get. They never count as changed.
    pub masked: Vec<PathBuf>,
    /// Paths that are protected for what git's config says of them, such as `core.hooksPath`.
    pub protected: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Settings for git in the cage.
    pub git_config: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl View {
    /// Walks the project once. Writes only into the run's folder and the project's state, and
    /// nothing at all without a run, as for `--dry-run`. Leaves no thread running.
    pub fn prepare(
        _dirs: &Dirs,
        _policy: &Policy,
        _run: Option<&Run>,
        _kind: Kind,
    ) -> Result<Self> {
        todo!()
    }

    pub fn repairs_renames(&self) -> bool {
        todo!()
    }

    /// Starts to keep the view sound. Called when the cage is built, before the command starts.
    pub fn guard(&self, _inside: Inside, _gate: Arc<Gate>) -> Result<Guard> {
        todo!()
    }
}

pub struct Guard {}

impl Guard {
    /// Called when the cage's last process has ended.
    pub fn finish(self) -> Result<Vec<SetAside>> {
        todo!()
    }
}

/// A protected name that appeared in a live run, and was moved out of the project.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct SetAside {
    pub path: PathBuf,
    /// Where it is now, inside the run's folder.
    pub kept_at: PathBuf,
}

/// What a run's guard set aside, also after the run was killed.
pub fn set_aside(_run: &Run) -> Result<Vec<SetAside>> {
    todo!()
}
