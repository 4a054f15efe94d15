//! Every call that seccomp refuses, made for real in a cage.
//!
//! Many of these calls would fail anyway, for want of a capability. To tell the two apart, blindado
//! is started under a filter of the test's own, which answers EDOM to any call whose sixth argument
//! is `MARK`. The error of a newer filter wins, so EDOM means that the cage's filters let the call
//! through. No marked call is carried out, and their other arguments are invalid besides.

use libc::*;

use crate::filter_script;
use crate::support::{World, for_each_user};

const MARK: c_long = 0x5ecc_0a11;
const LET_THROUGH: c_int = EDOM;
/// An invalid descriptor, address, length and set of flags.
const BAD: c_long = -1;

#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns, SYS_bpf, SYS_perf_event_open,
    SYS_userfaultfd, SYS_fanotify_init, SYS_init_module, SYS_finit_module, SYS_delete_module,
    SYS_kexec_load, SYS_kexec_file_load, SYS_reboot, SYS_swapon, SYS_swapoff, SYS_open_by_handle_at,
    SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_syslog, SYS_settimeofday, SYS_clock_settime,
    SYS_sethostname, SYS_setdomainname, SYS_vhangup,
    #[cfg(target_arch = "x86_64")] SYS_iopl,
    #[cfg(target_arch = "x86_64")] SYS_ioperm,
    #[cfg(target_arch = "x86_64")] SYS_modify_ldt,
    #[cfg(target_arch = "x86_64")] SYS_uselib,
];

#[rustfmt::skip]
const ABSENT: &[c_long] = &[
    SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_keyctl,
    SYS_add_key, SYS_request_key, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig,
    SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_lookup_dcookie, SYS_nfsservctl,
    467, // open_tree_attr, the first call that is newer than the allow list
    1000, // not assigned
    0x4000_0000 | SYS_getpid, // x32
];

/// With the index of the mode.
#[rustfmt::skip]
const SET_MODE: &[(c_long, usize)] = &[
    (SYS_fchmod, 1), (SYS_fchmodat, 2), (SYS_fchmodat2, 2), (SYS_mknodat, 2), (SYS_openat, 3),
    #[cfg(target_arch = "x86_64")] (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")] (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")] (SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")] (SYS_open, 2),
];

/// Makes the call on each line of the file `calls`, and prints its errno.
const CALLER: &str = r#"
import ctypes, sys
syscall = ctypes.CDLL(None, use_errno=True).syscall
syscall.argtypes = [ctypes.c_long] * 7
mark, getpid = map(int, sys.argv[1:])
for line in open("calls").read().splitlines():
    failed = syscall(*map(int, line.split()), mark) < 0
    error = ctypes.get_errno()
    syscall(getpid, 0, 0, 0, 0, 0, 0)  # Takes the mark out of its register.
    print(error if failed else 0)
"#;

/// A call's number and first five arguments, and its errno in a cage.
type Case = ([c_long; 6], c_int);

fn case(call: c_long, arguments: &[(usize, c_long)], errno: c_int) -> Case {
    let mut words = [call, BAD, BAD, BAD, BAD, BAD];
    for &(index, value) in arguments {
        words[1 + index] = value;
    }
    (words, errno)
}

fn cases(world: &World) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |call, arguments: &[_], errno| cases.push(case(call, arguments, errno));
    FORBIDDEN.iter().for_each(|&call| add(call, &[], EPERM));
    ABSENT.iter().for_each(|&call| add(call, &[], ENOSYS));

    // The kernel reads only the low half of these arguments.
    for high in [0, 1 << 32] {
        for request in [TIOCSTI, TIOCLINUX, TIOCSETD] {
            add(SYS_ioctl, &[(1, high | request as c_long)], EPERM);
        }
        add(SYS_ioctl, &[(1, high | TIOCGWINSZ as c_long)], LET_THROUGH);
        for call in [SYS_socket, SYS_socketpair] {
            for family in 0..64 {
                let errno = match family {
                    AF_UNIX | AF_INET | AF_INET6 => LET_THROUGH,
                    _ => EAFNOSUPPORT,
                };
                add(call, &[(0, high | c_long::from(family))], errno);
            }
            for (protocol, errno) in [
                (NETLINK_ROUTE, LET_THROUGH),
                (NETLINK_NETFILTER, EAFNOSUPPORT),
            ] {
                add(
                    call,
                    &[(0, high | c_long::from(AF_NETLINK)), (2, protocol.into())],
                    errno,
                );
            }
        }
    }

    // CLONE_THREAD without CLONE_SIGHAND is invalid for clone, and CLONE_PTRACE is for unshare.
    let flags = |more: c_int| [(0, c_long::from(CLONE_THREAD | CLONE_PTRACE | more))];
    for call in [SYS_clone, SYS_unshare] {
        add(call, &flags(0), LET_THROUGH);
        for namespace in [
            CLONE_NEWUSER,
            CLONE_NEWNS,
            CLONE_NEWPID,
            CLONE_NEWNET,
            CLONE_NEWIPC,
            CLONE_NEWUTS,
            CLONE_NEWCGROUP,
        ] {
            add(call, &flags(namespace), EPERM);
        }
    }
    add(SYS_unshare, &flags(CLONE_NEWTIME), EPERM);

    let as_root = |errno| if world.uid == 0 { errno } else { LET_THROUGH };
    for &(call, mode) in SET_MODE {
        add(call, &[(mode, 0o1777)], LET_THROUGH);
        add(call, &[(mode, 0o4755)], as_root(EPERM));
        add(call, &[(mode, 0o2755)], as_root(EPERM));
    }
    add(SYS_openat2, &[], as_root(ENOSYS));
    cases
}

#[test]
fn each_refused_call_fails_with_its_own_error_and_only_with_the_filter() {
    for_each_user(|world| {
        // The sixth argument is at offset 56 of `struct seccomp_data`.
        let backstop =
            format!("(load, 0, 0, 56), (equal, 0, 1, {MARK}), (give, 0, 0, fail | errno.EDOM)");
        world.write("backstop.py", filter_script(&backstop));
        world.write("caller.py", CALLER);
        let cases = cases(world);
        let line = |(words, _): &Case| words.map(|word| word.to_string()).join(" ") + "\n";
        world.write("calls", cases.iter().map(line).collect::<String>());
        let errors = |flags: &str| -> Vec<c_int> {
            let run = format!(
                "python3 backstop.py blindado run {flags} -- python3 caller.py {MARK} {SYS_getpid}"
            );
            let printed = world.bare(&run).ok().stdout;
            printed.lines().map(|line| line.parse().unwrap()).collect()
        };
        assert_eq!(errors("--without seccomp"), vec![LET_THROUGH; cases.len()]);
        let with = errors("");
        assert_eq!(with.len(), cases.len());
        for ((words, expected), errno) in cases.iter().zip(with) {
            assert_eq!(errno, *expected, "{words:?}");
        }
    });
}
