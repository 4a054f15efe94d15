//! The seccomp layer: an allow list of system calls, and rules for the arguments of a few.
//!
//! seccompiler gives each filter a single error, so there is one filter for each error. The kernel
//! runs them all. Any error beats "allow", and among errors that of the newest filter wins.

mod calls;
pub mod notify;
pub mod worker;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use libc::{c_int, c_long};
use seccompiler::SeccompAction::{self, Allow, Errno};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule};

/// A call matches if any of its rules does, or always if it has none.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

const FAILED: &str = "cannot install the seccomp filter. Fix: use a kernel with CONFIG_SECCOMP_FILTER; \
    or waive the layer with --without seccomp";

const NAMESPACES: c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Installs the allow list on this thread. A call through another architecture's table is fatal.
///
/// The kernel takes milliseconds to load it, so init does this while it waits for its spec. The list
/// therefore still has the calls that build a cage, which [`install`] then refuses.
pub fn install_allow_list() -> Result<()> {
    let calls = calls::allowed()
        .chain(calls::refused())
        .chain(calls::BUILDING);
    let program = compile(
        calls.map(|call| (call, Vec::new())).collect(),
        Allow,
        Errno(libc::ENOSYS.cast_unsigned()),
    );
    program
        .and_then(|program| Ok(seccompiler::apply_filter(&program)?))
        .context(FAILED)
}

/// Installs the filters that follow [`install_allow_list`].
///
/// `stands_in` says that the agent's files belong to another user, who must not be handed a setuid
/// or setgid program.
pub fn install(stands_in: bool) -> Result<()> {
    let error = |errno: c_int| Errno(errno.cast_unsigned());
    let install = || -> Result<()> {
        for program in [
            compile(unknown(stands_in), error(libc::ENOSYS), Allow)?,
            compile(refused(stands_in)?, error(libc::EPERM), Allow)?,
            compile(refused_sockets()?, error(libc::EAFNOSUPPORT), Allow)?,
        ] {
            seccompiler::apply_filter(&program)?;
        }
        Ok(())
    };
    install().context(FAILED)
}

fn unknown(stands_in: bool) -> Rules {
    // The mode of openat2 is in memory, where a filter cannot look for the setuid bit.
    let calls = calls::BUILDING
        .into_iter()
        .chain(stands_in.then_some(libc::SYS_openat2));
    calls.map(|call| (call, Vec::new())).collect()
}

fn refused(stands_in: bool) -> Result<Rules> {
    let mut rules: Rules = calls::refused().map(|call| (call, Vec::new())).collect();
    // These requests type into a terminal, or change its line discipline.
    let requests = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD];
    let requests = requests.map(|request| all_of(&[(1, Eq, request as u32)]));
    rules.insert(
        libc::SYS_ioctl,
        requests.into_iter().collect::<Result<_>>()?,
    );
    rules.insert(libc::SYS_clone, any_bit(0, NAMESPACES.cast_unsigned())?);
    // For clone, the bit of the time namespace is part of the exit signal.
    let with_time = NAMESPACES | libc::CLONE_NEWTIME;
    rules.insert(libc::SYS_unshare, any_bit(0, with_time.cast_unsigned())?);
    if stands_in {
        for (call, mode) in calls::setting_modes() {
            rules.insert(call, any_bit(mode, libc::S_ISUID | libc::S_ISGID)?);
        }
    }
    Ok(rules)
}

/// Every family but Unix, IPv4, IPv6, and the netlink protocol that lists interfaces. Above all
/// vsock, which reaches the hypervisor from any network namespace.
fn refused_sockets() -> Result<Rules> {
    const FAMILY: u8 = 0;
    const PROTOCOL: u8 = 2;
    let families = [
        libc::AF_UNIX,
        libc::AF_INET,
        libc::AF_INET6,
        libc::AF_NETLINK,
    ];
    let rules = vec![
        all_of(&families.map(|family| (FAMILY, Ne, family.cast_unsigned())))?,
        all_of(&[
            (FAMILY, Eq, libc::AF_NETLINK.cast_unsigned()),
            (PROTOCOL, Ne, libc::NETLINK_ROUTE.cast_unsigned()),
        ])?,
    ];
    Ok([
        (libc::SYS_socket, rules.clone()),
        (libc::SYS_socketpair, rules),
    ]
    .into())
}

/// A rule that holds if each numbered argument passes its test. Only an argument's low 32 bits are
/// compared, because the kernel ignores the high ones or rejects the call for them.
fn all_of(tests: &[(u8, SeccompCmpOp, u32)]) -> Result<SeccompRule> {
    let conditions = tests.iter().cloned().map(|(argument, test, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value.into())
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}

/// Rules of which one holds if the numbered argument has any of these bits.
fn any_bit(argument: u8, bits: u32) -> Result<Vec<SeccompRule>> {
    anyhow::ensure!(bits != 0, "no rule at all would match every call");
    let each = (0..u32::BITS).map(|shift| 1_u32 << shift);
    each.filter(|bit| bits & bit != 0)
        .map(|bit| all_of(&[(argument, MaskedEq(bit.into()), bit)]))
        .collect()
}

fn compile(rules: Rules, matched: SeccompAction, otherwise: SeccompAction) -> Result<BpfProgram> {
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, otherwise, matched, architecture)?.try_into()?)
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
            super::install_allow_list().unwrap();
            super::install(false).unwrap();
            assert_eq!(
                (namespace(), mount()),
                (Err(Some(Errno::PERM)), Err(Errno::PERM))
            );
        });
        thread.join().unwrap();
    }
}
