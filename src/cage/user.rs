//! Who the agent is, and the loss of every privilege.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use caps::CapSet;
use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{self, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::diagnosis;
use crate::sys::process::{IdMaps, each_capability, unshare};

/// The agent's host uid and gid when root starts a cage and no `blindado` account exists. It lies
/// in a range that neither the distributions nor systemd hand out.
const DEDICATED: u32 = 60_999;
/// What the agent sees as its id in a project that root owns, since agents refuse to run as root.
const STAND_IN: u32 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// The uid and gid that the agent sees.
    pub ids: (u32, u32),
    /// The agent's ids on the host, under root or `--dedicated-user`.
    pub dedicated: Option<(u32, u32)>,
    /// For a dedicated user without root: the host folder for the `workdir`s of the overlays that
    /// show it the owner's folders.
    pub overlay_work: Option<OsString>,
}

impl User {
    /// The caller, or for root a dedicated user that stands in for the owner of `project`.
    pub fn for_project(project: &Path) -> Result<Self> {
        let mut ids = (process::geteuid().as_raw(), process::getegid().as_raw());
        let mut name = login_name(ids.0);
        let mut dedicated = None;
        if ids.0 == 0 {
            let owner = project.metadata()?;
            let not_root = |id: u32| if id == 0 { STAND_IN } else { id };
            ids = (not_root(owner.uid()), not_root(owner.gid()));
            name = None;
            let host = find_account(|name, _| name == "blindado")
                .map_or((DEDICATED, DEDICATED), |(_, ids)| ids);
            ensure!(
                host.0 != 0 && host.1 != 0,
                "the account `blindado` must not have root's uid or gid"
            );
            dedicated = Some(host);
        }
        Ok(Self {
            name: name.unwrap_or_else(|| "agent".into()),
            ids,
            dedicated,
            overlay_work: None,
        })
    }

    /// Under root, the user namespace with which a mount of `path` shows the dedicated user as its owner.
    pub fn id_map_for(&self, path: &Path) -> Result<Option<std::os::fd::OwnedFd>> {
        let owner = path.metadata()?;
        let map = |dedicated| {
            super::tree::sources::user_namespace(&IdMaps::new(
                (owner.uid(), owner.gid()),
                dedicated,
            ))
        };
        self.dedicated.map(map).transpose()
    }

    /// Takes the dedicated ids, if there are any, so that the cage's own files are made as the agent's.
    pub(super) fn assume_ids(&self) -> Result<()> {
        let Some(ids) = self.dedicated else {
            return Ok(());
        };
        switch_ids(ids).with_context(|| {
            format!(
                "cannot become the dedicated user {}; run blindado as an ordinary user",
                ids.0
            )
        })?;
        // Without root, an undumpable process cannot map the ids of a namespace that it makes.
        if self.overlay_work.is_some() {
            process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        }
        Ok(())
    }

    /// Gives up every capability, for good. As a dedicated user, it first enters a user namespace that owns
    /// none of the cage's other namespaces.
    pub(super) fn drop_privileges(&self) -> Result<()> {
        if let Some(host) = self.dedicated {
            unshare(UnshareFlags::NEWUSER).map_err(diagnosis::namespaces)?;
            // A process that changed its uid may not write its own maps until it is dumpable again.
            process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            IdMaps::new(self.ids, host)
                .write_own()
                .context("cannot map the dedicated user")?;
        }
        // Keeps the agent, which has the same uid, out of this process's memory and descriptors.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        std::fs::write("/proc/sys/user/max_user_namespaces", "0")
            .context("cannot forbid nested user namespaces")?;
        drop_capabilities().context("cannot drop the capabilities")?;
        Ok(thread::set_no_new_privs(true)?)
    }
}

/// Under root, gives up for good the capabilities that neither a supervisor nor a cage's init needs. Threads and
/// programs that this thread starts do not have them either.
pub fn shed_capabilities() -> Result<()> {
    use thread::CapabilitySet as Set;
    let needed = Set::CHOWN
        | Set::DAC_OVERRIDE
        | Set::DAC_READ_SEARCH
        | Set::FOWNER
        | Set::FSETID
        | Set::KILL
        | Set::LEASE
        | Set::MKNOD
        | Set::NET_ADMIN
        | Set::NET_BIND_SERVICE
        | Set::SETFCAP
        | Set::SETGID
        | Set::SETPCAP
        | Set::SETUID
        | Set::SYS_ADMIN
        | Set::SYS_CHROOT
        | Set::SYS_PTRACE
        | Set::SYS_RESOURCE;
    let mut sets = thread::capabilities(None)?;
    if sets.effective.contains(Set::SETPCAP) {
        each_capability(sets.permitted - needed)
            .try_for_each(thread::remove_capability_from_bounding_set)?;
    }
    for set in [
        &mut sets.effective,
        &mut sets.permitted,
        &mut sets.inheritable,
    ] {
        *set &= needed;
    }
    Ok(thread::set_capabilities(None, sets)?)
}

/// Empties all five sets. The bounding set goes first, since changing it takes CAP_SETPCAP.
fn drop_capabilities() -> Result<()> {
    caps::clear(None, CapSet::Bounding)?;
    // caps removes only the capabilities that it knows, and the kernel may be newer.
    for capability in each_capability(thread::capabilities(None)?.permitted) {
        if thread::capability_is_in_bounding_set(capability)? {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    for set in [
        CapSet::Ambient,
        CapSet::Inheritable,
        CapSet::Effective,
        CapSet::Permitted,
    ] {
        caps::clear(None, set)?;
    }
    Ok(())
}

/// Takes these ids and no other group, but keeps the capabilities.
pub(super) fn switch_ids((uid, gid): (u32, u32)) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let sets = thread::capabilities(None)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    thread::set_capabilities(None, sets)
}

pub(super) fn login_name(uid: u32) -> Option<String> {
    find_account(|_, found| found == uid).map(|(name, _)| name)
}

/// The first account of /etc/passwd whose name and uid are wanted.
fn find_account(wanted: impl Fn(&str, u32) -> bool) -> Option<(String, (u32, u32))> {
    let passwd = std::fs::read("/etc/passwd").ok()?;
    let passwd = String::from_utf8_lossy(&passwd);
    let mut accounts = passwd.lines().filter_map(account);
    let (name, ids) = accounts.find(|(name, ids)| wanted(name, ids.0))?;
    Some((name.to_owned(), ids))
}

fn account(line: &str) -> Option<(&str, (u32, u32))> {
    let mut fields = line.split(':');
    Some((
        fields.next()?,
        (fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?),
    ))
}
