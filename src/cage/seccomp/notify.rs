//! A filter that makes chosen calls wait for the supervisor's answer.
//!
//! It is stacked on the others. A call that one of those refuses never reaches the supervisor.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use libc::c_long;
use seccompiler::SeccompAction::{Allow, Errno, Trace};

use super::{FAILED, Rules, any_bit, calls, compile};
use crate::cage::Watch;
use crate::sys::confine::install_listener;

/// A call that goes to the supervisor.
#[derive(Clone, Copy)]
struct Watched {
    call: c_long,
    /// An argument's index, and bits of which it must have at least one.
    only_if: Option<(u8, u32)>,
}

impl Watched {
    const fn always(call: c_long) -> Self {
        Self {
            call,
            only_if: None,
        }
    }
}

/// The calls that give a file another name.
const RENAMES: &[Watched] = &[
    #[cfg(target_arch = "x86_64")]
    Watched::always(libc::SYS_rename),
    Watched::always(calls::RENAMEAT),
    Watched::always(libc::SYS_renameat2),
    #[cfg(target_arch = "x86_64")]
    Watched::always(libc::SYS_link),
    Watched::always(libc::SYS_linkat),
];

/// The calls that remove a folder.
const FOLDER_REMOVALS: &[Watched] = &[
    #[cfg(target_arch = "x86_64")]
    Watched::always(libc::SYS_rmdir),
    Watched {
        call: libc::SYS_unlinkat,
        only_if: Some((2, libc::AT_REMOVEDIR as u32)),
    },
];

const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

/// The calls that change a file, other than by naming it, and those that ask whether one could.
#[rustfmt::skip]
fn changes() -> Vec<Watched> {
    use libc::*;
    let when = |call, argument, bits| Watched { call, only_if: Some((argument, bits)) };
    let mut table = vec![
        when(SYS_openat, 2, WRITING),
        when(SYS_faccessat, 2, W_OK as u32),
        when(SYS_faccessat2, 2, W_OK as u32),
    ];
    table.extend([
        SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_symlinkat, SYS_truncate, SYS_fchmod,
        SYS_fchmodat, calls::FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr,
        SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_bind,
        SYS_umask,
    ].map(Watched::always));
    #[cfg(target_arch = "x86_64")]
    {
        table.extend([when(SYS_open, 1, WRITING), when(SYS_access, 1, W_OK as u32)]);
        table.extend([
            SYS_creat, SYS_mkdir, SYS_rmdir, SYS_mknod, SYS_symlink, SYS_unlink, SYS_chmod,
            SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
        ].map(Watched::always));
    }
    table
}

/// Installs the filter on this thread, and returns its listener. Renames go without one under a
/// sandbox that has its own, since they are only helped along.
pub fn watch(what: Watch, with_dials: bool) -> Result<Option<OwnedFd>> {
    let dials = Vec::from_iter(with_dials.then_some(Watched::always(libc::SYS_connect)));
    if what != Watch::Changes {
        let is_taken = |error: &std::io::Error| error.raw_os_error() == Some(libc::EBUSY);
        return match install(&[RENAMES, FOLDER_REMOVALS, &dials].concat()) {
            Err(error) if error.downcast_ref().is_some_and(is_taken) => Ok(None),
            installed => installed.map(Some).context(FAILED),
        };
    }
    let install = || -> Result<OwnedFd> {
        // These keep their flags in memory, where a filter cannot look. Programs that are told of
        // an older kernel use the calls above.
        let opaque = [libc::SYS_openat2, calls::SETXATTRAT, calls::REMOVEXATTRAT];
        let rules = opaque.map(|call| (call, Vec::new())).into();
        let unknown = Errno(libc::ENOSYS.cast_unsigned());
        seccompiler::apply_filter(&compile(rules, unknown, Allow)?)?;
        install(&[RENAMES, &changes(), &dials].concat())
    };
    install().map(Some).context(
        "the supervisor cannot receive the agent's changes, as a live view and --allow-write need. \
         Another sandbox around this one may already take its system calls. Fix: use --staged",
    )
}

/// A thread can have only one listener.
fn install(table: &[Watched]) -> Result<OwnedFd> {
    let mut rules = Rules::new();
    for &Watched { call, only_if } in table {
        let tests = only_if.map(|(argument, bits)| any_bit(argument, bits));
        let earlier = rules.insert(call, tests.transpose()?.unwrap_or_default());
        ensure!(earlier.is_none(), "system call {call} is watched twice");
    }
    // seccompiler has no action for notifying, so another action is compiled and then replaced.
    let mut program = compile(rules, Trace(0), Allow)?;
    for step in &mut program {
        if u32::from(step.code) == libc::BPF_RET | libc::BPF_K && step.k == libc::SECCOMP_RET_TRACE
        {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(install_listener(&program)?)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Access, AtFlags, CWD, accessat, renameat};
    use rustix::io::Errno;

    use super::*;

    /// With its listener closed, a call that would go to the supervisor fails with ENOSYS.
    #[test]
    fn only_the_calls_and_arguments_of_the_table_are_sent() {
        let scratch = tempfile::tempdir().unwrap();
        let missing = scratch.path().join("missing");
        let with_write = [libc::SYS_faccessat, libc::SYS_faccessat2].map(|call| Watched {
            call,
            only_if: Some((2, (libc::W_OK | libc::X_OK).cast_unsigned())),
        });
        let acts = || {
            let access = |mode| accessat(CWD, &missing, mode, AtFlags::empty());
            [
                renameat(CWD, &missing, CWD, &missing),
                access(Access::WRITE_OK),
                access(Access::READ_OK | Access::EXEC_OK),
                access(Access::READ_OK),
            ]
            .map(Result::unwrap_err)
        };
        assert_eq!(acts(), [Errno::NOENT; 4]);
        let watched = || {
            rustix::thread::set_no_new_privs(true).unwrap();
            drop(install(&[RENAMES, &with_write].concat()).unwrap());
            acts()
        };
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(watched).join().unwrap()),
            [Errno::NOSYS, Errno::NOSYS, Errno::NOSYS, Errno::NOENT]
        );
    }
}
