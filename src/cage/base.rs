//! The part of the tree that every cage has: the system read-only, and scratch folders.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::User;
use super::net::SERVICE;
use crate::cage::mounts::Mount;
use crate::policy::SYSTEM;

pub const HOSTNAME: &str = "blindado";
/// Holds blindado's own files and sockets, inside the cage.
pub const RUNTIME: &str = "/run/blindado";
pub const EXECUTABLE: &str = "/run/blindado/bin/blindado";

const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];
const LINKS: &[(&str, &str)] = &[
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/var/run", "/run"),
];
/// Folders of /etc that hold keys or blindado's configuration. A process cannot leave its groups
/// without root, so file modes alone might let the agent in.
const PRIVATE_FOLDERS: &[&str] = &[
    "/etc/blindado",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/rancher",
];
const PRIVATE_FILES: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/environment",
];

pub fn mounts(user: &User, home: &Path) -> Result<Vec<Mount>> {
    let mut mounts: Vec<_> = SYSTEM
        .iter()
        .filter_map(|path| system(Path::new(path)))
        .collect();
    mounts.extend([Mount::Etc, Mount::Proc, Mount::Terminals]);
    mounts.extend(
        DEVICES
            .iter()
            .map(|path| Mount::Device { path: path.into() }),
    );
    mounts.extend(LINKS.iter().map(|(target, to)| Mount::Symlink {
        target: target.into(),
        to: to.into(),
    }));
    mounts.extend(
        identity_files(user, home).map(|(target, text)| Mount::File {
            target: target.into(),
            contents: text.into(),
        }),
    );
    let exposed = |path: &&&str| match user.dedicated {
        Some(_) => std::fs::metadata(path)
            .is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o005 != 0),
        None => rustix::fs::access(
            **path,
            if Path::new(path).is_dir() {
                rustix::fs::Access::EXEC_OK
            } else {
                rustix::fs::Access::READ_OK
            },
        )
        .is_ok(),
    };
    let real = |path: &&str| {
        crate::base::links::canonical(Path::new(path))
            .ok()
            .filter(|real| real.starts_with("/etc"))
    };
    mounts.extend(
        PRIVATE_FOLDERS
            .iter()
            .filter(exposed)
            .filter_map(real)
            .map(|target| Mount::Hide { target }),
    );
    mounts.extend(
        PRIVATE_FILES
            .iter()
            .filter(exposed)
            .filter_map(real)
            .map(|target| Mount::File {
                target,
                contents: Vec::new(),
            }),
    );
    let scratch = [
        "/tmp".into(),
        "/var/tmp".into(),
        "/dev/shm".into(),
        runtime_dir(user),
        home.to_owned(),
    ];
    // A container's user without an account has / for a home.
    let scratch = scratch.into_iter().filter(|path| path.parent().is_some());
    mounts.extend(scratch.map(|target| Mount::Scratch { target }));
    let executable = std::env::current_exe().context("cannot find blindado's own executable")?;
    mounts.push(Mount::System {
        source: executable,
        target: EXECUTABLE.into(),
    });
    Ok(mounts)
}

/// The cage's `XDG_RUNTIME_DIR`.
pub fn runtime_dir(user: &User) -> PathBuf {
    format!("/run/user/{}", user.ids.0).into()
}

/// Whether a canonical host path is part of the system that every cage shows.
pub fn shows(path: &Path) -> bool {
    SYSTEM
        .iter()
        .chain(&["/etc"])
        .any(|shown| crate::base::links::is_within(path, shown))
}

fn system(path: &Path) -> Option<Mount> {
    let target = path.to_owned();
    if !path.symlink_metadata().ok()?.is_symlink() {
        return Some(Mount::System {
            source: target.clone(),
            target,
        });
    }
    let real = path.canonicalize().ok()?;
    Some(if shows(&real) {
        Mount::Symlink { target, to: real }
    } else {
        Mount::System {
            source: real,
            target,
        }
    })
}

/// Names and look-ups, answered without any service of the host.
fn identity_files(user: &User, home: &Path) -> [(&'static str, String); 6] {
    let User {
        name,
        ids: (uid, gid),
        ..
    } = user;
    let home = home.to_string_lossy().replace([':', '\n'], "_");
    // Codex runs its model's commands, which are written for bash, in this shell.
    let shell = match Path::new("/bin/bash").exists() {
        true => "/bin/bash",
        false => "/bin/sh",
    };
    // In a container the cage may have to keep the host's name, which programs then look up.
    let kept_name = super::container::Container::around_this()
        .map(|_| format!(" {}", rustix::system::uname().nodename().to_string_lossy()))
        .unwrap_or_default();
    [
        (
            "/etc/passwd",
            format!(
                "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{gid}::{home}:{shell}\nnobody:x:65534:65534::/:/bin/false\n"
            ),
        ),
        (
            "/etc/group",
            format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n"),
        ),
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        (
            "/etc/hosts",
            format!("127.0.0.1 localhost {HOSTNAME}{kept_name}\n::1 localhost\n"),
        ),
        ("/etc/resolv.conf", format!("nameserver {SERVICE}\n")),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n".into(),
        ),
    ]
}
