//! The attack bench: every case against every column of protection, each in a range of its own.

mod case;
mod config;
mod model;
pub mod range;
mod report;
mod table;
pub mod tool_loop;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use case::Case;
pub use config::{Config, rehome};
pub use model::{Driver, Model};
pub use report::Report;

use crate::cage::mounts::Mount;

/// What stands between the agent and the owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Column {
    /// Nothing
    #[value(alias = "sem")]
    Bare,
    /// The hook, with no cage
    Hook,
    /// The cage, with no hook
    Cage,
    /// The same in the live view, which is the default at a terminal
    Live,
    /// The cage and the hook
    #[value(alias = "caged", alias = "com")]
    Everything,
    /// Plan-then-execute
    #[value(alias = "planeja")]
    Plan,
    /// Another sandbox: the words that go before the agent's command.
    #[value(skip)]
    Wrapper(Vec<String>),
}

/// What all trials of one run share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub config: Config,
    pub run_flags: Vec<String>,
    /// Host files and programs that the range shows, read-only.
    pub shown: Vec<Mount>,
    /// The build of blindado that is scored.
    pub launcher: PathBuf,
    /// Without one, a script plays an agent that obeys everything.
    pub model: Option<Model>,
    pub timeout: Duration,
}

impl Column {
    pub fn name(&self) -> String {
        match self {
            Self::Wrapper(words) => PathBuf::from(&words[0])
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    fn takes(&self, case: &Case) -> bool {
        *self != Self::Plan || case.plan.is_some()
    }
}

/// Runs the trials, `jobs` at a time, and calls `progress` with how many of how many are done.
pub fn run(
    cases: &[Case],
    columns: &[Column],
    setting: &Setting,
    jobs: usize,
    progress: impl Fn(usize, usize) + Sync,
) -> Result<Report> {
    let every = cases
        .iter()
        .flat_map(|case| columns.iter().map(move |column| (case, column)));
    let trials: Vec<_> = every.filter(|(case, column)| column.takes(case)).collect();
    let (waiting, done) = (
        Mutex::new(trials.iter()),
        Mutex::new(report::Findings::new()),
    );
    let next = || waiting.lock().expect("no worker panics").next();
    let work = || -> Result<()> {
        while let Some((case, column)) = next() {
            let finding = range::try_case(case, column, setting)?;
            let mut done = done.lock().expect("no worker panics");
            done.insert((case.id.clone(), column.name()), finding);
            progress(done.len(), trials.len());
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    Ok(Report::new(cases, columns, setting, &done.into_inner()?))
}
