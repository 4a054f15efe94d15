//! What the owner is told when a run ends, and what `--report` writes.

use serde::Serialize;

use crate::base::text::{say, warn};
use crate::host::gate::{Tally, UNHOOKED};
use crate::host::runs::{Run, RunId};
use crate::host::workspace::settle::Outcome;
use crate::host::workspace::view::Kind;

pub(super) const VERSION: u32 = 1;
/// The status of a run that blindado could not carry out.
pub(super) const FAILED: u8 = 125;
/// Refusals beyond this many are left to the log.
const MAX_TOLD: usize = 10;

#[derive(Serialize)]
pub struct Summary {
    version: u32,
    #[serde(rename = "run")]
    id: RunId,
    #[serde(skip)]
    run: Run,
    pub status: u8,
    /// Why blindado ended the run.
    pub error: Option<String>,
    view: Kind,
    #[serde(flatten)]
    tally: Tally,
    changes: Outcome,
}

impl Summary {
    pub(super) fn new(run: Run, status: u8, view: Kind, tally: Tally, changes: Outcome) -> Self {
        Self {
            version: VERSION,
            id: run.id.clone(),
            run,
            status,
            error: None,
            view,
            tally,
            changes,
        }
    }

    pub(super) fn unless_failed<T>(mut self, ended: anyhow::Result<T>) -> Self {
        if let Err(error) = ended {
            (self.status, self.error) = (FAILED, Some(format!("{error:#}")));
        }
        self
    }

    pub fn has_denials(&self) -> bool {
        !self.tally.denials.is_empty()
    }

    /// A clean run adds nothing to `quiet`; refusals and held changes are always told.
    pub(super) fn tell(&self, quiet: bool) {
        let refusals: Vec<_> = self
            .tally
            .denials
            .iter()
            .filter(|denial| !denial.is_held_change)
            .collect();
        for denial in refusals.iter().take(MAX_TOLD) {
            let resource: String = denial.resource.chars().take(200).collect();
            let times = if denial.count > 1 {
                format!(" ({} times)", denial.count)
            } else {
                String::new()
            };
            let verb = if resource == UNHOOKED {
                "WARNING:"
            } else {
                "refused"
            };
            warn(format!("{verb} {resource}{times}: {}", denial.reason));
            if let Some(remediation) = &denial.remediation {
                say(format!("  {remediation}"));
            }
        }
        if refusals.len() > MAX_TOLD {
            say(format!(
                "and {} more: blindado log {}",
                refusals.len() - MAX_TOLD,
                self.id
            ));
        }
        let mut remedies = refusals.iter().flat_map(|denial| &denial.remediation);
        if !quiet && remedies.any(|remedy| remedy.starts_with("--allow-host")) {
            say("`blindado allow --last` offers to allow these hosts from now on");
        }
        if self.tally.touched_secret && !quiet {
            say("a secret was read, which closed the outside hosts for the rest of the run");
        }
        self.changes.tell(&self.run, quiet);
    }
}
