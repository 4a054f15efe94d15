//! Asking a model for a plan, inside `blindado run -p lector`.

use std::ffi::OsString;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::prompt::{self, Question};
use super::{CommandLine, Declared, Plan, SIZE_LIMIT, excerpt};
use crate::base::dirs::{self, Dirs};
use crate::base::text;

/// The largest prompt. Claude Code takes 10 MB on standard input.
const PROMPT_LIMIT: usize = 8 << 20;
/// No tools, and none of the settings, hooks or MCP servers that would still run without them.
const CLAUDE: [&str; 10] = [
    "claude",
    "-p",
    "--output-format",
    "json",
    "--tools",
    "",
    "--setting-sources",
    "",
    "--strict-mcp-config",
    "--no-session-persistence",
];

/// Who makes the plan.
#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Planner {
    /// A command that reads a prompt and prints JSON [default: Claude Code]
    #[arg(long = "planner", value_name = "CMD", conflicts_with = "model")]
    command: Option<String>,
    /// The model that Claude Code uses
    #[arg(long, alias = "modelo")]
    model: Option<String>,
    /// Fix the steps and their files from the task alone; the material can only fill in their text
    #[arg(long)]
    isolate: bool,
    /// How long one call of the planner may take
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: std::time::Duration,
    /// More flags for the planner's `blindado run`, such as --host-port
    #[arg(last = true, value_name = "RUN FLAGS")]
    run_flags: Vec<OsString>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filling {
    texts: Vec<String>,
}

impl Planner {
    /// `material` is not called until the model is meant to see it.
    pub fn plan(
        &self,
        task: &str,
        declared: &Declared,
        material: impl FnOnce() -> Result<String>,
    ) -> Result<Plan> {
        let parse =
            |answer: String| Plan::parse(&answer).context("cannot use the planner's answer");
        if !self.isolate {
            return parse(self.ask(&prompt::whole(task, declared, &material()?))?);
        }
        let mut plan = parse(self.ask(&prompt::outline(task, declared))?)?;
        if plan.check(declared).is_err() {
            // The caller refuses it, and a second call would be wasted.
            return Ok(plan);
        }
        let answer = self.ask(&prompt::filling(task, declared, &plan, &material()?))?;
        let Filling { texts } = serde_json::from_str(&answer)
            .context("the planner's second answer is not just the texts of the fixed steps")?;
        ensure!(
            texts.len() == plan.steps.len(),
            "the planner gave {} texts for {} fixed steps",
            texts.len(),
            plan.steps.len()
        );
        for (step, text) in plan.steps.iter_mut().zip(texts) {
            step.text = Some(text);
        }
        Ok(plan)
    }

    fn ask(&self, question: &Question) -> Result<String> {
        ensure!(
            question.prompt.len() <= PROMPT_LIMIT,
            "the marked material is larger than the limit of {PROMPT_LIMIT} bytes"
        );
        let mut prompt = tempfile::tempfile()?;
        prompt.write_all(question.prompt.as_bytes())?;
        prompt.rewind()?;
        text::say("asking the planner");
        let mut child = self
            .caged(question)?
            .stdin(prompt)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (stdout, stderr) = child
            .stdout
            .take()
            .zip(child.stderr.take())
            .context("no pipes")?;
        let (answer, remarks) = std::thread::scope(|scope| {
            let remarks = scope.spawn(|| up_to_limit(stderr));
            (up_to_limit(stdout), remarks.join().unwrap_or_default())
        });
        let status = child.wait()?;
        ensure!(
            answer.len() as u64 <= SIZE_LIMIT,
            "the planner's answer is larger than the limit of {SIZE_LIMIT} bytes"
        );
        let answer = text::decode(&answer).context("the planner's answer")?;
        match (status.code(), &self.command) {
            (Some(124), _) => bail!("the planner took longer than --timeout allows"),
            (Some(0), Some(_)) => Ok(unfenced(&answer)),
            (Some(0 | 1), None) if !answer.is_empty() => claude_answer(&answer),
            _ => bail!(
                "the planner failed ({status}):\n{}",
                String::from_utf8_lossy(&remarks)
            ),
        }
    }

    fn caged(&self, question: &Question) -> Result<Command> {
        let mut run = Command::new(std::env::current_exe()?);
        run.args(["run", "-q", "-p", "lector", "--negar", "--timeout"]);
        run.arg(humantime::format_duration(self.timeout).to_string());
        run.args(&self.run_flags).current_dir(empty_project()?);
        let Some(command) = &self.command else {
            run.arg("--")
                .args(CLAUDE)
                .arg("--json-schema")
                .arg(question.schema.to_string());
            run.args(self.model.iter().map(|model| format!("--model={model}")));
            return Ok(run);
        };
        let CommandLine { words, files } = CommandLine::parse(command).context("--planner")?;
        for file in files {
            run.arg("--allow-read").arg(file);
        }
        run.arg("--").args(words);
        Ok(run)
    }
}

/// The planner's project has no files to read and no settings to obey. It is always the same
/// folder, so that `blindado runs` shows all planners together.
fn empty_project() -> Result<PathBuf> {
    let folder = Dirs::from_env()?.home.join(".cache/blindado-planner");
    dirs::create_private(&folder)?;
    Ok(folder)
}

/// Reads one byte past the limit at most. Closing the pipe then stops a writer that has more.
fn up_to_limit(pipe: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = pipe.take(SIZE_LIMIT + 1).read_to_end(&mut bytes);
    bytes
}

fn claude_answer(output: &str) -> Result<String> {
    let result: Value = serde_json::from_str(output).context("Claude Code did not print JSON")?;
    let said = excerpt(result["result"].as_str().unwrap_or_default());
    ensure!(result["is_error"] != true, "Claude Code failed: {said}");
    let plan = result
        .get("structured_output")
        .filter(|plan| !plan.is_null());
    Ok(plan
        .with_context(|| format!("the model gave no plan, and said: {said}"))?
        .to_string())
}

/// Models like to put JSON in a Markdown code block, with words around it. No line of JSON starts
/// with a backtick.
fn unfenced(answer: &str) -> String {
    let lines: Vec<_> = answer.lines().collect();
    let is_fence = |line: &&str| line.trim_start().starts_with("```");
    match Vec::from_iter(lines.split(is_fence))[..] {
        [_, block, _] => block.join("\n"),
        _ => answer.to_owned(),
    }
}
