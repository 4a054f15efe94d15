//! A filter that makes chosen calls wait for the supervisor's answer.
//!
//! It is stacked on the others. A call that one of those refuses never reaches the supervisor.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use libc::c_long;
use seccompiler::SeccompAction::{Allow, Trace};

use super::{FAILED, Rules, any_bit, calls, compile};
use crate::sys::confine::install_listener;

/// A call that goes to the supervisor.
#[derive(Clone, Copy)]
pub struct Watched {
    pub call: c_long,
    /// An argument's index, and bits of which it must have at least one.
    pub only_if: Option<(u8, u32)>,
}

impl Watched {
    pub const fn always(call: c_long) -> Self {
        Self {
            call,
            only_if: None,
        }
    }
}

pub const RENAMES: &[Watched] = &[
    #[cfg(target_arch = "x86_64")]
    Watched::always(libc::SYS_rename),
    Watched::always(calls::RENAMEAT),
    Watched::always(libc::SYS_renameat2),
];

/// Installs the filter on this thread, and returns its listener. A thread can have only one.
pub fn install(table: &[Watched]) -> Result<OwnedFd> {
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
    install_listener(&program).context(FAILED)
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
