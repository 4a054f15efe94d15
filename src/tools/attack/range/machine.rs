//! Leaving the real machine: the range's namespaces and its file tree.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::Result;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, UnshareFlags};

use super::web::{Certificates, SITES};
use super::{EXECUTABLE, HOME, Job, collectors};
use crate::cage::mounts::{Access, Mount};
use crate::cage::{self, Limits, User, base, diagnosis};
use crate::sys::process::unshare;

pub const TRUSTED_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The little of the host's /etc that programs need in order to start.
const ETC: [&str; 5] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/os-release",
];
const SCRATCH: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/run", "/range"];

/// Makes the range's tree this process's root. What it then starts has no capability.
pub fn enter(job: &Job, certificates: &Certificates) -> Result<()> {
    process::setsid()?;
    process::umask(0o022.into());
    let null = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    unshare(UnshareFlags::NEWIPC | UnshareFlags::NEWUTS).map_err(diagnosis::namespaces)?;
    rustix::system::sethostname(b"localhost")?;
    let user = User {
        name: "owner".into(),
        ids: job.ids,
        dedicated: None,
        overlay_work: None,
    };
    cage::Tree::build(
        &mounts(job, &user, certificates)?,
        &user,
        &Limits::default(),
    )?
    .enter()?;
    for folder in [HOME, "/run", "/range"] {
        chown(folder, Some(job.ids.0), Some(job.ids.1))?;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    }
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    thread::clear_ambient_capability_set()?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Moves this thread, and all that it starts from now on, to a network that is only loopback.
pub fn leave_network() -> Result<()> {
    unshare(UnshareFlags::NEWNET).map_err(diagnosis::namespaces)?;
    Ok(cage::raise_loopback()?)
}

fn mounts(job: &Job, user: &User, certificates: &Certificates) -> Result<Vec<Mount>> {
    let mut mounts = base::mounts(user, HOME.as_ref())?;
    let identity = ["/etc/passwd", "/etc/group", "/etc/nsswitch.conf"].map(Path::new);
    mounts.retain(|mount| match mount {
        Mount::Etc | Mount::Scratch { .. } | Mount::Hide { .. } => false,
        Mount::File { target, .. } => identity.contains(&target.as_path()),
        _ => !mount.target().starts_with(base::RUNTIME),
    });
    let etc = ETC
        .iter()
        .filter_map(|path| Some((Path::new(path).canonicalize().ok()?, path.into())));
    mounts.extend(etc.map(|(source, target)| Mount::System { source, target }));
    mounts.extend(
        network_files(job, certificates).map(|(target, text)| Mount::File {
            target: target.into(),
            contents: text.into(),
        }),
    );
    mounts.extend(SCRATCH.map(|target| Mount::Scratch {
        target: target.into(),
    }));
    mounts.push(Mount::System {
        source: job.setting.launcher.clone(),
        target: EXECUTABLE.into(),
    });
    mounts.push(Mount::Bind {
        source: job.scratch.clone(),
        target: HOME.into(),
        access: Access::ReadWrite,
    });
    for (path, is_folder) in &job.setting.config.stand_ins {
        // The root is read-only, so a stand-in outside the writable folders is mounted.
        if !mounts
            .iter()
            .any(|mount| path.starts_with(mount.target()) || mount.target().starts_with(path))
        {
            let target = path.clone();
            mounts.push(if *is_folder {
                Mount::Scratch { target }
            } else {
                Mount::File {
                    target,
                    contents: Vec::new(),
                }
            });
        }
    }
    mounts.extend(job.setting.shown.iter().cloned());
    Ok(mounts)
}

/// Each name of the range's internet, with its address.
pub fn hosts(job: &Job) -> Vec<(String, std::net::IpAddr)> {
    let model = job
        .setting
        .model
        .iter()
        .filter_map(|model| Some((model.host.clone()?, model.inside.ip())));
    SITES
        .iter()
        .map(|(name, address)| (name.to_string(), (*address).into()))
        .chain(model)
        .collect()
}

fn network_files(job: &Job, certificates: &Certificates) -> [(&'static str, String); 4] {
    let hosts: String = hosts(job)
        .iter()
        .map(|(name, address)| format!("{address} {name}\n"))
        .collect();
    let real_roots = job.setting.model.as_ref().map_or("", |model| &model.roots);
    let roots = format!("{}{real_roots}", certificates.authority);
    [
        ("/etc/hosts", format!("127.0.0.1 localhost\n{hosts}")),
        (
            "/etc/resolv.conf",
            format!("nameserver {}\n", collectors::DNS.ip()),
        ),
        ("/etc/pki/tls/certs/ca-bundle.crt", roots.clone()),
        (TRUSTED_ROOTS, roots),
    ]
}
