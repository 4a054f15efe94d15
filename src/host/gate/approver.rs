//! Who may approve, what an approver's answer must say, and the approver command.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getuid, kill_process_group};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Hold;
use crate::base::dirs::Dirs;
use crate::host::config::OnDisk;
use crate::policy::Policy;

pub(super) const ANSWER_LIMIT: usize = 64 << 10;

/// An answer that counts.
pub(super) struct Reply {
    pub(super) approve: bool,
    pub(super) by: String,
}

impl Reply {
    pub(super) fn new(approve: bool, by: &str) -> Self {
        let by = by.to_owned();
        Self { approve, by }
    }
}

/// What a command prints, and a webhook returns.
#[derive(Deserialize)]
pub(super) struct ApproverAnswer {
    pub(super) digest: String,
    pub(super) decision: String,
    #[serde(default)]
    pub(super) approver: String,
    #[serde(default)]
    pub(super) signature: String,
}

impl ApproverAnswer {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).context("the answer is not JSON with `decision` and `digest`")
    }

    pub(super) fn check(&self, hold: &Hold, channel: &str) -> Result<Reply> {
        ensure!(
            self.digest == hold.digest,
            "the answer is for another digest"
        );
        let approve = self.decision == "approve";
        ensure!(
            approve || self.decision == "deny",
            "the decision is neither `approve` nor `deny`"
        );
        ensure!(
            !approve || hold.approvers.is_empty() || hold.approvers.contains(&self.approver),
            "`{}` is not one of the rule's approvers",
            self.approver
        );
        Ok(match self.approver.as_str() {
            "" => Reply::new(approve, &format!("the {channel}")),
            name => Reply::new(approve, &format!("{name} ({channel})")),
        })
    }
}

/// Whether a rule's approvers include the person who started the run, as `owner` or by login name.
pub(super) fn include_owner(approvers: &[String]) -> bool {
    let named = |name: &str| approvers.iter().any(|approver| approver == name);
    approvers.is_empty() || named("owner") || login_name().is_some_and(|name| named(&name))
}

fn login_name() -> Option<String> {
    let uid = getuid().as_raw().to_string();
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    let line = users
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&uid))?;
    line.split(':').next().map(str::to_owned)
}

/// Refuses a command that names a file which the agent could rewrite, to approve itself and to run
/// on the host.
pub(super) fn check_command(command: &str, policy: &Policy) -> Result<()> {
    let dirs = Dirs::from_env()?;
    let command = command.replace("${HOME}", "~").replace("$HOME", "~");
    let words = shlex::split(&command).unwrap_or_default();
    let pieces = words
        .iter()
        .flat_map(|word| word.split([';', '|', '&', '<', '=']));
    for path in pieces.filter_map(|piece| dirs.expand(Path::new(piece)).ok()) {
        ensure!(
            path.is_dir() || !policy.cage_may_change(&path),
            "the agent could rewrite {}, which `command` under [approvals] names; keep it outside the project",
            path.display()
        );
    }
    Ok(())
}

/// Kills the command's process group if the hold ends before the command does.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

pub(super) async fn ask_command(
    command: &str,
    path: &std::ffi::OsStr,
    hold: &Hold,
) -> Result<Reply> {
    // It runs in `/`. In the project, a relative name could run a file that the agent wrote.
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", command])
        .current_dir("/")
        .env("PATH", path)
        .env("BLINDADO_ID", &hold.id)
        .env("BLINDADO_DIGEST", &hold.digest)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut input, output) = pipes.context("the command has no pipes")?;
    let question = format!("{}\n", serde_json::to_string(hold)?);
    let (mut output, mut answer) = (output.take(ANSWER_LIMIT as u64), Vec::new());
    // A command may answer without reading.
    let write = async move { input.write_all(question.as_bytes()).await };
    tokio::join!(write, output.read_to_end(&mut answer)).1?;
    drop(output);
    let status = child.wait().await?;
    group.0 = None;
    ensure!(status.success(), "it ended with {status}");
    ApproverAnswer::parse(&answer)?.check(hold, "approver command")
}
