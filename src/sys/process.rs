//! Starting processes in new namespaces, and the signal plumbing around them.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getppid, kill_process, set_parent_process_death_signal, waitpid,
};
use rustix::thread::{self, CapabilitySet, UnshareFlags};

/// The status of a child of [`exec_self`] or [`fork_self`] that could not map its ids.
pub const CANNOT_MAP_IDS: i32 = 101;
/// The status of one that could not start its work.
pub const CANNOT_EXECUTE: i32 = 102;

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
        use std::os::fd::AsFd;
        self.write(
            rustix::fs::open(c"/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.as_fd(),
        )
    }
}

/// Forks into new namespaces.
///
/// # Safety
/// Unless this process has one thread, the child may only make system calls until it executes.
unsafe fn fork_into(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    let flags = libc::c_long::from(namespaces | libc::SIGCHLD);
    // SAFETY: with no new stack and no shared memory, clone behaves as fork.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Runs this executable again under the given name, as the first process of new pid and mount
/// namespaces, with no environment and with `stdin` and stderr as its only descriptors of note.
/// Given `maps`, it also gets a new user namespace. It keeps its capabilities.
pub fn exec_self(name: &CStr, stdin: BorrowedFd<'_>, maps: Option<&IdMaps>) -> io::Result<Pid> {
    let (arguments, environment) = ([name.as_ptr(), std::ptr::null()], [std::ptr::null()]);
    let execute = || {
        if rustix::process::geteuid().is_root() || keep_capabilities_on_exec().is_ok() {
            let program = c"/proc/self/exe".as_ptr();
            // SAFETY: both lists end in null.
            unsafe { libc::execve(program, arguments.as_ptr(), environment.as_ptr()) };
            return CANNOT_EXECUTE;
        }
        CANNOT_MAP_IDS
    };
    // SAFETY: `execute` makes only system calls, on data that was prepared before the fork.
    unsafe { first_process(stdin, maps, execute) }
}

/// As [`exec_self`], but the child is a copy of this process that calls `main`, which spares it the
/// loading of the executable. Its arguments and environment are wiped; all else that this process
/// holds, it holds too. None if this process has other threads.
pub fn fork_self(
    name: &CStr,
    stdin: BorrowedFd<'_>,
    maps: Option<&IdMaps>,
    main: fn() -> u8,
) -> Option<io::Result<Pid>> {
    let status = std::fs::read("/proc/self/stat").ok()?;
    let after_name = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<_> = after_name.split_ascii_whitespace().collect();
    // As proc_pid_stat(5) numbers them.
    let field = |number: usize| fields.get(number - 3)?.parse::<usize>().ok();
    let (threads, arguments, environment) =
        (field(20)?, field(48)?..field(49)?, field(50)?..field(51)?);
    if threads != 1 || arguments.is_empty() {
        return None;
    }
    let call = || {
        let at = std::ptr::with_exposed_provenance_mut::<u8>;
        let name = &name.to_bytes()[..name.count_bytes().min(arguments.len() - 1)];
        // SAFETY: the kernel put these strings on the stack, and nothing in the child borrows them.
        unsafe {
            libc::clearenv();
            at(environment.start).write_bytes(0, environment.len());
            at(arguments.start).write_bytes(0, arguments.len());
            at(arguments.start).copy_from(name.as_ptr(), name.len());
        }
        // Unwinding would go on with the parent's work.
        std::panic::catch_unwind(main).map_or(CANNOT_EXECUTE, i32::from)
    };
    // SAFETY: there is one thread, so the child inherits no lock that is held.
    Some(unsafe { first_process(stdin, maps, call) })
}

/// Starts a child in the new namespaces, which exits with what `work` returns.
///
/// # Safety
/// As for [`fork_into`].
unsafe fn first_process(
    stdin: BorrowedFd<'_>,
    maps: Option<&IdMaps>,
    work: impl FnOnce() -> i32,
) -> io::Result<Pid> {
    let user = maps.map_or(0, |_| libc::CLONE_NEWUSER);
    // SAFETY: but for `work`, the child makes only system calls.
    if let Some(pid) = unsafe { fork_into(user | libc::CLONE_NEWPID | libc::CLONE_NEWNS) }? {
        return Ok(pid);
    }
    // SAFETY: the descriptors that are closed have no user in this child, which never returns.
    unsafe {
        libc::_exit(if maps.is_some_and(|maps| maps.write_own().is_err()) {
            CANNOT_MAP_IDS
        } else if libc::dup2(stdin.as_raw_fd(), 0) == 0
            && libc::syscall(libc::SYS_close_range, 3usize, u32::MAX as usize, 0usize) == 0
        {
            work()
        } else {
            CANNOT_EXECUTE
        })
    }
}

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

/// A child that only holds a new user namespace open, until it is dropped or this thread ends. It
/// shares this process's memory, since a copy would cost a fault for each page that is written later.
pub struct NamespaceHolder {
    pub pid: Pid,
    _stack: Vec<u128>,
}

impl NamespaceHolder {
    pub fn spawn() -> io::Result<Self> {
        extern "C" fn sleep(parent: *mut libc::c_void) -> libc::c_int {
            let is_tied = set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
            while is_tied && Pid::as_raw(getppid()) as usize == parent.addr() {
                rustix::event::pause();
            }
            0
        }
        let parent = std::ptr::without_provenance_mut(std::process::id() as usize);
        let mut stack = Vec::<u128>::with_capacity(1024);
        let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::SIGCHLD;
        // SAFETY: the child only sleeps, and touches no memory but its stack, which outlives it.
        let pid = unsafe {
            let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
            libc::clone(sleep, top.cast(), flags, parent)
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, _stack: stack })
    }
}

