//! A cgroup for the cage, where the owner was delegated a part of the cgroup v2 tree.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "blindado-";
pub const NOT_DELEGATED: &str = "warning: without a delegated cgroup, the limit of memory is for each process \
    and not for the whole cage; under systemd, `systemd-run --user --scope blindado run ...` gives one";

/// Removed when it is dropped, which must be after the cage has ended.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Moves the cage's first process into a new cgroup with these limits. None without delegation.
    pub fn confine(init: i32, memory: u64, processes: u64) -> Result<Option<Self>> {
        let Some(parent) = delegated() else {
            return Ok(None);
        };
        // Removes the cgroups that killed runs left. The kernel refuses if one still has a process.
        for entry in parent.read_dir()?.flatten() {
            let owner = entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
            if owner.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
        let group = Self(parent.join(format!("{PREFIX}{}", std::process::id())));
        let set_up = || -> std::io::Result<()> {
            fs::create_dir_all(&group.0)?;
            fs::write(group.0.join("memory.max"), memory.to_string())?;
            fs::write(group.0.join("pids.max"), processes.to_string())?;
            // The file exists only where swap is accounted.
            if group.0.join("memory.swap.max").exists() {
                fs::write(group.0.join("memory.swap.max"), "0")?;
            }
            fs::write(group.0.join("cgroup.procs"), init.to_string())
        };
        set_up().with_context(|| format!("cannot set up the cgroup {}", group.0.display()))?;
        Ok(Some(group))
    }

    /// Whether the kernel has killed one of its processes because the cgroup ran out of memory.
    pub fn ran_out(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        (events.lines()).any(|line| line.strip_prefix("oom_kill ").is_some_and(|n| n != "0"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The parent of this process's cgroup, if it is ours to manage. A cgroup with processes in it cannot
/// give controllers to a child, so the cage's is a sibling.
fn delegated() -> Option<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let parent = Path::new(ROOT).join(own.parent()?);
    let marked = |name: &str| rustix::fs::getxattr(&parent, name, &mut [0u8; 8]).is_ok();
    // Root can write anywhere, so for root only systemd's mark counts.
    let is_ours = match rustix::process::geteuid().as_raw() {
        0 => marked("trusted.delegate") || marked("user.delegate"),
        uid => parent.join("cgroup.procs").metadata().ok()?.uid() == uid,
    };
    (is_ours && fs::write(parent.join("cgroup.subtree_control"), "+memory +pids").is_ok())
        .then_some(parent)
}
