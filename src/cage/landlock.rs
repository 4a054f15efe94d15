//! Landlock: nothing outside the cage's tree can be opened, and only its writable mounts changed.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};

use super::base::RUNTIME;
use crate::cage::mounts::{Access, Mount};

/// The newest ABI that the crate knows; the kernel's is used where it is older.
const NEWEST: ABI = ABI::V10;
const FIX: &str = "Fix: add landlock to the kernel's lsm= boot option; or waive the layer with --without landlock";

/// What each ABI added that a cage uses, and what covers for it on older kernels.
pub fn missing_features(abi: u32) -> impl Iterator<Item = &'static str> {
    [
        (3, "control of truncation (read-only mounts cover it)"),
        (
            5,
            "control of device ioctls (seccomp and the private /dev cover it)",
        ),
        (
            6,
            "scopes for signals and abstract sockets (the namespaces cover them)",
        ),
        (
            9,
            "control of pathname sockets (the host's are kept out of view)",
        ),
    ]
    .into_iter()
    .filter_map(move |(since, feature)| (abi < since).then_some(feature))
}

/// What breaks ordinary work under this ABI.
pub fn shortfall(abi: u32) -> Option<&'static str> {
    (abi == 1).then_some(
        "this kernel's Landlock refuses to move files between folders, so `git mv`, `git branch -m` and cargo may fail. \
         Fix: use Linux 5.19 or later; or waive the layer with --without landlock",
    )
}

/// Restricts this thread to the tree at `root`, which `mounts` built.
pub fn restrict(root: &Path, mounts: &[Mount]) -> Result<()> {
    let restrict = || -> Result<()> {
        let mut ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?;
        let fixed = [
            (root, AccessFs::from_read(NEWEST)),
            (Path::new(RUNTIME), AccessFs::ResolveUnix.into()),
        ];
        let granted = mounts
            .iter()
            .filter_map(|mount| Some((mount.target(), rights(mount)?)));
        for (path, rights) in fixed.into_iter().chain(granted) {
            // A later mount may have covered an earlier one.
            if let Ok(fd) = PathFd::new(path) {
                ruleset = ruleset.add_rule(PathBeneath::new(fd, rights))?;
            }
        }
        ensure!(
            ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced,
            "this kernel does not have it enabled"
        );
        Ok(())
    };
    restrict().with_context(|| format!("cannot enforce Landlock. {FIX}"))
}

/// Takes every file and every TCP port from this thread. Returns whether the kernel has Landlock.
pub fn forbid_all() -> Result<bool> {
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?;
    let ruleset = ruleset
        .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?
        .scope(Scope::from_all(NEWEST))?;
    Ok(ruleset.create()?.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}

/// What a mount grants beyond reading.
fn rights(mount: &Mount) -> Option<BitFlags<AccessFs>> {
    let overwrite = AccessFs::WriteFile | AccessFs::Truncate;
    let is_socket = |path: &Path| {
        path.metadata()
            .is_ok_and(|found| found.file_type().is_socket())
    };
    match mount {
        Mount::Bind { target, .. } | Mount::System { target, .. } if is_socket(target) => {
            Some(AccessFs::ResolveUnix.into())
        }
        // ResolveUnix is left out: the cage can connect to its own sockets without it, and must not
        // connect to one that the host makes there.
        Mount::Bind {
            access: Access::ReadWrite,
            ..
        }
        | Mount::Overlay { .. }
        | Mount::Scratch { .. } => Some(
            AccessFs::from_all(NEWEST)
                & !(AccessFs::ResolveUnix | AccessFs::IoctlDev | AccessFs::MakeBlock),
        ),
        // A descriptor from the supervisor lies in the twin, which is not below the cage's root.
        Mount::Bind {
            access: Access::Brokered,
            ..
        } => Some(AccessFs::from_read(NEWEST)),
        Mount::Device { .. } | Mount::Terminals => Some(overwrite | AccessFs::IoctlDev),
        Mount::Proc => Some(overwrite),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// No mount or namespace stands behind it here: Landlock confines one thread, alone.
    #[test]
    fn landlock_alone_confines_reads_and_writes() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        fs::create_dir_all(path("root/work")).unwrap();
        fs::write(path("secret"), "key").unwrap();
        let acts = || {
            [
                fs::read(path("secret")).is_ok(),
                fs::write(path("root/system"), "").is_ok(),
                fs::write(path("root/work/file"), "").is_ok(),
            ]
        };
        assert_eq!(acts(), [true, true, true]);
        let confined = || {
            restrict(
                &path("root"),
                &[Mount::Scratch {
                    target: path("root/work"),
                }],
            )
            .unwrap();
            acts()
        };
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(confined).join().unwrap()),
            [false, false, true]
        );
    }
}
