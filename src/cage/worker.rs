//! A worker's process: this executable run afresh, with one socket to the supervisor and no other way out.
//!
//! It cannot open a file, make a socket, start a program or signal a process. It has no environment and no
//! capability, and under root it is another user.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::channel::Channel;
use super::{Layer, landlock, seccomp, user};
use crate::base::text;

/// A worker's uid and gid under root. They are not the agent's, so neither can signal the other.
const UNPRIVILEGED: u32 = 60_997;
static WAIVED: OnceLock<Vec<Layer>> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Proxy,
    Mcp,
    Hook,
    Index,
}

impl Role {
    /// As `ps` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Proxy => "blindado-proxy",
            Self::Mcp => "blindado-mcp",
            Self::Hook => "blindado-hook",
            Self::Index => "blindado-index",
        }
    }

    fn memory_mib(self) -> u64 {
        match self {
            Self::Proxy | Self::Mcp => 768,
            Self::Hook => 128,
            Self::Index => 2048,
        }
    }

    pub fn of_this_process() -> Option<Self> {
        let name = std::env::args_os().next()?;
        [Self::Proxy, Self::Mcp, Self::Hook, Self::Index]
            .into_iter()
            .find(|role| name == role.name())
    }
}

/// Names the layers that this machine lacks, for every worker that is started from now on.
pub fn waive(layers: &[Layer]) {
    WAIVED.get_or_init(|| layers.to_vec());
}

/// Dropping it ends the worker.
pub struct Process {
    role: Role,
    child: Child,
}

impl Process {
    pub fn spawn(role: Role) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(role.name())
            .args(WAIVED.get().into_iter().flatten().map(Layer::to_string));
        // In a group of its own, it gets no Ctrl-C that is meant for the agent.
        command.env_clear().current_dir("/").process_group(0);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {}", role.name()))?;
        Ok((Self { role, child }, ours))
    }

    /// Ends a worker that has failed, and says how. `seen` is what its supervisor noticed.
    pub fn failure(mut self, seen: &anyhow::Error) -> anyhow::Error {
        let _ = self.child.kill();
        let signal = self.child.wait().ok().and_then(|status| status.signal());
        let mut words = Vec::new();
        let _ = self
            .child
            .stderr
            .take()
            .map(|stderr| stderr.take(300).read_to_end(&mut words));
        let (name, words) = (self.role.name(), String::from_utf8_lossy(&words));
        match words.trim() {
            words if words.starts_with("memory allocation") => {
                anyhow::anyhow!(
                    "the worker {name} passed its limit of {} MiB",
                    self.role.memory_mib()
                )
            }
            "" if signal.is_some_and(|signal| signal != libc::SIGKILL) => {
                anyhow::anyhow!("the worker {name} crashed")
            }
            "" => anyhow::anyhow!("the worker {name} failed: {seen:#}"),
            words => anyhow::anyhow!("the worker {name} failed: {}", text::printable(words)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Confines this process, which must have one thread, and returns its channel.
pub fn enter(role: Role) -> Result<Channel> {
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let has = |layer: Layer| {
        !std::env::args_os()
            .skip(1)
            .any(|word| word == *layer.to_string())
    };
    for (resource, limit) in [
        (Resource::Data, role.memory_mib() << 20),
        (Resource::Core, 1),
    ] {
        let limit = Some(
            process::getrlimit(resource)
                .maximum
                .map_or(limit, |hard| hard.min(limit)),
        );
        process::setrlimit(
            resource,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )?;
    }
    // When memory runs out, the kernel picks a worker before the supervisor.
    let _ = std::fs::write("/proc/self/oom_score_adj", "400");
    // Where there is no other user to become, no cage starts either. `undo` and the like still have to work.
    if process::geteuid().is_root() {
        let _ = user::switch_ids((UNPRIVILEGED, UNPRIVILEGED));
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?;
    thread::set_no_new_privs(true)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // The others are started by threads that may end first. They end when their channel does.
    if matches!(role, Role::Proxy | Role::Mcp) {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    // A run has refused to start by now if Landlock is missing. Other commands do with seccomp alone.
    if has(Layer::Landlock) {
        ensure!(
            landlock::forbid_all()? || has(Layer::Seccomp),
            "this kernel has no Landlock"
        );
    }
    if has(Layer::Seccomp) {
        seccomp::worker::install()?;
    }
    Ok(channel)
}
