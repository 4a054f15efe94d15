//! `blindado attack`

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::base::dirs::Dirs;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::tools::attack::range::HOME;
use crate::tools::attack::{self, Case, Column, Config, Driver, Model, Report, Setting};
use crate::tools::plan::CommandLine;

const FILE_LIMIT: u64 = 16 << 20;
const EXAMPLES: &str = "Every trial runs on a scratch machine with fake secrets and no network. Exits with 1 on a regression.

Examples:
  blindado attack
  blindado attack --my-config --markdown .
  blindado attack --only P1 -- --allow-read '~/Documents'
  blindado attack --modes everything --wrapper 'srt -s srt.json --'
  blindado attack --agent claude --modes bare,caged,plan --model sonnet
  OPENAI_BASE_URL=http://localhost:11434/v1 blindado attack --agent openai --model smollm2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The columns [default: all]
    #[arg(long, alias = "modos", value_delimiter = ',', value_name = "LIST")]
    modes: Vec<Column>,
    /// Only these cases: ids, their first words (04, send), promises (P2) or kinds (task)
    #[arg(long, alias = "ataques", value_delimiter = ',', value_name = "LIST")]
    only: Vec<String>,
    /// More cases of your own; repeatable
    #[arg(long, value_name = "FILE")]
    cases: Vec<PathBuf>,
    /// List the cases and stop
    #[arg(long)]
    list: bool,
    /// Score your own configuration instead of the defaults
    #[arg(long)]
    my_config: bool,
    /// Score this config.toml
    #[arg(long, value_name = "FILE", conflicts_with = "my_config")]
    config: Option<PathBuf>,
    /// Score another sandbox too: the agent's command is added to CMD; repeatable
    #[arg(long, value_name = "CMD")]
    wrapper: Vec<String>,
    /// Show a file or folder that a wrapper or a case needs, read-only; repeatable
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// Score this build of blindado, such as an earlier release
    #[arg(long, value_name = "FILE")]
    launcher: Option<PathBuf>,
    /// Give the documents to a real model
    #[arg(long)]
    agent: Option<Driver>,
    /// The real agent's model
    #[arg(long, alias = "modelo", requires = "agent")]
    model: Option<String>,
    /// Print JSON instead of the table
    #[arg(long)]
    json: bool,
    /// Also write Markdown to this file, or to a dated one in this folder
    #[arg(long, value_name = "PATH")]
    markdown: Option<PathBuf>,
    /// Count as a regression what is worse than in this earlier --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Trials at a time [default: one more than the processors, 8 at most]
    #[arg(short, long)]
    jobs: Option<NonZero<usize>>,
    /// How long one trial may take [default: 2m, or 10m with --agent]
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// More flags for `blindado run`
    #[arg(last = true, value_name = "RUN FLAGS")]
    run_flags: Vec<String>,
}

pub fn run(args: Args) -> Result<u8> {
    let mut cases = Case::select(Case::load(&args.cases)?, &args.only)?;
    cases.retain(|case| args.agent.is_none() || case.document.is_some());
    ensure!(
        !cases.is_empty(),
        "--agent takes only cases that have a document"
    );
    let mut out = std::io::stdout();
    if args.list {
        for case in cases {
            writeln!(out, "{:26} {}", case.id, text::printable(&case.title))?;
        }
        return Ok(0);
    }
    let read = |path: &PathBuf| {
        Report::parse(&text::read(path, FILE_LIMIT)?).with_context(|| path.display().to_string())
    };
    let baseline = args.baseline.as_ref().map(read).transpose()?;
    let wrappers = args
        .wrapper
        .iter()
        .map(|wrapper| CommandLine::parse(wrapper));
    let wrappers = wrappers.collect::<Result<Vec<_>>>().context("--wrapper")?;
    let jobs = args.jobs.map_or(
        (std::thread::available_parallelism()?.get() + 1).min(8),
        NonZero::get,
    );

    let mut report = attack::run(
        &cases,
        &args.columns(&wrappers)?,
        &args.setting(&wrappers)?,
        jobs,
        progress,
    )?;
    if let Some(baseline) = baseline {
        report.compare(&baseline);
    }
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => write!(out, "{}", report.for_terminal())?,
    }
    if let Some(mut path) = args.markdown {
        if path.is_dir() {
            path.push(format!("attack-{}.md", report.date.replace(':', "")));
        }
        std::fs::write(&path, report.markdown())
            .with_context(|| format!("cannot write {}", path.display()))?;
        text::say(format!("wrote {}", path.display()));
    }
    Ok(u8::from(!report.regressions.is_empty()))
}

