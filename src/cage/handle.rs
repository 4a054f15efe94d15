//! A cage, as the process that started it holds it.

use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tracing::{debug, trace};

use super::cgroup::Cgroup;
use super::channel::{Channel, Handle, Order, Report};
use super::net::Listeners;
use super::{CageSpec, Counter, Layer, Subordinate, diagnosis, init};
use crate::sys::process::{CANNOT_MAP_IDS, IdMaps, exec_self};
use crate::sys::remount::Namespaces;

/// The status that a shell gives a command that was killed.
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// Dropping it ends every process inside, and waits for that.
pub struct Cage {
    pid: Pid,
    reaped: bool,
    announced: bool,
    channel: Channel,
    cgroup: Option<Cgroup>,
}

/// What was made inside the cage for the supervisor to serve.
pub struct Built {
    pub listeners: Option<Listeners>,
    pub host_ports: Vec<TcpListener>,
    pub refused_packets: Option<Counter>,
    /// In the order of [`CageSpec::sockets`].
    pub sockets: Vec<UnixListener>,
    /// The master side of the cage's terminal.
    pub terminal: Option<OwnedFd>,
    pub dialer: Dialer,
}

/// A cage's file tree, seen from outside.
pub struct Mounted {
    pub root: OwnedFd,
    pub namespaces: Namespaces,
    /// Receives the calls that the spec's [`Watch`](super::Watch) names.
    pub calls: Option<OwnedFd>,
    /// The writable twin of the brokered mounts.
    pub twin: Option<OwnedFd>,
}

/// Hands out TCP sockets that belong to the cage's network.
pub struct Dialer(Channel);

impl Dialer {
    pub fn socket(&self, ipv6: bool) -> Result<OwnedFd> {
        self.0.send(&ipv6, &[])?;
        let ((), mut fds) = self.0.receive()?.context("the cage has ended")?;
        fds.pop().context("the cage has no such network")
    }
}

impl Cage {
    /// Starts the cage's init, which dies with the calling thread.
    pub fn spawn() -> Result<Self> {
        let ids = (process::geteuid().as_raw(), process::getegid().as_raw());
        // Everyone but root needs a user namespace to make the other namespaces.
        Self::spawn_init((ids.0 != 0).then(|| IdMaps::new(ids, ids)))
    }

    /// As [`Self::spawn`], for an agent with these ids. This process joins their namespace for good.
    pub fn spawn_for(subordinate: Subordinate) -> Result<Self> {
        subordinate.enter()?;
        Self::spawn_init(None)
    }

