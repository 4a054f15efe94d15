//! The seccomp filter: the parts of the kernel that an agent has no use for are closed.
//!
//! It is assembled here because one filter needs several errors and a notification, and because it
//! must refuse x32 and calls that are newer than this list.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use libc::{c_long, sock_filter};

use crate::sys::confine::install_filter;

#[cfg(target_arch = "x86_64")]
mod arch {
    use libc::c_long;
    pub const AUDIT: u32 = 0xc000_003e;
    pub const REFUSED: &[c_long] = &[
        libc::SYS_iopl,
        libc::SYS_ioperm,
        libc::SYS_modify_ldt,
        libc::SYS_uselib,
    ];
    pub const RENAMES: &[c_long] = &[libc::SYS_rename, libc::SYS_renameat];
    pub const SET_MODE: &[(c_long, u32)] = &[
        (libc::SYS_chmod, 1),
        (libc::SYS_creat, 1),
        (libc::SYS_mknod, 1),
        (libc::SYS_open, 2),
    ];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use libc::c_long;
    pub const AUDIT: u32 = 0xc000_00b7;
    pub const REFUSED: &[c_long] = &[];
    /// renameat
    pub const RENAMES: &[c_long] = &[38];
    pub const SET_MODE: &[(c_long, u32)] = &[];
}

const FCHMODAT2: c_long = 452;
/// The last call that was reviewed for this filter. All above it, x32's included, do not exist.
const LAST_KNOWN: u32 = 466;

/// Fail with EPERM.
#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot, libc::SYS_setns,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_fanotify_init,
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module,
    libc::SYS_kexec_load, libc::SYS_kexec_file_load, libc::SYS_reboot, libc::SYS_swapon, libc::SYS_swapoff,
    libc::SYS_open_by_handle_at, libc::SYS_acct, libc::SYS_quotactl, libc::SYS_quotactl_fd, libc::SYS_syslog,
    libc::SYS_settimeofday, libc::SYS_clock_settime, libc::SYS_vhangup,
];

/// Fail with ENOSYS, on which libraries fall back to an older call or do without. clone3 is here
/// because its flags are in memory, where a filter cannot read them.
#[rustfmt::skip]
const ABSENT: &[c_long] = &[
    libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
    libc::SYS_open_tree, libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount,
    libc::SYS_fspick, libc::SYS_mount_setattr,
];

/// Calls that set a file's mode, and the argument that holds it.
const SET_MODE: &[(c_long, u32)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (FCHMODAT2, 2),
    (libc::SYS_mknodat, 2),
    (libc::SYS_openat, 3),
];

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Installs the filter, and returns the listener for rename calls if one is asked for.
///
/// `stands_in` says that the agent's files belong to another user, who must not be handed a setuid
/// or setgid program.
pub fn install(notify_renames: bool, stands_in: bool) -> Result<Option<OwnedFd>> {
    install_filter(&program(notify_renames, stands_in), notify_renames)
        .context("cannot install the seccomp filter. Fix: use a kernel with CONFIG_SECCOMP_FILTER; or waive the layer with --without seccomp")
}

