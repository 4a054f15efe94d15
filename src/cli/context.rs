//! What most subcommands start from: the folders, the project and its policy.

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use crate::base::dirs::Dirs;
use crate::host::agents::Agent;
use crate::host::config::{self, Flags};
use crate::host::credentials;
use crate::host::git;
use crate::policy::{Policy, Subject};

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

    /// The project's policy, for the agent of this name or for any command. Rules may name an agent
    /// that has no preset.
    pub fn policy(&self, flags: &Flags, agent: Option<&str>) -> Result<Policy> {
        let preset = |name| self.agent(name);
        self.load(
            flags,
            agent,
            agent.map(preset).transpose()?.flatten().as_ref(),
        )
    }

    /// The agent whose preset has this name.
    pub fn agent(&self, name: &str) -> Result<Option<Agent>> {
        Agent::choose(
            &self.dirs,
            &self.project,
            &self.cwd,
            None,
            &mut [name.into()],
        )
    }

    pub fn policy_for(&self, flags: &Flags, agent: Option<&Agent>) -> Result<Policy> {
        self.load(flags, agent.map(|agent| agent.name.as_str()), agent)
    }

    /// The policy of an MCP server's cage.
    pub fn server_policy(&self, flags: &Flags) -> Result<Policy> {
        let subject = Subject {
            project: self.project.clone(),
            agent: None,
            agent_hosts: Vec::new(),
            remotes: Vec::new(),
        };
        config::load_for_server(&self.dirs, flags, subject)
    }

    fn load(&self, flags: &Flags, name: Option<&str>, agent: Option<&Agent>) -> Result<Policy> {
        let mut flags = flags.clone();
        flags
            .resolve
            .extend(agent.into_iter().flat_map(Agent::pins));
        let subject = Subject {
            project: self.project.clone(),
            agent: name.map(str::to_owned),
            agent_hosts: agent.map(Agent::hosts).transpose()?.unwrap_or_default(),
            // A repository that cannot be read has no remote to allow.
            remotes: credentials::remotes_of(&self.project).unwrap_or_default(),
        };
        config::load(&self.dirs, &flags, subject)
    }
}
