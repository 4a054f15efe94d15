//! Starting processes in new namespaces, and the signal plumbing around them.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};
use rustix::thread::{self, CapabilitySet, UnshareFlags};

/// The status of a child of [`exec_self`] that could not map its ids.
pub const CANNOT_MAP_IDS: i32 = 103;
/// The status of a child of [`exec_self`] that could not execute.
const CANNOT_EXECUTE: i32 = 102;

/// The lines of `uid_map` and `gid_map`.
pub struct IdMaps {
    pub uid: String,
    pub gid: String,
}

impl IdMaps {
    pub fn new(inside: (u32, u32), outside: (u32, u32)) -> Self {
        Self {
            uid: format!("{} {} 1", inside.0, outside.0),
            gid: format!("{} {} 1", inside.1, outside.1),
        }
    }

    /// Writes the maps of the process whose folder in /proc is given. Allocates nothing.
    pub fn write(&self, process: BorrowedFd<'_>) -> rustix::io::Result<()> {
        for (name, text) in [
            (c"setgroups", "deny"),
            (c"uid_map", &self.uid),
            (c"gid_map", &self.gid),
        ] {
            let file = rustix::fs::openat(
                process,
                name,
                OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(())
    }

    /// Writes this process's own maps. Allocates nothing.
    pub fn write_own(&self) -> rustix::io::Result<()> {
        self.write(
            rustix::fs::open(c"/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.as_fd(),
        )
    }
}

/// Forks into new namespaces. Returns the child's pid in the parent, and none in the child.
///
/// # Safety
/// Other threads may hold locks, so the child may only make system calls until it executes or exits.
unsafe fn fork_into(namespaces: CloneFlags) -> io::Result<Option<Pid>> {
    let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
    // SAFETY: with no new stack and no shared memory, clone behaves as fork.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Ends a forked child without running any of its parent's exit handlers.
fn exit_child(status: i32) -> ! {
    // SAFETY: the call touches no memory, and does not return.
    unsafe { libc::_exit(status) }
}

/// Executes this program again under the given name, as the first process of new pid and mount
/// namespaces. It gets no environment, `stdin` as its stdin, and no descriptor above stderr.
/// Given `maps`, it also gets a new user namespace. It keeps its capabilities.
pub fn exec_self(name: &CStr, stdin: BorrowedFd<'_>, maps: Option<&IdMaps>) -> io::Result<Pid> {
    let (arguments, environment) = ([name.as_ptr(), std::ptr::null()], [std::ptr::null()]);
    let mut namespaces = CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS;
    namespaces.set(CloneFlags::CLONE_NEWUSER, maps.is_some());
    // SAFETY: the child makes only system calls, on data that was prepared before the fork.
    if let Some(child) = unsafe { fork_into(namespaces) }? {
        return Ok(child);
    }
    let is_mapped = maps.is_none_or(|maps| maps.write_own().is_ok())
        && (rustix::process::geteuid().is_root() || keep_capabilities_on_exec().is_ok());
    if !is_mapped {
        exit_child(CANNOT_MAP_IDS);
    }
    // SAFETY: nothing in this child uses the descriptors that are closed. Both lists end in null.
    unsafe {
        if rustix::stdio::dup2_stdin(stdin).is_ok()
            && libc::syscall(libc::SYS_close_range, 3usize, u32::MAX as usize, 0usize) == 0
        {
            let program = c"/proc/self/exe".as_ptr();
            libc::execve(program, arguments.as_ptr(), environment.as_ptr());
        }
    }
    exit_child(CANNOT_EXECUTE)
}

/// Closes every descriptor above stderr. It is for the start of a process, before it has opened any.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process owns such a descriptor yet.
    match unsafe { libc::syscall(libc::SYS_close_range, 3usize, u32::MAX as usize, 0usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes every capability ambient. It uses rustix because the caps crate allocates.
fn keep_capabilities_on_exec() -> rustix::io::Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.inheritable = sets.permitted;
    thread::set_capabilities(None, sets)?;
    each_capability(sets.permitted)
        .try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))
}

/// Whether this is root, or a supervisor in the namespace of its dedicated user.
pub fn is_privileged() -> bool {
    thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// The members of a set, those newer than this program included.
pub fn each_capability(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS)
        .map(|bit| CapabilitySet::from_bits_retain(1 << bit))
        .filter(move |one| set.contains(*one))
}

/// A child that only holds a new user namespace open, until it is dropped or this thread ends.
pub struct NamespaceHolder {
    pub pid: Pid,
}

impl NamespaceHolder {
    pub fn spawn() -> io::Result<Self> {
        let parent = getpid();
        // SAFETY: the child makes only system calls.
        if let Some(pid) = unsafe { fork_into(CloneFlags::CLONE_NEWUSER) }? {
            return Ok(Self { pid });
        }
        let dies_with_parent = set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
        // The parent may have died before that call.
        while dies_with_parent && getppid() == Some(parent) {
            rustix::event::pause();
        }
        exit_child(0)
    }
}

impl Drop for NamespaceHolder {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // Unsharing the descriptor table would invalidate what other threads hold.
    assert!(!namespaces.contains(UnshareFlags::FILES));
    let flags = CloneFlags::from_bits_retain(namespaces.bits().cast_signed());
    Ok(nix::sched::unshare(flags)?)
}

/// Starts the command as the leader of a new process group, with no signal blocked. If there is a
/// `terminal`, the group becomes its foreground job; for that, the caller must block SIGTTOU.
pub fn start_job(mut command: Command, terminal: Option<OwnedFd>) -> io::Result<Pid> {
    let prepare = move || {
        if let Some(terminal) = &terminal {
            rustix::termios::tcsetpgrp(terminal, getpid())?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(prepare) };
    Ok(Pid::from_child(&command.process_group(0).spawn()?))
}

/// Gives these signals their default action back.
pub fn restore_default(signals: &[Signal]) {
    for signal in signals {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
    }
}

/// nix cannot read a signal's action without changing it.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action, sigaction only fills in the zeroed structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