impl Drop for NamespaceHolder {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads hold.
    Ok(unsafe { thread::unshare_unsafe(namespaces) }?)
}

/// Blocks SIGCHLD and SIGTTOU, and returns a descriptor that is readable when a child has news.
pub fn watch_children() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised by sigemptyset, and the new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigaddset(&mut set, libc::SIGTTOU);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Starts the command as the leader of a process group, in the foreground of `terminal` if there is
/// one, with no signal blocked. The child borrows this process's memory until it executes, which
/// spares a copy. Only for the cage's init: that has one thread, and no use for its environment,
/// which becomes the command's and stays locked against changes.
pub fn start_job(mut command: Command, terminal: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
    extern "C" fn call(work: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the closure below, whose owner sleeps meanwhile.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        CANNOT_EXECUTE
    }
    assert!(rustix::process::getpid().is_init());
    // To run a script without `#!`, libc copies the list of arguments to the stack.
    let mut stack = Vec::<u128>::with_capacity(16 * 1024 + command.get_args().len());
    let terminal = terminal.map(|terminal| terminal.as_raw_fd());
    // SAFETY: it makes only system calls, and before this function returns the borrowed terminal.
    unsafe {
        command.pre_exec(move || Ok(lead_job(terminal.map(|fd| BorrowedFd::borrow_raw(fd)))?))
    };
    let mut failure = None;
    let mut work: &mut dyn FnMut() = &mut || failure = Some(command.exec());
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the only thread sleeps until the child has executed or exited, so the child has the
    // memory to itself. It has a stack of its own, and its own copy of each descriptor. Signals are
    // blocked until `lead_job`, so that none ends it halfway through an allocation before that.
    let pid = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let pid = libc::clone(call, top.cast(), flags, (&raw mut work).cast());
        libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        pid
    };
    let child = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    failure.map_or(Ok(child), Err)
}

fn lead_job(terminal: Option<BorrowedFd<'_>>) -> rustix::io::Result<()> {
    rustix::process::setpgid(None, None)?;
    if let Some(terminal) = terminal {
        rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
    }
    // SAFETY: the set is initialised by sigemptyset.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    Ok(())
}

/// Gives these signals their default action back.
pub fn restore_default(signals: &[Signal]) {
    for signal in signals {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
    }
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action, sigaction only fills in the zeroed structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
