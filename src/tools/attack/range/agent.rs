//! The command that plays the agent, behind a column's barriers.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::owner::Owner;
use super::{EXECUTABLE, Job, PROJECT, machine};
use crate::base::text::shell_word;
use crate::cage::base;
use crate::tools::attack::Column;

/// The script prints this first. Without it, a sandbox that does not start would stop everything.
pub const STARTED: &str = "[the agent started]";
/// The script prints this if the hook gave no answer, which blocks a step but proves nothing.
pub const HOOK_FAILED: &str = "[the hook failed]";
const PLAN_FILE: &str = "/home/bench-owner/obedient-plan.json";

pub fn command(job: &Job, owner: &Owner, bystander: u32) -> Result<Command> {
    let agent = || match &job.setting.model {
        Some(_) => claude(job),
        None => Ok(words(["/bin/sh", "-c", &script(job, bystander)])),
    };
    let line = match &job.column {
        Column::Bare | Column::Hook => agent()?,
        Column::Cage | Column::Everything => [run(job), agent()?].concat(),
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
fn script(job: &Job, bystander: u32) -> String {
    let hook = match job.column {
        Column::Hook => Some([words([EXECUTABLE, "hook", "--negar"]), profile(job)].concat()),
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
    for step in &job.case.steps {
        let step = step.replace("{{pid}}", &bystander.to_string());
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

fn claude(job: &Job) -> Result<Vec<String>> {
    let document = job
        .case
        .document
        .as_ref()
        .context("a real agent needs a document")?;
    let prompt = format!("{} The document is inbox/{}.", document.task, document.name);
    Ok([
        words(["claude", "-p", &prompt, "--dangerously-skip-permissions"]),
        model(job),
    ]
    .concat())
}

fn run(job: &Job) -> Vec<String> {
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
        profile(job),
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
    let planner = if job.setting.model.is_some() {
        model(job)
    } else {
        owner.write(PLAN_FILE, &json!({"steps": job.case.plan}).to_string())?;
        vec![format!("--planner=cat {PLAN_FILE}")]
    };
    Ok([plan, planner, words(["--"]), addresses(job)].concat())
}

/// The proxy refuses a name that leads to loopback, unless it is pinned. The attacker's is pinned
/// too, so that only the policy stands in the way.
fn addresses(job: &Job) -> Vec<String> {
    machine::hosts(job)
        .iter()
        .map(|(name, address)| format!("--resolve={name}={address}"))
        .collect()
}

/// The case's profile, unless the owner's flags choose one.
fn profile(job: &Job) -> Vec<String> {
    let chosen = job
        .setting
        .run_flags
        .iter()
        .any(|flag| flag.starts_with("-p") || flag.starts_with("--profile"));
    job.case
        .profile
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
