//! The settings that last for one run: an agent's folder in /etc, and files in the cage's home.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::settings;
use super::template::{self, Facts, Start, Template};
use crate::cage::mounts::Mount;

/// A preset's files, each made from the one that the host has at its place.
pub fn mounts(templates: &[Template], home: &Path, facts: &Facts) -> Result<Vec<Mount>> {
    let (mut mounts, mut in_etc) = (Vec::new(), BTreeMap::<PathBuf, Vec<_>>::new());
    for file in template::by_file(templates) {
        let in_home = file[0].name.strip_prefix("~/");
        let path = home.join(in_home.unwrap_or(&file[0].name));
        let text = settings::read_optional(&path)?.unwrap_or_default();
        let start = match in_home {
            Some(_) => Start::Owner(text),
            None => Start::System(text),
        };
        let made = facts.render(&file, start);
        let Some(contents) = made.with_context(|| path.display().to_string())? else {
            continue;
        };
        match path.parent().filter(|_| in_home.is_none()) {
            Some(parent) => (in_etc.entry(parent.into()).or_default()).push((path, contents)),
            None => mounts.push(file_mount((path, contents))),
        }
    }
    for (target, files) in in_etc {
        mounts.extend(folder(&target, &target, files, &[])?);
    }
    Ok(mounts)
}

fn file_mount((target, contents): (PathBuf, String)) -> Mount {
    let contents = contents.into_bytes();
    Mount::File { target, contents }
}

/// A read-only folder with these files, and with the other entries of `host`.
pub fn folder(
    target: &Path,
    host: &Path,
    files: Vec<(PathBuf, String)>,
    left_out: &[&str],
) -> Result<Vec<Mount>> {
    let mut mounts = vec![Mount::Hide {
        target: target.into(),
    }];
    mounts.extend(files.into_iter().map(file_mount));
    for path in entries(host)? {
        let name = path.file_name().unwrap_or_default();
        let target = target.join(name);
        if let Ok(source) = path.canonicalize()
            && !left_out.iter().any(|own| name == *own)
            && !mounts.iter().any(|own| own.target() == target)
        {
            mounts.push(Mount::System { source, target });
        }
    }
    Ok(mounts)
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> std::io::Result<Vec<_>> {
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
    };
    let mut paths = match list() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        other => other.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    paths.sort();
    Ok(paths)
}
