//! `--dedicated-user` without root: an id from the owner's subordinate range.
//!
//! The supervisor moves into a user namespace that maps the owner's ids and that one, each to
//! itself. There it has, over those two alone, the rights that root has when it starts a cage.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{diagnosis, user};
use crate::base::text;
use crate::sys::process::NamespaceHolder;

/// Not the owner's PATH, which may lead into the project.
const SYSTEM_PATH: &str = "/run/wrappers/bin:/usr/local/sbin:/usr/local/bin:/usr/bin:/bin";
const SIZE_LIMIT: u64 = 16 << 20;

/// A uid and a gid that the machine has set aside for the caller.
#[derive(Clone, Copy)]
pub struct Subordinate {
    pub ids: (u32, u32),
}

impl Subordinate {
    pub fn find() -> Result<Self> {
        let uid = process::geteuid().as_raw();
        let name = user::login_name(uid)
            .with_context(|| format!("--dedicated-user needs uid {uid} in /etc/passwd"))?;
        let last = |file: &str| -> Result<u32> {
            let ranges = match text::read(Path::new(file), SIZE_LIMIT) {
                Err(error) if text::is_not_found(&error) => String::new(),
                read => read?,
            };
            last_id(&ranges, &[&name, &uid.to_string()]).with_context(|| {
                format!(
                    "--dedicated-user needs a range for {name} in {file}. Fix, with a range that nobody has: \
                     sudo usermod --add-subuids 900000-965535 --add-subgids 900000-965535 {name}"
                )
            })
        };
        let ids = (last("/etc/subuid")?, last("/etc/subgid")?);
        ensure!(
            ![0, uid].contains(&ids.0) && ![0, process::getegid().as_raw()].contains(&ids.1),
            "--dedicated-user cannot use {name}'s range: it ends at their own id or at root's"
        );
        Ok(Self { ids })
    }

    /// Moves this process, which must have one thread, into the namespace.
    pub fn enter(self) -> Result<()> {
        let holder = NamespaceHolder::spawn().map_err(diagnosis::namespaces)?;
        let pid = holder.pid;
        map("newuidmap", pid, process::geteuid().as_raw(), self.ids.0)?;
        map("newgidmap", pid, process::getegid().as_raw(), self.ids.1)?;
        let namespace = File::open(format!("/proc/{}/ns/user", pid.as_raw_nonzero()))?;
        drop(holder);
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
            .context("cannot enter the dedicated user's namespace")
    }
}

fn map(helper: &str, holder: Pid, own: u32, subordinate: u32) -> Result<()> {
    let output = Command::new(helper)
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .arg(holder.as_raw_nonzero().to_string())
        .args([own, own, 1, subordinate, subordinate, 1].map(|number| number.to_string()))
        .output()
        .with_context(|| {
            format!("--dedicated-user needs {helper}, from the package uidmap or shadow-utils")
        })?;
    ensure!(
        output.status.success(),
        "--dedicated-user: {}\nThe helper must be setuid, which a service with NoNewPrivileges forbids.",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// The end of the owner's first range, since rootless containers take their ids from its start.
fn last_id(ranges: &str, names: &[&str]) -> Option<u32> {
    ranges.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        fields.next().filter(|owner| names.contains(owner))?;
        let mut number = || fields.next()?.parse::<u32>().ok();
        number()?.checked_add(number()?.checked_sub(1)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_end_of_the_owners_first_usable_range() {
        let ranges =
            "anabel:1:9\nana:5:0\nana:4294967295:2\nana:x:1\n1000:100000:65536\r\nana:7:1\n";
        assert_eq!(last_id(ranges, &["ana", "1000"]), Some(165_535));
        assert_eq!(last_id(ranges, &["ana"]), Some(7));
        assert_eq!(last_id(ranges, &["luis"]), None);
    }
}
