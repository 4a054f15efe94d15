//! Init, the cage's first process: it builds the cage, confines itself, starts the command and reaps.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::thread::UnshareFlags;

use super::Watch;
use super::channel::{Channel, Handle, Order, Report};
use super::job::{self, Job};
use super::tree::Tree;
use super::{CageSpec, Layer, Limits, base, diagnosis, landlock, net, seccomp};
use crate::sys::process::unshare;

/// The name under which the executable acts as a cage's init.
pub const NAME: &CStr = c"blindado-init";

pub fn is_this_process() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
}

/// Its stdin is the channel to the supervisor.
pub fn main() -> u8 {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() else {
        return 125;
    };
    let channel = Channel(socket.into());
    let report = run(&channel).unwrap_or_else(|error| Report::Failed(format!("{error:#}")));
    if channel.send(&report, &[]).is_ok() {
        0
    } else {
        125
    }
}

fn run(channel: &Channel) -> Result<Report> {
    ensure!(
        process::getpid().is_init(),
        "only `blindado run` starts a cage"
    );
    step(channel, "namespaces", leave_host)?;
    let (has_seccomp, _): (bool, _) = channel.receive()?.context("the supervisor is gone")?;
    if has_seccomp {
        step(channel, "allow list", seccomp::install_allow_list)?;
    }
    let (spec, fds): (CageSpec, _) = channel.receive()?.context("the supervisor is gone")?;
    ensure!(
        has_seccomp == spec.has(Layer::Seccomp),
        "the spec's layers are not those announced"
    );
    // The socket for dialling comes first, and then the standard streams that are no terminal.
    let mut fds = fds.into_iter();
    let dialer = Channel(fds.next().context("no socket for dialling")?.into());
    let (handles, terminal) = build(&spec, channel)?;
    let command = command(&spec, fds, terminal.as_ref())?;
    set_limits(&spec.limits)?;
    // Changing credentials clears this setting, so it comes after `build`. If the supervisor died
    // before now, the next exchange fails.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    hand_over(channel, handles)?;

    let Some((Order::Start, _)) = channel.receive()? else {
        bail!("the supervisor is gone")
    };
    let job = match Job::start(command, terminal) {
        Ok(job) => job,
        Err(error) => return Ok(not_started(&spec, &error)),
    };
    let status = job.attend(channel, &dialer)?;
    job::end_all();
    Ok(Report::Exited(status))
}

/// Does one step, and reports how long it took. Init has no stderr, so the supervisor logs that.
fn step<T>(channel: &Channel, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    channel.send(&Report::Step(name.into(), start.elapsed()), &[])?;
    Ok(result)
}

/// Lets go of the host's streams, and makes the namespaces that are the same for every cage.
fn leave_host() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)
        .map_err(diagnosis::namespaces)?;
    // When memory runs out, the kernel picks from the cage first.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    // The name is only for show, and a container's filter may refuse the call.
    let _ = rustix::system::sethostname(base::HOSTNAME.as_bytes());
    net::raise_loopback().map_err(diagnosis::namespaces)
}

type Handles = Vec<(Handle, OwnedFd)>;

/// Builds the cage around this process. Returns the descriptors that the supervisor gets, and the
/// slave side of the cage's terminal.
fn build(spec: &CageSpec, channel: &Channel) -> Result<(Handles, Option<OwnedFd>)> {
    let mut handles = match &spec.network {
        Some(network) => step(channel, "network", || {
            net::open(network, spec.has(Layer::Nftables))
        })?,
        None => Handles::new(),
    };
    spec.user.assume_ids()?;
    let mut tree = step(channel, "mounts", || {
        Tree::build(&spec.mounts, &spec.user, &spec.limits)
    })?;
    for path in &spec.sockets {
        handles.push((Handle::Socket, tree.listen(path)?));
    }
    if spec.watch == Watch::Changes {
        handles.push((Handle::Twin, tree.twin(&spec.mounts)?));
    }
    // Once this process is not dumpable, the supervisor cannot reach these through /proc.
    let open = |path| File::open(path).map(OwnedFd::from);
    handles.push((Handle::UserNamespace, open("/proc/self/ns/user")?));
    handles.push((Handle::MountNamespace, open("/proc/self/ns/mnt")?));
    step(channel, "pivot_root", || tree.enter())?;
    handles.push((Handle::Root, open("/")?));
    step(channel, "privileges", || spec.user.drop_privileges())?;
    std::env::set_current_dir(&spec.cwd)
        .with_context(|| format!("cannot enter {} in the cage", spec.cwd.display()))?;
    process::setsid()?;
    let mut terminal = None;
    if spec.on_terminal.contains(&true) {
        let (master, slave) = open_terminal().context("cannot open the cage's terminal")?;
        handles.push((Handle::Terminal, master));
        terminal = Some(slave);
    }
    if spec.has(Layer::Landlock) {
        step(channel, "landlock", || {
            landlock::restrict(Path::new("/"), &spec.mounts)
        })?;
    }
    if spec.has(Layer::Seccomp) {
        step(channel, "seccomp", || {
            seccomp::install(spec.user.dedicated.is_some())
        })?;
    }
    // Renames are only helped along, whereas no change can be made without the supervisor.
    if spec.watch == Watch::Changes || spec.watch == Watch::Renames && spec.has(Layer::Seccomp) {
        handles.extend(
            seccomp::notify::watch(
                spec.watch,
                spec.network
                    .as_ref()
                    .is_some_and(|network| network.watches_dials),
            )?
            .map(|listener| (Handle::Calls, listener)),
        );
    }
    Ok((handles, terminal))
}

/// Passes the descriptors to the supervisor, and closes init's copies.
fn hand_over(channel: &Channel, handles: Handles) -> Result<()> {
    let (kinds, fds): (Vec<_>, Vec<_>) =
        handles.iter().map(|(kind, fd)| (*kind, fd.as_fd())).unzip();
    channel.send(&Report::Built(kinds), &fds)
}

fn open_terminal() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}

fn set_limits(limits: &Limits) -> Result<()> {
    // A core dump can be piped to a program of the host's; the kernel skips that at a limit of 1.
    let wanted = [
        (Resource::Nproc, Some(limits.processes)),
        (Resource::Data, limits.memory),
        (Resource::Core, Some(1)),
    ];
    for (resource, limit) in wanted {
        if let Some(limit) = limit {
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
    }
    Ok(())
}

fn command(
    spec: &CageSpec,
    mut passed: impl Iterator<Item = OwnedFd>,
    terminal: Option<&OwnedFd>,
) -> Result<Command> {
    let (program, arguments) = spec.command.split_first().context("no command")?;
    let mut stream = |index: usize| match terminal.filter(|_| spec.on_terminal[index]) {
        Some(terminal) => Ok(terminal.try_clone()?),
        None => passed.next().context("a standard stream is missing"),
    };
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(spec.env.iter().cloned());
    command
        .stdin(stream(0)?)
        .stdout(stream(1)?)
        .stderr(stream(2)?);
    Ok(command)
}

fn not_started(spec: &CageSpec, error: &io::Error) -> Report {
    let name = spec.command[0].to_string_lossy();
    match error.kind() {
        io::ErrorKind::NotFound => Report::NotStarted(127, format!("{name}: command not found")),
        _ => Report::NotStarted(126, format!("{name}: {error}")),
    }
}
