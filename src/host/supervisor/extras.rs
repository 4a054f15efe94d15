//! What `[cage]` and its flags add: named sockets and devices, limits, and a home that lasts.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::base::dirs::Dirs;
use crate::base::folder::Folder;
use crate::cage::Limits;
use crate::cage::mounts::{Access, Mount};
use crate::policy::Policy;
use crate::policy::sections::cage::CageSettings;

/// Below these nothing would run; and to tmpfs a size of zero means no limit.
const MIN_BYTES: u64 = 1 << 20;
const MIN_PROCESSES: u64 = 2;

pub fn limits(settings: &CageSettings) -> Result<Limits> {
    let limits = Limits {
        processes: settings
            .processes
            .map_or(Limits::default().processes, Into::into),
        memory: settings.memory.map(|size| size.0),
        temporary_disk: settings.temporary_disk.map(|size| size.0),
    };
    let sizes = [limits.memory, limits.temporary_disk];
    ensure!(
        sizes.iter().flatten().all(|&size| size >= MIN_BYTES),
        "a limit of memory or disk is at least 1MiB; write it with its unit, as in 4GiB"
    );
    ensure!(
        limits.processes >= MIN_PROCESSES,
        "the limit of processes is at least {MIN_PROCESSES}"
    );
    Ok(limits)
}

pub fn mounts(policy: &Policy, dirs: &Dirs) -> Result<Vec<Mount>> {
    let settings = &policy.sections.cage;
    let socket = |path: &PathBuf| {
        socket(dirs, policy, path).with_context(|| format!("--allow-socket {}", path.display()))
    };
    let device =
        |path: &PathBuf| device(path).with_context(|| format!("--allow-device {}", path.display()));
    let all = settings
        .allow_socket
        .iter()
        .map(socket)
        .chain(settings.allow_device.iter().map(device));
    Ok(all.collect::<Result<Vec<_>>>()?.concat())
}

/// Puts the host folder `data` in the place of the cage's empty home, and makes there what the later
/// steps are mounted on.
pub fn make_home_last(
    mounts: &mut Vec<Mount>,
    home: &std::path::Path,
    data: &std::path::Path,
) -> Result<()> {
    let is_home = |mount: &Mount| matches!(mount, Mount::Scratch { target } if target == home);
    let Some(at) = mounts.iter().position(is_home) else {
        return Ok(());
    };
    let (folder, mut covered) = (Folder::open(data)?, Vec::<PathBuf>::new());
    for mount in mounts.split_off(at + 1) {
        let inside = mount
            .target()
            .strip_prefix(home)
            .ok()
            .filter(|path| path.file_name().is_some());
        let inside = inside.filter(|path| !covered.iter().any(|above| path.starts_with(above)));
        match (inside, &mount) {
            (None, _) | (_, Mount::Pin { .. }) => {}
            (Some(path), Mount::Symlink { to, .. }) => {
                folder.link(path, to)?;
                continue;
            }
            (Some(path), Mount::Bind { source, .. } | Mount::System { source, .. }) => {
                folder.make_mount_point(path, source.is_dir())?
            }
            (Some(path), other) => {
                folder.make_mount_point(path, !matches!(other, Mount::File { .. }))?
            }
        }
        covered.extend(inside.map(Into::into));
        mounts.push(mount);
    }
    mounts[at] = Mount::Bind {
        source: data.into(),
        target: home.into(),
        access: Access::ReadWrite,
    };
    Ok(())
}

fn socket(dirs: &Dirs, policy: &Policy, path: &std::path::Path) -> Result<Vec<Mount>> {
    let named = dirs.expand(path)?;
    let real = named.canonicalize()?;
    ensure!(
        real.metadata()?.file_type().is_socket(),
        "it is not a socket"
    );
    ensure!(
        !real.starts_with(crate::base::links::resolve(&dirs.state)),
        "through it the agent could approve its own actions"
    );
    // A link in the project may be the agent's, and lead to any socket of the owner's.
    let links = crate::base::links::on_host(&named).links;
    let is_agents = |link: &PathBuf| policy.changeable().any(|folder| link.starts_with(folder));
    ensure!(
        !links.iter().any(|(link, _)| is_agents(link)),
        "the agent can change a link on the way; name the socket itself, {}",
        real.display()
    );
    let links = links.into_iter().filter(|(link, _)| !policy.shows(link));
    let socket = Mount::Bind {
        source: real.clone(),
        target: real,
        access: Access::ReadOnly,
    };
    Ok(links
        .map(|(target, to)| Mount::Symlink { target, to })
        .chain([socket])
        .collect())
}

fn device(path: &std::path::Path) -> Result<Vec<Mount>> {
    let real = path.canonicalize()?;
    let kind = real.metadata()?.file_type();
    ensure!(
        !kind.is_block_device(),
        "a disk would give the agent every file on it"
    );
    ensure!(
        real.starts_with("/dev")
            && real.parent() != Some("/".as_ref())
            && (kind.is_char_device() || kind.is_dir()),
        "it is not a device under /dev"
    );
    ensure!(
        !["/dev/pts", "/dev/shm", "/dev/ptmx"]
            .iter()
            .any(|own| real.starts_with(own)),
        "the cage has its own"
    );
    let link = (real != path).then(|| Mount::Symlink {
        target: path.to_owned(),
        to: real.clone(),
    });
    Ok([Mount::Device { path: real }]
        .into_iter()
        .chain(link)
        .collect())
}
