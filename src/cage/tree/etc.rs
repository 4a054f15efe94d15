//! The cage's /etc: links into the host's, which is mounted read-only beside it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{AtFlags, FileType, fstat, symlinkat, unlinkat};

use super::targets::{Kind, Targets};
use crate::mounts::Mount;

/// As deep as /etc, so that relative links in it still lead to the same place.
pub const HOST: &str = "/.etc";

pub fn link_entries(targets: &Targets) -> Result<()> {
    let etc = targets.open_or_create(Path::new("/etc"), Kind::Folder)?;
    for entry in std::fs::read_dir("/etc")? {
        let name = entry?.file_name();
        symlinkat(Path::new(HOST).join(&name), &etc, &name)?;
    }
    Ok(())
}

/// Where a step applies. One for an entry of /etc takes the link's place, and also covers the
/// host's entry; one for something deeper applies behind the link.
pub fn places(targets: &Targets, step: &Mount) -> Result<Vec<PathBuf>> {
    let target = step.target();
    let kind = |path: &Path| {
        Some(FileType::from_raw_mode(
            fstat(targets.open(path).ok()?).ok()?.st_mode,
        ))
    };
    let inside = target.strip_prefix("/etc").unwrap_or(Path::new(""));
    let Some(entry) = inside
        .iter()
        .next()
        .filter(|entry| kind(&Path::new("/etc").join(entry)) == Some(FileType::Symlink))
    else {
        return Ok(vec![target.to_owned()]);
    };
    let on_host = Path::new(HOST).join(inside);
    if inside != entry {
        return Ok(vec![on_host]);
    }
    unlinkat(targets.open(Path::new("/etc"))?, entry, AtFlags::empty())?;
    let covers = matches!(
        (step, kind(&on_host)),
        (Mount::File { .. }, Some(FileType::RegularFile))
            | (Mount::Hide { .. }, Some(FileType::Directory))
    );
    Ok([target.to_owned()]
        .into_iter()
        .chain(covers.then_some(on_host))
        .collect())
}
