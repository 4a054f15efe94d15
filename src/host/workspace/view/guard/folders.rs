//! An overlay renames a folder only if it lies wholly in the upper layer. This puts one there, by
//! steps that the agent could take itself: with its ids, through its mounts, and through no link.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use rustix::process::{Gid, Uid, dumpable_behavior, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet};

use super::CageTree;
use crate::base::token;
use crate::host::workspace::view::walk::{self, open_plain};
use crate::sys::process::is_privileged;

const DEPTH_LIMIT: usize = 200;

/// Leaves the folder where and as it is. `agent` is the caller's uid and gid on the host.
pub fn make_movable(cage: &CageTree, folder: &Path, agent: (u32, u32)) -> Result<()> {
    let (parent, name) = folder
        .parent()
        .zip(folder.file_name())
        .ok_or(Errno::INVAL)?;
    let work = || {
        if is_privileged() {
            become_agent(Uid::from_raw(agent.0), Gid::from_raw(agent.1))?;
        }
        rebuild(&cage.open(parent, OFlags::PATH)?, name)
    };
    // Ids belong to a thread, and this one's end with it. But changing them leaves the whole process
    // undumpable, and so unable to map the ids of another cage.
    let dumpable = dumpable_behavior()?;
    let moved = std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or(Err(Errno::IO));
    if dumpable_behavior()? != dumpable {
        set_dumpable_behavior(dumpable)?;
    }
    moved
}

fn become_agent(uid: Uid, gid: Gid) -> Result<()> {
    if uid.is_root() {
        return Err(Errno::PERM);
    }
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    // The kernel drops the capabilities only of a thread that was root.
    let mut sets = thread::capabilities(None)?;
    sets.effective = CapabilitySet::empty();
    thread::set_capabilities(None, sets)
}

fn rename(from: (&OwnedFd, &OsStr), to: (&OwnedFd, &OsStr)) -> Result<()> {
    fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE)
}

fn rebuild(parent: &OwnedFd, name: &OsStr) -> Result<()> {
    let spare = format!(".blindado-{}", token::random(8));
    let (place, spare) = ((parent, name), (parent, OsStr::new(&spare)));
    let moved = transfer(place, spare, 0);
    moved.and(transfer(spare, place, 0))
}

/// Moves an entry: at once if the kernel will, and else piece by piece, into what is already there.
fn transfer(from: (&OwnedFd, &OsStr), to: (&OwnedFd, &OsStr), depth: usize) -> Result<()> {
    match rename(from, to) {
        // Moving a folder to another takes the right to write in it.
        Err(Errno::XDEV | Errno::EXIST | Errno::ACCESS) if depth < DEPTH_LIMIT => {}
        moved => return moved,
    }
    let source = open_plain(from.0, Path::new(from.1), OFlags::DIRECTORY)?;
    let status = fs::fstat(&source)?;
    let mode = Mode::from_raw_mode(status.st_mode);
    match fs::mkdirat(to.0, to.1, Mode::RWXU) {
        Err(Errno::EXIST) => {}
        made => made?,
    }
    let target = open_plain(to.0, Path::new(to.1), OFlags::DIRECTORY)?;
    fs::fchmod(&target, mode | Mode::RWXU)?;
    fs::fchmod(&source, mode | Mode::RWXU)?;
    let mut names = Vec::new();
    walk::list(&source, |name, _, _| names.push(name.to_owned()))?;
    for name in &names {
        transfer((&source, name), (&target, name), depth + 1)?;
    }
    let time = |tv_sec, nanoseconds| Timespec {
        tv_sec,
        tv_nsec: nanoseconds as _,
    };
    let times = Timestamps {
        last_access: time(status.st_atime, status.st_atime_nsec),
        last_modification: time(status.st_mtime, status.st_mtime_nsec),
    };
    fs::futimens(&target, &times)?;
    fs::fchmod(&target, mode)?;
    fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)
}
