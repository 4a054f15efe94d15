//! What most subcommands start from: the folders, the project and its policy.

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use crate::dirs::Dirs;
use crate::git;
use crate::policy::{Flags, Policy, Subject};

pub struct Context {
    pub dirs: Dirs,
    pub cwd: PathBuf,
    pub project: PathBuf,
}

impl Context {
    pub fn here() -> Result<Self> {
        let dirs = Dirs::from_env()?;
        let cwd = std::env::current_dir().context("cannot find the current folder")?;
        let project = git::project_root(&cwd, &dirs.home)?;
        Ok(Self { dirs, cwd, project })
    }

    /// The project's policy, for the agent with this preset or for any command.
    pub fn policy(&self, flags: &Flags, agent: Option<&str>) -> Result<Policy> {
        let subject = Subject {
            project: self.project.clone(),
            agent: agent.map(str::to_owned),
            agent_hosts: Vec::new(),
            remotes: Vec::new(),
        };
        Policy::load(&self.dirs, flags, subject)
    }
}
