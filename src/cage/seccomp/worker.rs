//! The few calls that a worker may make: it computes, and it reads and writes the descriptors that it was given.

use anyhow::{Context, Result};
use libc::{c_int, c_long};
use seccompiler::SeccompAction::{Allow, Errno};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};

use super::{FAILED, Rules, all_of, compile};

const ALWAYS: &[c_long] = &[
    libc::SYS_accept4,
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_close,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_getsockname,
    libc::SYS_getsockopt,
    libc::SYS_gettid,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_shutdown,
    libc::SYS_sigaltstack,
    libc::SYS_write,
    libc::SYS_writev,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
];

pub fn install() -> Result<()> {
    let without = |argument, bit: c_int| {
        all_of(&[(argument, MaskedEq(bit as u64), 0)]).map(|rule| vec![rule])
    };
    let one_of = |argument, values: &[c_int]| {
        values
            .iter()
            .map(|value| all_of(&[(argument, Eq, value.cast_unsigned())]))
            .collect::<Result<_>>()
    };
    let thread = libc::CLONE_THREAD.cast_unsigned();
    let mut rules: Rules = ALWAYS.iter().map(|call| (*call, Vec::new())).collect();
    rules.extend([
        (libc::SYS_mmap, without(2, libc::PROT_EXEC)?),
        (libc::SYS_mprotect, without(2, libc::PROT_EXEC)?),
        // With this flag, sending would connect a socket of the host's network anew, to any address.
        (libc::SYS_sendto, without(3, libc::MSG_FASTOPEN)?),
        (libc::SYS_sendmsg, without(2, libc::MSG_FASTOPEN)?),
        (
            libc::SYS_clone,
            vec![all_of(&[(
                0,
                MaskedEq(u64::from(thread | super::NAMESPACES.cast_unsigned())),
                thread,
            )])?],
        ),
        (
            libc::SYS_fcntl,
            one_of(1, &[libc::F_GETFD, libc::F_GETFL, libc::F_DUPFD_CLOEXEC])?,
        ),
        (libc::SYS_ioctl, one_of(1, &[libc::FIONBIO as c_int])?),
        (
            libc::SYS_setsockopt,
            vec![all_of(&[
                (1, Eq, libc::IPPROTO_TCP as u32),
                (2, Eq, libc::TCP_NODELAY as u32),
            ])?],
        ),
    ]);
    let program = compile(rules, Allow, Errno(libc::ENOSYS.cast_unsigned()))?;
    seccompiler::apply_filter(&program).context(FAILED)
}
