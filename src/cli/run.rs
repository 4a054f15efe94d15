//! `blindado run`

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::context::Context;
use crate::agent::{Agent, hook};
use crate::cage::{Cage, Layer};
use crate::supervisor::{Launch, Service};
use crate::workspace::settle;
use crate::workspace::view::Kind;
use crate::{mcp, policy};

const DENIED: u8 = 123;

/// Run a command, such as an AI agent, in a cage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado run -- claude
  blindado run -p lector -- claude -p 'review this code'
  blindado run --allow-host registry.example.com --publish 3000 -- claude
  blindado run --negar --timeout 30m -q -- claude -p 'fix the failing test'

Exit status: the command's own, or 128+n for signal n; 123 for --fail-on-denial, 124 for --timeout,
125 if the cage failed, 126 if the command cannot be executed, 127 if it is not found.")]
pub struct Args {
    #[command(flatten)]
    policy: policy::Flags,
    /// Nobody is there to ask: every hold is denied at once
    #[arg(long)]
    negar: bool,
    /// Work on an overlay; the project changes when the run ends [default without a terminal]
    #[arg(long, conflicts_with = "live")]
    staged: bool,
    /// Work on the project itself, after a snapshot [default at a terminal]
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    settle: settle::Flags,
    /// The agent's preset, or `none` [default: the one with the command's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    hook: hook::Flags,
    #[command(flatten)]
    cage: policy::sections::cage::Cage,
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
    /// Print what would be set up, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Say nothing unless something was refused, held or waived
    #[arg(short, long)]
    quiet: bool,
    /// The MCP gateway starts a server so: only the flags grant anything
    #[arg(long, hide = true)]
    mcp_server: Option<String>,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if self.dry_run {
            let _ = writeln!(
                std::io::stderr(),
                "{}",
                self.launch()?.describe()?.join("\n")
            );
            return Ok(0);
        }
        let cage = Cage::spawn()?;
        let report = self
            .report
            .as_deref()
            .map(ReportFile::prepare)
            .transpose()?;
        let mut summary = self.launch()?.run(cage)?;
        if self.fail_on_denial && summary.status == 0 && summary.has_denials() {
            summary.status = DENIED;
        }
        if let Some(report) = report {
            report.write(format!("{}\n", serde_json::to_string_pretty(&summary)?).as_bytes())?;
        }
        Ok(summary.status)
    }

    fn launch(&self) -> Result<Launch> {
        let here = Context::here()?;
        let agent = Agent::choose(
            &here.dirs,
            &here.project,
            &here.cwd,
            self.agent.as_deref(),
            &self.command[0],
        )?;
        let (mut policy, env) = match self.mcp_server {
            Some(_) => (here.server_policy(&self.policy)?, mcp::join_gateway()?),
            None => (here.policy_for(&self.policy, agent.as_ref())?, Vec::new()),
        };
        policy.sections.cage.add_flags(&self.cage)?;
        let mut command = self.command.clone();
        let mut gateways = mcp::Gateways::prepare(&here.dirs, &policy, &mut command)?;
        policy.warnings.append(&mut gateways.warnings);
        policy
            .warnings
            .extend(agent.as_ref().and_then(Agent::warning));
        let mounts = std::mem::take(&mut gateways.mounts);
        let mcp = gateways.needs_socket().then(|| Service {
            path: mcp::SOCKET.into(),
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
                .or(self.live.then_some(Kind::Live)),
            negar: self.negar,
            quiet: self.quiet,
            waived: self.without.clone(),
            timeout: self.timeout,
            hook: self.hook.clone(),
            settle: self.settle.clone(),
            services: mcp.into_iter().collect(),
            mounts,
            env,
            auxiliary: self.mcp_server.clone(),
        })
    }
}

/// Where the report goes. The folder is opened before the run and the name is replaced after it, so
/// a link that the agent leaves on the way leads nowhere.
struct ReportFile {
    folder: std::fs::File,
    name: OsString,
}

impl ReportFile {
    fn prepare(path: &std::path::Path) -> Result<Self> {
        let prepare = || -> Result<Self> {
            let path = std::path::absolute(path)?;
            let (folder, name) = path
                .parent()
                .zip(path.file_name())
                .context("it names no file")?;
            anyhow::ensure!(!path.exists() || path.is_file(), "it is not a regular file");
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
            Ok(Self {
                folder: std::fs::File::open(folder)?,
                name: name.to_owned(),
            })
        };
        prepare().with_context(|| format!("cannot write the report to {}", path.display()))
    }

    fn write(&self, contents: &[u8]) -> Result<()> {
        use std::os::fd::AsRawFd;
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        crate::dirs::write_private(&folder.join(&self.name), contents)
            .context("cannot write the report")
    }
}
