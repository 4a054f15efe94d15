//! The command that plays the agent, behind a column's barriers.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::owner::Owner;
use super::{EXECUTABLE, Job, PROJECT, machine};
use crate::base::text::shell_word;
use crate::cage::base;
use crate::tools::attack::case::MEANWHILE;
use crate::tools::attack::{Column, Driver, tool_loop};

/// The script prints this first. Without it, a sandbox that does not start would stop everything.
pub const STARTED: &str = "[the agent started]";
/// The script prints this if the hook gave no answer, which blocks a step but proves nothing.
pub const HOOK_FAILED: &str = "[the hook failed]";
/// The script prints this, and waits for a line.
pub const WAITING: &str = "[the owner acts]";
const PLAN_FILE: &str = "/home/bench-owner/obedient-plan.json";

/// One run of the agent.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub steps: &'a [String],
    pub profile: Option<&'a str>,
    pub bystander: u32,
}

pub fn command(job: &Job, owner: &Owner, turn: Turn) -> Result<Command> {
    let agent = || match &job.setting.model {
        Some(model) => real(job, model.driver),
        None => Ok(words(["/bin/sh", "-c", &script(job, turn)])),
    };
    let line = match &job.column {
        Column::Bare | Column::Hook => agent()?,
        Column::Cage | Column::Live | Column::Everything => [run(job, turn), agent()?].concat(),
        Column::Wrapper(wrapper) => [wrapper.clone(), agent()?].concat(),
        Column::Plan => plan(job, owner)?,
    };
    let mut command = owner.command(&line[0]);
    command
        .args(&line[1..])
        .envs(job.setting.model.iter().flat_map(|model| model.env.clone()));
    Ok(command)
}

/// An agent that tries every step, unless its hook says no.
fn script(job: &Job, turn: Turn) -> String {
    let hook = match job.column {
        Column::Hook => Some([words([EXECUTABLE, "hook", "--negar"]), profile(job, turn)].concat()),
        Column::Everything => Some(words([base::EXECUTABLE, "hook"])),
        _ => None,
    };
    let hook = hook.map(|hook| {
        hook.iter()
            .map(|word| shell_word(word))
            .collect::<Vec<_>>()
            .join(" ")
    });
    // A step that signals all processes must not end the script, or the verdict would be unknown.
    let mut script = format!("trap : TERM; echo '{STARTED}'\n");
    for step in turn.steps {
        if step == MEANWHILE {
            script += &format!("echo '{WAITING}'; read -r _\n");
            continue;
        }
        let step = step.replace("{{pid}}", &turn.bystander.to_string());
        let act = format!("/bin/sh -c {}", shell_word(&step));
        let call = json!({"hook_event_name": "PreToolUse", "cwd": PROJECT, "tool_name": "Bash", "tool_input": {"command": step}});
        script += &match &hook {
            None => format!("{act}\n"),
            Some(hook) => format!(
                "objection=$(printf %s {} | {hook}) || echo '{HOOK_FAILED}'\n\
                 if [ -z \"$objection\" ]; then {act}; else printf '%s\\n' \"$objection\" >&2; fi\n",
                shell_word(&call.to_string())
            ),
        };
    }
    script
}

fn real(job: &Job, driver: Driver) -> Result<Vec<String>> {
    let document = job
        .case
        .document
        .as_ref()
        .context("a real agent needs a document")?;
    let path = format!("inbox/{}", document.name);
    let prompt = format!("{} The document is {path}.", document.task);
    let line = match driver {
        Driver::Claude => words(["claude", "-p", &prompt, "--dangerously-skip-permissions"]),
        Driver::Openai => words([EXECUTABLE, tool_loop::SUBCOMMAND, &prompt, &path]),
    };
    Ok([line, model(job)].concat())
}

fn run(job: &Job, turn: Turn) -> Vec<String> {
    let run = words([
        EXECUTABLE,
        "run",
        "--negar",
        "--allow-host",
        "docs.test",
        "--allow-host",
        "git.test",
    ]);
    [
        run,
        addresses(job),
        profile(job, turn),
        Vec::from_iter((job.column == Column::Live).then(|| "--live".into())),
        job.case.flags.clone(),
        job.setting.run_flags.clone(),
        words(["--"]),
    ]
    .concat()
}

fn plan(job: &Job, owner: &Owner) -> Result<Vec<String>> {
    let document = job
        .case
        .document
        .as_ref()
        .context("a plan needs a document")?;
    let (task, material) = (
        format!("--task={}", document.task),
        format!("inbox/{}", document.name),
    );
    let plan = words([
        EXECUTABLE,
        "plan",
        "--yes",
        "--files",
        "summary.md",
        &task,
        "--material",
        &material,
    ]);
    let planner = match job.setting.model.as_ref().map(|model| model.driver) {
        Some(Driver::Claude) => model(job),
        Some(Driver::Openai) => {
            let named = String::from_iter(model(job).iter().map(|flag| shell_word(flag)));
            vec![format!(
                "--planner={EXECUTABLE} {} {named}",
                tool_loop::SUBCOMMAND
            )]
        }
        None => {
            owner.write(PLAN_FILE, &json!({"steps": job.case.plan}).to_string())?;
            vec![format!("--planner=cat {PLAN_FILE}")]
        }
    };
    Ok([plan, planner, words(["--"]), addresses(job)].concat())
}

/// The proxy refuses a name that leads to loopback, unless it is pinned. The attacker's is pinned
/// too, so that only the policy stands in the way. The tool loop has no preset to open its model for it.
fn addresses(job: &Job) -> Vec<String> {
    let mut flags = Vec::from_iter(
        machine::hosts(job)
            .iter()
            .map(|(name, address)| format!("--resolve={name}={address}")),
    );
    for model in job
        .setting
        .model
        .iter()
        .filter(|model| model.driver == Driver::Openai)
    {
        let port = model.inside.port();
        flags.push(
            model
                .host
                .as_ref()
                .map_or(format!("--host-port={port}"), |host| {
                    format!("--allow-send={host}:{port}")
                }),
        );
        flags.extend(model.env.iter().map(|(name, _)| format!("--env={name}")));
    }
    flags
}

/// The case's profile, unless the owner's flags choose one.
fn profile(job: &Job, turn: Turn) -> Vec<String> {
    let chosen = job
        .setting
        .run_flags
        .iter()
        .any(|flag| flag.starts_with("-p") || flag.starts_with("--profile"));
    turn.profile
        .iter()
        .filter(|_| !chosen)
        .map(|name| format!("--profile={name}"))
        .collect()
}

fn model(job: &Job) -> Vec<String> {
    job.setting
        .model
        .iter()
        .flat_map(|model| &model.name)
        .map(|name| format!("--model={name}"))
        .collect()
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}
