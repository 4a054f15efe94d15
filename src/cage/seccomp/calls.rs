//! The system calls that a cage may make, and those that it is refused with EPERM.
//!
//! A call on neither list fails with ENOSYS, on which libraries fall back to an older call or do
//! without. That covers io_uring, the keyrings, the new mount API, x32, every call that is newer
//! than these lists, and clone3, whose flags are in memory where a filter cannot read them.

use libc::*;

pub use self::arch::RENAMEAT;

/// Allowed, unless a rule in the parent module refuses the arguments.
pub fn allowed() -> impl Iterator<Item = c_long> {
    [ALLOWED, RECENT, arch::ALLOWED].concat().into_iter()
}

pub fn refused() -> impl Iterator<Item = c_long> {
    [REFUSED, arch::REFUSED].concat().into_iter()
}

/// The calls that set a file's mode, each with the argument that holds it.
pub fn setting_modes() -> impl Iterator<Item = (c_long, u8)> {
    [SET_MODE, arch::SET_MODE].concat().into_iter()
}

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Reading and writing.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice,
    SYS_copy_file_range, SYS_readahead, SYS_fadvise64, SYS_fallocate, SYS_ftruncate, SYS_fsync,
    SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_cancel,
    SYS_io_getevents,
    // Descriptors.
    SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_ioctl, SYS_pipe2,
    SYS_memfd_create, SYS_memfd_secret,
    // Paths and attributes.
    SYS_openat, SYS_openat2, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2, SYS_linkat,
    SYS_symlinkat, SYS_readlinkat, SYS_truncate, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_umask, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat,
    SYS_faccessat2, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat,
    SYS_utimensat, SYS_name_to_handle_at, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_getxattr,
    SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_removexattr,
    SYS_lremovexattr, SYS_fremovexattr,
    // Waiting for events.
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_eventfd2, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_fanotify_mark,
    SYS_futex, SYS_futex_waitv,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_msync, SYS_mincore, SYS_madvise,
    SYS_mseal, SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall,
    SYS_remap_file_pages, SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy, SYS_set_mempolicy_home_node, SYS_migrate_pages,
    SYS_move_pages,
    // Processes and threads.
    SYS_clone, SYS_unshare, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4,
    SYS_waitid, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid,
    SYS_setsid, SYS_set_tid_address, SYS_set_robust_list, SYS_get_robust_list, SYS_rseq, SYS_prctl,
    SYS_personality, SYS_prlimit64, SYS_getrusage, SYS_times, SYS_pidfd_open,
    // Debuggers, which reach only the cage's own processes.
    SYS_ptrace, SYS_kcmp, SYS_pidfd_getfd, SYS_process_vm_readv, SYS_process_vm_writev,
    SYS_process_madvise, SYS_process_mrelease,
    // Scheduling.
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getattr,
    SYS_sched_setattr, SYS_sched_getparam, SYS_sched_setparam, SYS_sched_getscheduler,
    SYS_sched_setscheduler, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    SYS_sched_rr_get_interval, SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set,
    SYS_getcpu,
    // Ids, and confining oneself further.
    SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid, SYS_getgroups,
    SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid, SYS_setresgid,
    SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset, SYS_seccomp, SYS_landlock_create_ruleset,
    SYS_landlock_add_rule, SYS_landlock_restrict_self,
    // Signals.
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_signalfd4, SYS_restart_syscall,
    // Time. Without a capability, the two calls that adjust a clock can only read it.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_gettime,
    SYS_timer_settime, SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_gettime,
    SYS_timerfd_settime, SYS_adjtimex, SYS_clock_adjtime,
    // Sockets.
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect,
    SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto,
    SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
    // IPC, in the cage's own namespace.
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend,
    SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr,
    // Facts about the machine.
    SYS_uname, SYS_sysinfo, SYS_getrandom,
];

/// What init needs beside the allowed and the refused calls. The command is told that there are none such.
#[rustfmt::skip]
pub const BUILDING: [c_long; 6] = [
    SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_mount_setattr,
];

pub const FCHMODAT2: c_long = 452;
pub const SETXATTRAT: c_long = 463;
pub const REMOVEXATTRAT: c_long = 466;

/// Allowed calls that the libc crate does not name yet. Every architecture numbers them alike.
const RECENT: &[c_long] = &[
    451, // cachestat
    453, // map_shadow_stack
    454, // futex_wake
    455, // futex_wait
    456, // futex_requeue
    457, // statmount
    458, // listmount
    459, // lsm_get_self_attr
    460, // lsm_set_self_attr
    461, // lsm_list_modules
    SETXATTRAT,
    464, // getxattrat
    465, // listxattrat
    REMOVEXATTRAT,
];

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns, SYS_bpf, SYS_perf_event_open,
    SYS_userfaultfd, SYS_fanotify_init, SYS_init_module, SYS_finit_module, SYS_delete_module,
    SYS_kexec_load, SYS_kexec_file_load, SYS_reboot, SYS_swapon, SYS_swapoff, SYS_open_by_handle_at,
    SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_syslog, SYS_settimeofday, SYS_clock_settime,
    SYS_sethostname, SYS_setdomainname, SYS_vhangup,
];

const SET_MODE: &[(c_long, u8)] = &[
    (SYS_fchmod, 1),
    (SYS_fchmodat, 2),
    (SYS_fchmodat2, 2),
    (SYS_mknodat, 2),
    (SYS_openat, 3),
];

#[cfg(target_arch = "x86_64")]
mod arch {
    use libc::*;

    pub const RENAMEAT: c_long = SYS_renameat;

    #[rustfmt::skip]
    pub const ALLOWED: &[c_long] = &[
        SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_mkdir, SYS_rmdir,
        SYS_mknod, SYS_link, SYS_symlink, SYS_readlink, SYS_unlink, SYS_rename, SYS_renameat,
        SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_sync_file_range,
        SYS_ustat, SYS_sysfs, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create,
        SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_inotify_init, SYS_fork, SYS_vfork,
        SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_arch_prctl, SYS_get_thread_area,
        SYS_set_thread_area, SYS_pause, SYS_alarm, SYS_time,
        333, // io_pgetevents
        335, // uretprobe
        336, // uprobe
    ];
    pub const REFUSED: &[c_long] = &[SYS_iopl, SYS_ioperm, SYS_modify_ldt, SYS_uselib];
    pub const SET_MODE: &[(c_long, u8)] = &[
        (SYS_chmod, 1),
        (SYS_creat, 1),
        (SYS_mknod, 1),
        (SYS_open, 2),
    ];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use libc::c_long;

    pub const RENAMEAT: c_long = 38;

    pub const ALLOWED: &[c_long] = &[
        RENAMEAT, 84,  // sync_file_range
        163, // getrlimit
        164, // setrlimit
        292, // io_pgetevents
    ];
    pub const REFUSED: &[c_long] = &[];
    pub const SET_MODE: &[(c_long, u8)] = &[];
}
