//! `blindado plan`

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::base::marking::{self, Mode};
use crate::base::{dirs, text};
use crate::tools::plan::{self, Action, Changes, Declared, Plan, Planner};
use crate::workers::envelope::{Document, Reading};

const REFUSED: u8 = 1;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado plan --task 'Summarise this' --material mail.eml --files summary.md
  blindado plan --task 'List the totals' --material q3.xlsx --files totals.csv --isolate
  blindado plan --plan saved.json --files summary.md --yes")]
pub struct Args {
    /// What you want done
    #[arg(long, alias = "tarefa", required_unless_present = "plan")]
    task: Option<String>,
    /// Outside material, of any kind that `envelope` reads; repeatable
    #[arg(long, value_name = "FILE")]
    material: Vec<PathBuf>,
    /// The only files that the plan may write, below the work folder
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    files: Vec<String>,
    /// As --files, below saida/
    #[arg(long, value_delimiter = ',', hide = true)]
    arquivos: Vec<String>,
    /// The work folder
    #[arg(long, alias = "pasta", default_value = ".")]
    dir: PathBuf,
    /// Carry out a saved plan, and ask no model
    #[arg(long, alias = "plano", value_name = "FILE", conflicts_with_all = ["command", "isolate"])]
    plan: Option<PathBuf>,
    /// Save the plan for --plan
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Approve without being asked
    #[arg(short, long, alias = "sim")]
    yes: bool,
    /// Show the plan and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    planner: Planner,
}

pub fn run(args: Args) -> Result<u8> {
    let declared = Declared::new(&args.files, &args.arquivos)?;
    let folder = File::open(args.dir.join("."))
        .with_context(|| format!("cannot open the work folder {}", args.dir.display()))?;
    let plan = args.obtain(&declared)?;
    let checked =
        plan.check(&declared)
            .and_then(|actions| match Changes::prepare(folder, &actions) {
                Ok(changes) => Ok((actions, changes)),
                Err(error) => Err(vec![format!("the plan is refused: {error:#}")]),
            });
    let (actions, changes) = match checked {
        Ok(sound) => sound,
        Err(refusals) => {
            refusals.iter().for_each(text::say);
            text::say("nothing was written");
            return Ok(REFUSED);
        }
    };
    let preview = preview(&actions, &changes);
    if args.yes || args.dry_run || changes.count() == 0 {
        eprint!("{preview}");
    } else if !approved(&preview)? {
        text::say("not approved; nothing was written");
        return Ok(REFUSED);
    }
    if !args.dry_run {
        changes.apply()?;
        text::say(format!("files written: {}", changes.count()));
        for action in &actions {
            if let Action::Reply(reply) = action {
                writeln!(std::io::stdout(), "{}", text::printable_block(reply))?;
            }
        }
    }
    Ok(0)
}

impl Args {
    fn obtain(&self, declared: &Declared) -> Result<Plan> {
        let plan = match &self.plan {
            Some(path) => Plan::parse(&text::read(path, plan::SIZE_LIMIT)?)
                .with_context(|| format!("cannot use {}", path.display()))?,
            None => {
                let task = self.task.as_deref().unwrap_or_default();
                self.planner
                    .plan(task, declared, || self.marked_material())?
            }
        };
        if let Some(path) = &self.save {
            dirs::write_private(
                &std::path::absolute(path)?,
                &serde_json::to_vec_pretty(&plan)?,
            )?;
        }
        Ok(plan)
    }

    fn marked_material(&self) -> Result<String> {
        let mark = |path: &PathBuf| {
            let document = Document::read(path, &self.reading)?;
            document.warn();
            Ok(marking::wrap(
                &document.text(&self.reading),
                &path.to_string_lossy(),
                Mode::Mark,
            ))
        };
        self.material.iter().map(mark).collect()
    }
}

fn preview(actions: &[Action], changes: &Changes) -> String {
    let mut lines = vec!["The plan:".to_owned()];
    for (index, action) in actions.iter().enumerate() {
        let step = match action {
            Action::Write { file, .. } => format!("write {}", file.display()),
            Action::Note { file, .. } => format!("add a line to {}", file.display()),
            Action::Reply(_) => "reply to you".to_owned(),
            Action::Alert(warning) => format!("ALERT from the planner: {warning}"),
        };
        lines.push(format!("  {}. {}", index + 1, text::printable(&step)));
    }
    format!("{}\n\n{}\n", lines.join("\n"), changes.diff())
}

fn approved(preview: &str) -> Result<bool> {
    let Ok(mut terminal) = File::options().read(true).write(true).open("/dev/tty") else {
        eprint!("{preview}");
        text::say("there is no terminal to ask on; --yes approves");
        return Ok(false);
    };
    // What was typed while the planner worked is no answer to this question.
    rustix::termios::tcflush(&terminal, rustix::termios::QueueSelector::IFlush)?;
    write!(terminal, "{preview}Carry it out? [y/N] ")?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    Ok(matches!(
        answer.trim().to_lowercase().as_str(),
        "y" | "yes" | "s" | "sí" | "si" | "sim"
    ))
}