    fn spawn_init(maps: Option<IdMaps>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let pid =
            exec_self(init::NAME, theirs.as_fd(), maps.as_ref()).map_err(diagnosis::namespaces)?;
        debug!(pid = pid.as_raw_nonzero(), "started init");
        Ok(Self {
            pid,
            reaped: false,
            announced: false,
            channel: Channel(ours),
            cgroup: None,
        })
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    /// Tells init ahead of the spec which layers are waived, so that it can begin with seccomp.
    pub fn announce(&mut self, waived: &[Layer]) {
        if !std::mem::replace(&mut self.announced, true) {
            // If init has failed, sending the spec finds that out.
            let _ = self.channel.send(&!waived.contains(&Layer::Seccomp), &[]);
        }
    }

    /// Sends init the spec; [`Self::built`] waits for the result. `stdio` holds those of stdin, stdout and
    /// stderr that are not the cage's terminal.
    pub fn build(&mut self, mut spec: CageSpec, stdio: Vec<OwnedFd>) -> Result<Dialer> {
        // Joining a cgroup takes milliseconds, so only a run with a limit of memory does.
        if let Some(memory) = spec.limits.memory.filter(|_| spec.network.is_some()) {
            self.cgroup = Cgroup::confine(self.pid(), memory, spec.limits.processes)?;
            match self.cgroup {
                Some(_) => spec.limits.memory = None,
                None => crate::base::text::warn(super::cgroup::NOT_DELEGATED),
            }
        }
        self.announce(&spec.waived);
        log(&spec);
        let (ours, theirs) = UnixStream::pair()?;
        let fds: Vec<_> = [theirs.as_fd()]
            .into_iter()
            .chain(stdio.iter().map(AsFd::as_fd))
            .collect();
        match self.channel.send(&spec, &fds) {
            Ok(()) => Ok(Dialer(Channel(ours))),
            // If init has already failed, its reason is still in the channel.
            Err(error) if error.is::<rustix::io::Errno>() || error.is::<std::io::Error>() => {
                self.channel.0.shutdown(std::net::Shutdown::Write)?;
                Err(self.receive().err().unwrap_or(error))
            }
            Err(error) => Err(error),
        }
    }

    pub fn built(&mut self, dialer: Dialer) -> Result<(Built, Mounted)> {
        let (Report::Built(kinds), fds) = self.receive()? else {
            bail!("the cage answered out of turn")
        };
        let mut handles: Vec<_> = kinds.into_iter().zip(fds).collect();
        let mut all = |kind: Handle| -> Vec<OwnedFd> {
            handles
                .extract_if(.., |(other, _)| *other == kind)
                .map(|(_, fd)| fd)
                .collect()
        };
        let mut listeners = || {
            Some(Listeners {
                proxy: all(Handle::Proxy).pop()?.into(),
                transparent: all(Handle::Transparent).pop()?.into(),
                dns: all(Handle::Dns).pop()?.into(),
                dns_tcp: all(Handle::DnsTcp).pop()?.into(),
            })
        };
        let listeners = listeners();
        let mut one = |kind| all(kind).pop().context("the cage kept a descriptor back");
        let files = Mounted {
            root: one(Handle::Root)?,
            namespaces: Namespaces {
                user: one(Handle::UserNamespace)?,
                mount: one(Handle::MountNamespace)?,
            },
            calls: all(Handle::Calls).pop(),
            twin: all(Handle::Twin).pop(),
        };
        let built = Built {
            listeners,
            host_ports: all(Handle::HostPort).into_iter().map(Into::into).collect(),
            refused_packets: all(Handle::Nftables).pop().map(Counter),
            sockets: all(Handle::Socket).into_iter().map(Into::into).collect(),
            terminal: all(Handle::Terminal).pop(),
            dialer,
        };
        Ok((built, files))
    }

    /// Starts the command of a cage that is built.
    pub fn start(&self) {
        self.order(&Order::Start);
    }

    /// Does nothing if the cage has ended, which [`Self::report`] tells.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order, &[]);
    }

    /// Whether [`Self::report`] has news within this time.
    pub fn has_report(&self, within: Duration) -> Result<bool> {
        let timeout = Timespec::try_from(within)?;
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&timeout)))? > 0)
    }

    /// Waits for the next news of the command.
    pub fn report(&mut self) -> Result<Report> {
        match self.receive() {
            // Files in tmpfs count against the limit and outlive their writer, so the OOM killer may
            // go on to kill init.
            Err(_) if self.reaped && self.ran_out_of_memory() => Ok(Report::Exited(KILLED)),
            received => Ok(received?.0),
        }
    }

    /// Known only of a cage that has a cgroup.
    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::ran_out)
    }

    fn receive(&mut self) -> Result<(Report, Vec<OwnedFd>)> {
        loop {
            match self.channel.receive()? {
                Some((Report::Step(name, took), _)) => debug!(?took, "init: {name}"),
                Some((Report::Failed(why), _)) => return Err(anyhow!(why)),
                Some(message) => return Ok(message),
                None => break,
            }
        }
        match self.reap() {
            Some(CANNOT_MAP_IDS) => Err(diagnosis::namespaces(rustix::io::Errno::PERM.into())),
            _ => bail!("the cage's first process ended unexpectedly"),
        }
    }

    /// Ends every process inside and waits for that. The first call returns init's exit status.
    pub fn reap(&mut self) -> Option<i32> {
        if std::mem::replace(&mut self.reaped, true) {
            return None;
        }
        let _ = process::kill_process(self.pid, Signal::KILL);
        retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()))
            .ok()??
            .1
            .exit_status()
    }
}

/// Leaves out the command's arguments, the variables' values and the files' contents.
fn log(spec: &CageSpec) {
    debug!(program = ?spec.command[0], mounts = spec.mounts.len(), "sending init the spec");
    for mount in &spec.mounts {
        trace!("mount: {mount}");
    }
    for (name, _) in &spec.env {
        trace!("variable: {}", name.display());
    }
}

impl AsFd for Cage {
    /// Readable when [`Cage::report`] would not wait.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Cage {
    fn drop(&mut self) {
        self.reap();
    }
}
