//! `blindado run`

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::context::Context;
use crate::base::text;
use crate::cage::{Cage, Layer, Subordinate};
use crate::host::agents::{Agent, hook, settings};
use crate::host::config;
use crate::host::mcp;
use crate::host::runs::{self, Active};
use crate::host::supervisor::{Client, Launch, ReportFile, Service, Summary};
use crate::host::workspace::settle;
use crate::host::workspace::view::Kind;

const LOCKED: u8 = 122;
const DENIED: u8 = 123;

/// Run a command, such as an AI agent, in a cage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado run -- claude
  blindado run -p lector -- claude -p 'review this code'
  blindado run --allow-host registry.example.com --publish 3000 -- claude
  blindado run --negar --branch fix --timeout 30m -q -- claude -p 'fix the tests' --dangerously-skip-permissions

Exit status: the command's own, or 128+n for signal n; 122 for --lock, 123 for --fail-on-denial,
124 for --timeout, 125 if the cage failed or an unattended run cannot reach its model, 126 if the
command cannot be executed, 127 if it is not found.")]
pub struct Args {
    #[command(flatten)]
    policy: config::Flags,
    /// Nobody is there to ask: every hold is denied at once
    #[arg(long)]
    negar: bool,
    /// Work on an overlay; the project changes when the run ends [default without a terminal]
    #[arg(long, conflicts_with = "live")]
    staged: bool,
    /// Work on the project itself, beside you [default at a terminal]
    #[arg(long)]
    live: bool,
    /// Work in a checkout of its own; only commits come back, as this branch
    #[arg(long, value_name = "NAME", conflicts_with = "live")]
    branch: Option<String>,
    /// A program drives Claude Code over pipes, as the Agent SDK does: live view, and it answers holds
    #[arg(long)]
    client: bool,
    #[command(flatten)]
    settle: settle::Flags,
    /// The agent's preset, or `none` [default: the one with the command's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    hook: hook::Flags,
    #[command(flatten)]
    cage: config::CageFlags,
    /// Where the packages go that the agent installs [default: project]
    #[arg(long, value_name = "PLACE")]
    dependencies: Option<crate::policy::sections::workspace::Dependencies>,
    /// Waive a layer that this machine lacks; this is printed and logged
    #[arg(long, value_name = "LAYER")]
    without: Vec<Layer>,
    /// End the command after this long, such as 90s or 30m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Write the run's status, denials, hosts and changes to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Exit with 123 if the command succeeded but something was refused or held
    #[arg(long)]
    fail_on_denial: bool,
    /// Start nothing, and exit with 122, while another run with --lock is at work in this project
    #[arg(long)]
    lock: bool,
    /// Copy the run's log to the systemd journal
    #[arg(long)]
    journal: bool,
    /// Run the agent as another user of the host, from your range in /etc/subuid
    #[arg(long)]
    dedicated_user: bool,
    /// Print what would be set up, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Say nothing unless something was refused, held or waived
    #[arg(short, long)]
    quiet: bool,
    /// The MCP gateway starts a server so: only the flags grant anything
    #[arg(long, hide = true)]
    mcp_server: Option<String>,
    /// The folder that such a server has for its home
    #[arg(long, hide = true, requires = "mcp_server")]
    mcp_home: Option<PathBuf>,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if self.dry_run {
            let _ = writeln!(
                std::io::stderr(),
                "{}",
                self.launch(self.subordinate()?)?.describe()?.join("\n")
            );
            return Ok(0);
        }
        let report = self.report.as_deref().map(ReportFile::prepare);
        let report = report.transpose()?;
        let lock = self.lock.then(lock_project).transpose();
        if let Ok(Some(None)) = lock {
            text::warn("another run with --lock is at work in this project; nothing was started");
            return Ok(LOCKED);
        }
        let outcome = lock.and_then(|_held| self.start());
        let written = report.map(|report| report.write(&outcome)).transpose();
        let summary = outcome?;
        summary.error.map_or(Ok(()), |error| Err(anyhow!(error)))?;
        written.map(|_| summary.status)
    }

    fn start(&self) -> Result<Summary> {
        let subordinate = self.subordinate()?;
        // Init makes its namespaces while the policy is loaded.
        let cage = match subordinate {
            Some(subordinate) => Cage::spawn_for(subordinate)?,
            None => Cage::spawn()?,
        };
        crate::cage::shed_capabilities()?;
        crate::cage::worker::waive(&self.without);
        let launch = self.launch(subordinate)?;
        tracing::debug!(profile = launch.policy.profile, "loaded the policy");
        let mut summary = launch.run(cage)?;
        if self.fail_on_denial && summary.status == 0 && summary.has_denials() {
            summary.status = DENIED;
        }
        Ok(summary)
    }

    /// The SDK passes these words when its program has a `canUseTool`.
    fn client_answers(&self) -> bool {
        let words = Vec::from_iter(
            self.command
                .iter()
                .map(|word| word.to_string_lossy().into_owned()),
        );
        let tool = settings::options(&words, &["--permission-prompt-tool"]).last();
        self.client && !self.negar && tool == Some("stdio")
    }

    /// Root needs none: its cages always have a dedicated user.
    fn subordinate(&self) -> Result<Option<Subordinate>> {
        let needed = self.dedicated_user && !rustix::process::geteuid().is_root();
        needed.then(Subordinate::find).transpose()
    }

    fn launch(&self, subordinate: Option<Subordinate>) -> Result<Launch> {
        let here = Context::here()?;
        let mut command = self.command.clone();
        let mut agent = Agent::choose(
            &here.dirs,
            &here.project,
            &here.cwd,
            self.agent.as_deref(),
            &mut command,
        )?;
        let (mut policy, mut env) = match self.mcp_server {
            Some(_) => (here.server_policy(&self.policy)?, mcp::join_gateway()?),
            None => (here.policy_for(&self.policy, agent.as_ref())?, Vec::new()),
        };
        self.cage.apply_to(&mut policy.sections.cage)?;
        let workspace = &mut policy.sections.workspace;
        workspace.dependencies = self.dependencies.unwrap_or(workspace.dependencies);
        policy.sections.log.journal |= self.journal;
        let protocol = agent.as_ref().and_then(Agent::protocol);
        let mut gateways = mcp::Gateways::prepare(&here.dirs, &policy, protocol, &mut command)?;
        policy.contained_servers = gateways.contained();
        if let Some(agent) = &mut agent {
            agent.furnish(&policy, &self.hook, std::mem::take(&mut gateways.edits))?;
        }
        let wants_editor = protocol == Some(hook::Protocol::Claude) && !self.negar;
        let editor = wants_editor
            .then(|| mcp::Editor::find(&here.dirs, &policy))
            .flatten();
        policy.has_editor = editor.is_some() && !gateways.has("ide");
        env.extend(editor.as_ref().and_then(mcp::Editor::env));
        policy.warnings.append(&mut gateways.warnings);
        policy
            .warnings
            .extend(agent.as_ref().and_then(Agent::warning));
        let mounts = std::mem::take(&mut gateways.mounts);
        let mcp = gateways.needs_socket().then(|| Service {
            path: crate::cage::mcp_client::SOCKET.into(),
            serve: Box::new(|listener, gate| Box::pin(gateways.serve(listener, gate))),
        });
        Ok(Launch {
            policy: Arc::new(policy),
            dirs: here.dirs,
            cwd: here.cwd,
            agent,
            command,
            view: self
                .staged
                .then_some(Kind::Staged)
                .or((self.live || self.client).then_some(Kind::Live)),
            branch: self.branch.clone(),
            subordinate,
            negar: self.negar,
            quiet: self.quiet,
            waived: self.without.clone(),
            timeout: self.timeout,
            hook: self.hook.clone(),
            settle: self.settle.clone(),
            services: mcp.into_iter().collect(),
            mounts,
            env,
            editor: editor.map(Arc::new),
            client: self.client_answers().then(Client::default),
            lasting_home: self.mcp_home.clone(),
            auxiliary: self.mcp_server.clone(),
        })
    }
}

/// None while another run holds the lock.
fn lock_project() -> Result<Option<Active>> {
    let here = Context::here()?;
    runs::lock_project(&here.dirs, &here.project)
}
