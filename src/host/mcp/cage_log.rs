//! Copies what a server's cage refused, and its traffic, into the log that the owner reads.

use std::path::Path;

use anyhow::{Context, Result};

use crate::base::dirs::Dirs;
use crate::host::audit::{Event, Reader, Via};
use crate::host::gate::Gate;
use crate::host::runs::Run;
use crate::policy::Verdict;

/// The copy is made on drop, since a run does not wait for its servers to end.
pub struct CageLog<'a> {
    pub dirs: &'a Dirs,
    pub project: &'a Path,
    pub server: &'a str,
    pub tag: String,
    pub gate: &'a Gate,
}

impl Drop for CageLog<'_> {
    fn drop(&mut self) {
        // A cage that never started has no log. Its failure is reported by the session.
        let _ = self.copy();
    }
}

impl CageLog<'_> {
    fn copy(&self) -> Result<()> {
        let runs = Run::of_project(self.dirs, &self.project.canonicalize()?)?;
        let run = runs.iter().rfind(|run| run.has_tag(&self.tag));
        let run = run.context("no run")?;
        let refusal = |resource, reason| Event::Refusal {
            via: Via::Mcp,
            resource: format!("{resource}, for the server {}", self.server),
            reason,
            remediation: Some(format!(
                "list what it needs under [mcp.servers.{}]; see `blindado log {}`",
                self.server, run.id
            )),
            count: 1,
        };
        for record in Reader::open(run)? {
            self.gate.record(match record?.event {
                Event::Decision {
                    verdict: Verdict::Deny,
                    resource,
                    reason,
                    ..
                }
                | Event::Refusal {
                    resource, reason, ..
                } => refusal(resource, reason),
                traffic @ Event::Connection { .. } => traffic,
                _ => continue,
            });
        }
        Ok(())
    }
}