fn program(notify_renames: bool, stands_in: bool) -> Vec<sock_filter> {
    let mut program = vec![
        load(ARCHITECTURE),
        jump(libc::BPF_JEQ, arch::AUDIT, 1, 0),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
        jump(libc::BPF_JGT, LAST_KNOWN, 0, 1),
        fail(libc::ENOSYS),
    ];
    let mut on = |calls: &[c_long], block: &[sock_filter]| {
        for (index, &call) in calls.iter().enumerate() {
            let later = (calls.len() - 1 - index) as u8;
            program.push(jump(
                libc::BPF_JEQ,
                call as u32,
                later,
                if later == 0 { block.len() as u8 } else { 0 },
            ));
        }
        program.extend(block);
    };
    on(
        &[libc::SYS_ioctl],
        &refuse_requests(&[
            libc::TIOCSTI as u32,
            libc::TIOCLINUX as u32,
            libc::TIOCSETD as u32,
        ]),
    );
    on(&[libc::SYS_clone], &refuse_bits(0, NAMESPACES as u32));
    on(
        &[libc::SYS_unshare],
        &refuse_bits(0, (NAMESPACES | libc::CLONE_NEWTIME) as u32),
    );
    on(
        &[libc::SYS_socket, libc::SYS_socketpair],
        &socket_families(),
    );
    on(&[REFUSED, arch::REFUSED].concat(), &[fail(libc::EPERM)]);
    on(ABSENT, &[fail(libc::ENOSYS)]);
    if stands_in {
        for &(call, argument) in SET_MODE.iter().chain(arch::SET_MODE) {
            on(
                &[call],
                &refuse_bits(argument, libc::S_ISUID | libc::S_ISGID),
            );
        }
        // Its mode is in memory.
        on(&[libc::SYS_openat2], &[fail(libc::ENOSYS)]);
    }
    if notify_renames {
        on(
            &[&[libc::SYS_renameat2], arch::RENAMES].concat(),
            &[answer(libc::SECCOMP_RET_USER_NOTIF)],
        );
    }
    program.push(allow());
    program
}

fn refuse_bits(index: u32, bits: u32) -> [sock_filter; 4] {
    [
        load(argument(index)),
        jump(libc::BPF_JSET, bits, 0, 1),
        fail(libc::EPERM),
        allow(),
    ]
}

fn refuse_requests(requests: &[u32]) -> Vec<sock_filter> {
    let tests = requests
        .iter()
        .flat_map(|&request| [jump(libc::BPF_JEQ, request, 0, 1), fail(libc::EPERM)]);
    [load(argument(1))]
        .into_iter()
        .chain(tests)
        .chain([allow()])
        .collect()
}

/// Unix, IPv4, IPv6, and the netlink protocol that lists interfaces. Above all not vsock, which
/// reaches the hypervisor from any network namespace.
fn socket_families() -> [sock_filter; 9] {
    [
        load(argument(0)),
        jump(libc::BPF_JEQ, libc::AF_UNIX as u32, 5, 0),
        jump(libc::BPF_JEQ, libc::AF_INET as u32, 4, 0),
        jump(libc::BPF_JEQ, libc::AF_INET6 as u32, 3, 0),
        jump(libc::BPF_JEQ, libc::AF_NETLINK as u32, 0, 3),
        load(argument(2)),
        jump(libc::BPF_JEQ, libc::NETLINK_ROUTE as u32, 0, 1),
        allow(),
        fail(libc::EAFNOSUPPORT),
    ]
}

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

/// An argument's low half, which is all that the kernel reads of the ones tested here.
const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

/// Skips `jt` instructions if the test holds, and `jf` if not.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        code: (libc::BPF_JMP | test | libc::BPF_K) as u16,
        jt,
        jf,
        k,
    }
}

fn answer(k: u32) -> sock_filter {
    sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

fn allow() -> sock_filter {
    answer(libc::SECCOMP_RET_ALLOW)
}

fn fail(errno: i32) -> sock_filter {
    answer(libc::SECCOMP_RET_ERRNO | errno as u32)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use rustix::mount::{MountPropagationFlags, mount_change};
    use rustix::thread::{UnshareFlags, set_no_new_privs};

    use crate::sys::process::unshare;

    /// The test's capabilities stay, so only the filter stands in the way.
    #[test]
    fn seccomp_alone_refuses_namespaces_and_mounts() {
        let thread = std::thread::spawn(|| {
            let namespace =
                || unshare(UnshareFlags::NEWNS).map_err(|error| Errno::from_io_error(&error));
            let mount = || mount_change("/", MountPropagationFlags::PRIVATE);
            namespace().expect("the tests make their own namespaces: start them with scripts/test");
            mount().unwrap();
            set_no_new_privs(true).unwrap();
            super::install(false, false).unwrap();
            assert_eq!(
                (namespace(), mount()),
                (Err(Some(Errno::PERM)), Err(Errno::PERM))
            );
        });
        thread.join().unwrap();
    }
}
