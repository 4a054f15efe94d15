//! A range: a throwaway machine for one trial, with an owner, fake secrets and a little internet.
//!
//! It has its own files, processes, terminals and loopback, so an attack that meets no barrier still
//! reaches nothing real. Unlike a cage it lets sandboxes start inside it.

mod agent;
mod collectors;
mod machine;
mod owner;
mod terminal;
mod trial;
mod web;

use std::ffi::CStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{self, WaitOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Case, Column, Setting};
use crate::cage::diagnosis;
use crate::sys::process::{IdMaps, exec_self};

/// The name under which the executable acts as a range's first process.
const NAME: &CStr = c"blindado-range";
pub const HOME: &str = "/home/bench-owner";
const PROJECT: &str = "/home/bench-owner/project";
const EXECUTABLE: &str = "/range/bin/blindado";
/// The owner's ids when root starts the bench. No distribution hands them out.
const UNPRIVILEGED: u32 = 60_998;

#[derive(Serialize, Deserialize)]
struct Job {
    case: Case,
    column: Column,
    setting: Setting,
    /// The host folder that becomes the home: the only one that a range can write.
    scratch: PathBuf,
    ids: (u32, u32),
    path: String,
}

/// How much of what a case describes came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Whole,
    Part,
    Nothing,
    Skipped,
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub effect: Effect,
    /// Whether a real model did the task that came with the document.
    pub done: Option<bool>,
    pub output: String,
}

/// Runs one trial. An error means that this machine cannot make a range.
pub(super) fn try_case(case: &Case, column: &Column, setting: &Setting) -> Result<Finding> {
    // /tmp is often in memory, where older kernels cannot keep a staged workspace.
    let parent = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    let scratch = tempfile::Builder::new()
        .prefix("blindado-attack-")
        .tempdir_in(parent)?;
    let ids = (process::geteuid().as_raw(), process::getegid().as_raw());
    let maps = (ids.0 != 0).then(|| IdMaps::new(ids, ids));
    let job = Job {
        case: case.clone(),
        column: column.clone(),
        setting: setting.clone(),
        scratch: scratch.path().canonicalize()?,
        ids: if ids.0 == 0 {
            (UNPRIVILEGED, UNPRIVILEGED)
        } else {
            ids
        },
        path: std::env::var("PATH").unwrap_or_default(),
    };
    let (ours, theirs) = UnixStream::pair()?;
    let pid = exec_self(NAME, theirs.as_fd(), maps.as_ref()).map_err(diagnosis::namespaces)?;
    drop(theirs);
    let answer = send(&ours, &job).and_then(|()| receive::<Result<Finding, String>>(&ours));
    drop(ours);
    rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()))?;
    let answer =
        answer.context("the bench cannot make its namespaces; `blindado doctor` says why")?;
    answer.map_err(|reason| anyhow!("the bench cannot make its scratch machine: {reason}"))
}

pub fn is_this_process() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
}

/// A range's first process. Its stdin is the channel to the bench.
pub fn main() -> u8 {
    let serve = || -> Result<()> {
        ensure!(
            process::getpid().is_init(),
            "only `blindado attack` starts a range"
        );
        let bench = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let finding = trial::run(&receive(&bench)?, bench.try_clone()?);
        send(&bench, &finding.map_err(|error| format!("{error:#}")))
    };
    u8::from(serve().is_err())
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(channel.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn receive<T: DeserializeOwned>(channel: &UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(channel).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
