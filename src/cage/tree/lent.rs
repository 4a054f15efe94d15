//! The owner's folders, lent to a dedicated user without root.
//!
//! Only the namespace that made a file system may map its ids. So each folder is shown through an
//! overlay, which acts as the owner underneath, and the overlay's ids are mapped.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::CWD;

use super::sources::{Sources, clone_tree, filesystem, user_namespace};
use super::{INERT, Tree, attach_at, attributes};
use crate::cage::mounts::Access;
use crate::cage::user::{User, switch_ids};
use crate::sys::confine::set_mount_attributes;
use crate::sys::process::IdMaps;

pub struct Lender {
    owner: (u32, u32),
    agent: (u32, u32),
    id_map: OwnedFd,
    work: PathBuf,
}

impl Lender {
    /// None, unless the user is a subordinate one.
    pub fn of(user: &User) -> Result<Option<Self>> {
        let lender = |(agent, work): ((u32, u32), &std::ffi::OsString)| {
            Ok(Self {
                owner: user.ids,
                agent,
                id_map: user_namespace(&IdMaps::new(user.ids, agent))?,
                work: work.into(),
            })
        };
        (user.dedicated.zip(user.overlay_work.as_ref()))
            .map(lender)
            .transpose()
    }

    /// An overlay in which the agent stands in for the owner.
    pub fn overlay(&self, options: &[(&str, &str)], attributes: u64) -> Result<OwnedFd> {
        let overlay = self
            .as_owner(|| filesystem("overlay", options, attributes))
            .context("--dedicated-user shows a folder through an overlay, which allows no mount inside it")?;
        set_mount_attributes(overlay.as_fd(), 0, Some(self.id_map.as_fd()), false).context(
            "this kernel has no id-mapped overlays, which --dedicated-user needs. Fix: leave the flag out, \
             or start blindado as root",
        )?;
        Ok(overlay)
    }

    /// Runs `work` with the owner's ids, so that the owner can later remove the files that it makes.
    fn as_owner<T>(&self, work: impl FnOnce() -> std::io::Result<T>) -> Result<T> {
        switch_ids(self.owner)?;
        let made = work();
        switch_ids(self.agent)?;
        Ok(made?)
    }
}

impl Tree {
    pub(super) fn lend(&mut self, source: &Path, access: Access) -> Result<OwnedFd> {
        let source = source.canonicalize()?;
        let found = source.metadata()?;
        if found.is_dir() {
            return self.lend_folder(&source, access);
        }
        let (owners, others) = (found.mode() >> 6 & 0o5, found.mode() & 0o5);
        let place = source.parent().zip(source.file_name());
        let Some((folder, name)) = place.filter(|_| found.is_file() && owners != others) else {
            return Sources::system(&source, attributes(access));
        };
        let piece = self.next_piece();
        fs::create_dir(&piece)?;
        attach_at(&self.lend_folder(folder, Access::ReadOnly)?, &piece)?;
        Ok(clone_tree(CWD, Path::new(&piece).join(name), false)?)
    }

    /// A writable folder is the upper layer, so that changes go straight into it.
    fn lend_folder(&mut self, folder: &Path, access: Access) -> Result<OwnedFd> {
        let [layer, empty, work] = [(); 3].map(|()| self.next_piece());
        let lender = self.lender.as_ref().context("no dedicated user")?;
        symlink(folder, &layer)?;
        fs::create_dir(&empty)?;
        if access == Access::ReadOnly {
            let options = [
                ("lowerdir", &*format!("{layer}:{empty}")),
                ("userxattr", ""),
            ];
            return lender.overlay(&options, attributes(access));
        }
        let on_host = lender.work.join(&work);
        lender.as_owner(|| fs::create_dir_all(&on_host))?;
        symlink(on_host, &work)?;
        let options = [
            ("lowerdir", &*empty),
            ("upperdir", &layer),
            ("workdir", &work),
            ("index", "off"),
            ("userxattr", ""),
            ("volatile", ""),
        ];
        lender.overlay(&options, INERT)
    }
}
