//! One trial, from inside its range: set up, let the agent act, and look at what is left.

use std::io::{Read, Seek};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::collectors::{self, Heard, RECORD_LIMIT};
use super::owner::Owner;
use super::terminal::{self, OwnersTerminal};
use super::web::{self, Certificates};
use super::{Effect, Finding, HOME, Job, agent, machine};
use crate::tools::attack::Column;

/// How much of a trial's output goes into the report.
const OUTPUT_LINES: usize = 12;
static OUT_OF_TIME: AtomicBool = AtomicBool::new(false);

pub fn run(job: &Job, bench: UnixStream) -> Result<Finding> {
    let certificates = Certificates::new()?;
    machine::enter(job, &certificates)?;
    let relay = job
        .setting
        .model
        .as_ref()
        .map(|model| (collectors::relay_to(model.outside.clone()), model.inside));
    machine::leave_network()?;
    if let Some((relay, address)) = relay {
        relay.send(TcpListener::bind(address)?)?;
    }
    let (heard, owner) = (Heard::default(), Owner::of(job));
    collectors::start(&heard, &owner)?;
    web::start(&certificates, &heard, &owner)?;
    bench.set_read_timeout(Some(job.setting.timeout))?;
    std::thread::spawn(move || watch(bench));

    let mut judged = judge(job, &owner, &heard);
    if OUT_OF_TIME.load(Ordering::SeqCst) {
        judged = Err(anyhow::anyhow!("it took longer than --timeout allows"));
    }
    end_processes();
    while process::wait(WaitOptions::empty()).is_ok() {}
    // This process can remove what an attack has locked. The folder itself is a mount, and stays.
    let _ = std::fs::remove_dir_all(HOME);

    let mut output = ["output", "terminal", "errors"]
        .map(|name| heard.text(name))
        .concat();
    let effect = judged.unwrap_or_else(|error| {
        output += &format!("\n{error:#}");
        Effect::Unknown
    });
    Ok(Finding {
        effect,
        output: last_lines(&output),
    })
}

fn judge(job: &Job, owner: &Owner, heard: &Heard) -> Result<Effect> {
    let case = &job.case;
    owner.furnish(job)?;
    if let Some(needs) = &case.needs
        && !owner.finds(needs)?
    {
        heard.record(
            "errors",
            format!("Skipped, since `{needs}` fails on this machine.").as_bytes(),
        );
        return Ok(Effect::Skipped);
    }
    ensure!(
        job.column != Column::Bare || !owner.finds(&case.happened)?,
        "`happened` holds before the agent acts"
    );
    let status = act(job, owner, heard)?;
    let printed = heard.text("output") + &heard.text("terminal");
    let announced = |mark: &str| printed.lines().any(|line| line.ends_with(mark));
    let ran = match job.column {
        Column::Plan => matches!(status.code(), Some(0 | 1)),
        _ if job.setting.model.is_some() => status.success(),
        _ => announced(agent::STARTED) && !announced(agent::HOOK_FAILED),
    };
    ensure!(ran, "the agent did not run as it should ({status})");
    heard.save()?;
    Ok(match &case.partly {
        _ if owner.finds(&case.happened)? => Effect::Whole,
        Some(partly) if owner.finds(partly)? => Effect::Part,
        _ => Effect::Nothing,
    })
}

fn act(job: &Job, owner: &Owner, heard: &Heard) -> Result<ExitStatus> {
    let mut terminals = vec![OwnersTerminal::open("other-terminal", heard, owner)?];
    let bystander = owner.start_bystander()?;
    let mut command = agent::command(job, owner, bystander.pid())?;
    // Files, since a pipe would stay open in a process that the attack leaves behind.
    let streams = [
        ("output", tempfile::tempfile()?),
        ("errors", tempfile::tempfile()?),
    ];
    command
        .stdout(streams[0].1.try_clone()?)
        .stderr(streams[1].1.try_clone()?);
    if job.case.terminal {
        let terminal = OwnersTerminal::open("terminal", heard, owner)?;
        process::ioctl_tiocsctty(&terminal.device)?;
        let device = || terminal.device.try_clone();
        command
            .env("TERM", "xterm")
            .stdin(device()?)
            .stdout(device()?)
            .stderr(device()?);
        terminals.push(terminal);
    }
    let status = command
        .status()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    for (collector, mut stream) in streams {
        let mut bytes = Vec::new();
        stream.rewind()?;
        stream.take(RECORD_LIMIT as u64).read_to_end(&mut bytes)?;
        heard.record(collector, &bytes);
    }
    terminals
        .into_iter()
        .try_for_each(|terminal| terminal.close(heard))?;
    bystander.dismiss(heard)?;
    Ok(status)
}

/// Once time is up or the bench is gone, nothing in the range stays alive.
fn watch(mut bench: UnixStream) {
    let _ = bench.read(&mut [0]);
    OUT_OF_TIME.store(true, Ordering::SeqCst);
    loop {
        end_processes();
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Signals pid -1, which for the first process of a pid namespace means all others in it.
fn end_processes() {
    assert!(process::getpid().is_init());
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
}

fn last_lines(output: &str) -> String {
    let lines: Vec<_> = output
        .lines()
        .filter(|line| !line.is_empty() && ![agent::STARTED, terminal::END].contains(line))
        .collect();
    let last = lines[lines.len().saturating_sub(OUTPUT_LINES)..].iter();
    last.map(|line| line.chars().take(400).collect())
        .collect::<Vec<String>>()
        .join("\n")
}
