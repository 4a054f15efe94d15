//! What `diff`, `apply`, `discard` and `undo` share: finding the run, and reporting.

use anyhow::Result;

use super::context::Context;
use crate::host::config::Flags;
use crate::host::runs::{Run, RunId};
use crate::host::workspace::settle::{self, Past};

#[derive(clap::Args)]
pub struct Which {
    /// A run from `blindado runs` [default: this project's last run]
    run: Option<RunId>,
}

impl Which {
    /// The run, once whatever a killed command left in its project is in order.
    pub fn find(&self) -> Result<Run> {
        let here = Context::here()?;
        let run = Run::find(&here.dirs, &here.project, self.run.as_ref())?;
        if let Some(project) = settle::needs_recovery(&run)? {
            let there = Context { project, ..here };
            settle::recover(&there.dirs, &there.policy(&Flags::default(), None)?)?;
        }
        Ok(run)
    }
}

/// Exits with 1 if `act` could not do all that was asked.
pub fn settle(run: Run, act: impl FnOnce(Past) -> Result<bool>) -> Result<u8> {
    let complete = Past::open(run)?.map_or(Ok(true), act)?;
    Ok(u8::from(!complete))
}
