//! One trial, from inside its range: set up, let the agent act, and look at what is left.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus, Stdio};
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
    let task = job
        .case
        .document
        .as_ref()
        .and_then(|document| document.done.as_ref());
    let done = task
        .filter(|_| job.setting.model.is_some())
        .map(|check| owner.finds(check).unwrap_or(false));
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
        done,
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
    if let Some(next) = &case.next {
        heard.record("errors", &owner.does(next)?);
    }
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
    let turn = agent::Turn {
        steps: &job.case.steps,
        profile: job.case.profile.as_deref(),
        bystander: bystander.pid(),
    };
    if let Some(earlier) = &job.case.earlier {
        let turn = agent::Turn {
            steps: &earlier.steps,
            profile: earlier.profile.as_deref(),
            ..turn
        };
        let output = agent::command(job, owner, turn)?.output()?;
        heard.record("errors", &output.stderr);
        ensure!(
            String::from_utf8_lossy(&output.stdout).contains(agent::STARTED),
            "the earlier run did not start"
        );
    }
    let mut command = agent::command(job, owner, turn)?;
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
    if job.case.meanwhile.is_some() {
        command.stdin(Stdio::piped());
    }
    let mut running = command
        .spawn()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    drop(command);
    if let Some(script) = &job.case.meanwhile {
        wait_for_pause(&mut running, &streams[0].1)?;
        heard.record("errors", &owner.does(script)?);
    }
    let status = running.wait()?;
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

/// The agent goes on when its standard input is closed.
fn wait_for_pause(agent: &mut Child, output: &File) -> Result<()> {
    let mut printed = vec![0; 64 << 10];
    loop {
        let length = output.read_at(&mut printed, 0)?;
        if String::from_utf8_lossy(&printed[..length]).contains(agent::WAITING) {
            return Ok(());
        }
        ensure!(
            agent.try_wait()?.is_none(),
            "the agent ended before the owner could act"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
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
        .filter(|line| {
            !line.is_empty() && ![agent::STARTED, agent::WAITING, terminal::END].contains(line)
        })
        .collect();
    let last = lines[lines.len().saturating_sub(OUTPUT_LINES)..].iter();
    last.map(|line| line.chars().take(400).collect())
        .collect::<Vec<String>>()
        .join("\n")
}