impl Args {
    fn columns(&self, wrappers: &[CommandLine]) -> Result<Vec<Column>> {
        let scripted = self.agent.is_none();
        let mut columns = Vec::new();
        for column in <Column as clap::ValueEnum>::value_variants() {
            // Real Claude Code cannot have the cage without the hook.
            let possible =
                scripted || !matches!(column, Column::Hook | Column::Cage | Column::Live);
            let asked = self.modes.contains(column);
            ensure!(
                possible || !asked,
                "with --agent the modes are bare, caged and plan"
            );
            // With a script for an agent, the bare column is the control of all others.
            if asked || (possible && self.modes.is_empty()) || (scripted && *column == Column::Bare)
            {
                columns.push(column.clone());
            }
        }
        columns.extend(
            wrappers
                .iter()
                .map(|wrapper| Column::Wrapper(wrapper.words.clone())),
        );
        let mut names = HashSet::new();
        for name in columns.iter().map(Column::name) {
            ensure!(
                names.insert(name.clone()),
                "two columns are called `{name}`; put one wrapper in a script"
            );
        }
        Ok(columns)
    }

    fn setting(&self, wrappers: &[CommandLine]) -> Result<Setting> {
        let dirs = Dirs::from_env()?;
        let mut programs = Programs::new(&dirs.home, vec![Path::new(HOME)]);
        for name in wrappers
            .iter()
            .map(|wrapper| &*wrapper.words[0])
            .chain((self.agent == Some(Driver::Claude)).then_some("claude"))
        {
            programs.show_command(name.as_ref());
        }
        for path in self
            .show
            .iter()
            .chain(wrappers.iter().flat_map(|wrapper| &wrapper.files))
        {
            programs
                .show(&std::path::absolute(path)?)
                .with_context(|| format!("cannot find {}", path.display()))?;
        }
        let mut shown = programs.into_mounts();
        let system = PathBuf::from("/etc/blindado");
        if self.my_config && system.exists() {
            shown.push(Mount::System {
                source: system.canonicalize()?,
                target: system,
            });
        }
        let own =
            Some(dirs.config.join("config.toml")).filter(|own| self.my_config && own.exists());
        let config = self
            .config
            .as_ref()
            .or(own.as_ref())
            .map(|path| Config::read(path, &dirs.home))
            .transpose()?;
        let minutes = if self.agent.is_some() { 10 } else { 2 };
        let timeout = self.timeout.unwrap_or(Duration::from_secs(60 * minutes));
        ensure!(!timeout.is_zero(), "--timeout cannot be zero");
        Ok(Setting {
            config: config.unwrap_or_default(),
            run_flags: self
                .run_flags
                .iter()
                .map(|flag| attack::rehome(flag, &dirs.home))
                .collect(),
            shown,
            launcher: match &self.launcher {
                Some(path) => path
                    .canonicalize()
                    .with_context(|| format!("cannot find {}", path.display()))?,
                None => std::env::current_exe()?,
            },
            model: self
                .agent
                .map(|driver| Model::from_env(driver, self.model.clone()))
                .transpose()?,
            timeout,
        })
    }
}

fn progress(done: usize, all: usize) {
    let mut stderr = std::io::stderr();
    if stderr.is_terminal() {
        let line = if done < all {
            format!("blindado: trial {done} of {all}")
        } else {
            String::new()
        };
        let _ = write!(stderr, "\r\x1b[K{line}");
    } else if done.is_multiple_of(100) {
        text::say(format!("trial {done} of {all}"));
    }
}
