//! What `diff`, `apply`, `discard` and `undo` share: finding the run, and reporting.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::context::Context;
use crate::base::links;
use crate::base::text::printable_path;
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
        let mut run = Run::find(&here.dirs, &here.project, self.run.as_ref())?;
        if self.run.is_none() {
            run = (Run::of_project(&here.dirs, &here.project)?.into_iter())
                .rfind(Run::counts_as_last)
                .unwrap_or(run);
        }
        if let Some(project) = settle::needs_recovery(&run)? {
            let there = Context { project, ..here };
            settle::recover(&there.dirs, &there.policy(&Flags::default(), None)?)?;
        }
        Ok(run)
    }
}

/// A run, and perhaps only some of its paths.
#[derive(clap::Args)]
pub struct Part {
    #[command(flatten)]
    which: Which,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Part {
    /// The run, and the paths as a run records them.
    pub fn find(mut self) -> Result<(Run, Vec<PathBuf>)> {
        // A run's id may follow `--` too.
        if let (None, [only]) = (&self.which.run, &self.paths[..])
            && let Some(id) = only.to_str().and_then(|word| word.parse().ok())
        {
            (self.which.run, self.paths) = (Some(id), Vec::new());
        }
        let recorded = |path: &PathBuf| match path.parent().zip(path.file_name()) {
            // A link stands for itself.
            Some((folder, name)) => links::resolve(&PathBuf::from(".").join(folder)).join(name),
            None => links::resolve(path),
        };
        Ok((
            self.which.find()?,
            self.paths.iter().map(recorded).collect(),
        ))
    }

    pub fn open(self) -> Result<Option<Past>> {
        let (run, paths) = self.find()?;
        let id = run.id.clone();
        let past = Past::open(run)?.map(|past| past.only(&paths));
        if let Some(path) = past.as_ref().and_then(Past::unchanged_path) {
            bail!("run {id} changed nothing at {}", printable_path(path));
        }
        Ok(past)
    }
}

/// Exits with 1 if `act` could not do all that was asked.
pub fn settle(run: Run, act: impl FnOnce(Past) -> Result<bool>) -> Result<u8> {
    let complete = Past::open(run)?.map_or(Ok(true), act)?;
    Ok(u8::from(!complete))
}
