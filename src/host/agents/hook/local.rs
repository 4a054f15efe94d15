//! The hook outside a cage: it loads the policy itself, and keeps the kit's log.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::answer::brief;
use super::call::Call;
use crate::base::dirs::Dirs;
use crate::base::{links, text};
use crate::host::config::{self, Flags, OnDisk};
use crate::host::git;
use crate::policy::secrets;
use crate::policy::{Action, Decision, State, Subject};

/// In the project: time, decision, tool and reason, with tabs between.
const LOG: &str = ".agente-blindado.log";

/// The project stays where the session began, wherever the agent has gone since.
pub fn project(call: &Call, dirs: &Dirs) -> Result<PathBuf> {
    let real = |path: &Path| links::canonical(path).unwrap_or_else(|_| path.to_owned());
    let began = std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from);
    let began = began.filter(|folder| folder.is_absolute());
    git::project_root(&real(began.as_ref().unwrap_or(&call.cwd)), &dirs.home)
}

/// The strictest decision on any of the actions.
pub fn decide(
    actions: &[Action],
    project: &Path,
    dirs: &Dirs,
    flags: &Flags,
) -> Result<Option<Decision>> {
    let subject = Subject {
        project: project.to_owned(),
        agent: Some("claude".into()),
        agent_hosts: Vec::new(),
        remotes: Vec::new(),
    };
    // The process ends with this call, sooner than if it freed each rule.
    let policy = std::mem::ManuallyDrop::new(config::load(dirs, flags, subject)?);
    let decide = |action| policy.decide_on_disk(action, &State::default());
    let decisions = actions.iter().rev().map(decide);
    Ok(decisions.max_by_key(|decision| decision.verdict))
}

/// A log that cannot be written changes no decision.
pub fn log(project: &Path, decision: &str, tool: &str, reason: &str) {
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let reason = secrets::redact(reason, &secrets::Known::default());
    let line = format!("{time}\t{decision}\t{}\t{reason}\n", brief(tool));
    let written = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(project.join(LOG))
        .and_then(|mut log| log.write_all(line.as_bytes()));
    if let Err(error) = written {
        text::say(format!("cannot write {LOG}: {error}"));
    }
}
