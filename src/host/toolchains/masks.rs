//! What a tool's folder holds that the cage must not see.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::path::entries;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::policy::secrets;
use crate::policy::{Policy, Treatment};

/// The secrets, sockets and pipes at the top of these folders. To search an installation to its
/// depth would take seconds.
pub fn secrets_in(folders: &[PathBuf], policy: &Policy) -> Vec<PathBuf> {
    let is_secret = |entry: &std::fs::DirEntry| {
        let Ok(kind) = entry.file_type() else {
            return true;
        };
        if !kind.is_file() && !kind.is_dir() {
            return !kind.is_symlink();
        }
        match policy.treatment(&entry.path(), kind.is_dir()) {
            Treatment::Masked => true,
            Treatment::MaskedIfSecret if kind.is_file() => {
                text::read_bytes(&entry.path(), secrets::SIZE_LIMIT)
                    .map_or(true, |contents| secrets::holds_secret(&contents))
            }
            _ => false,
        }
    };
    let all = folders.iter().flat_map(|folder| entries(folder));
    all.filter(is_secret).map(|entry| entry.path()).collect()
}

/// Covers those of the paths that the cage would show.
pub fn over(paths: impl Iterator<Item = PathBuf>, programs: &Programs<'_>) -> Vec<Mount> {
    let shown = paths
        .filter_map(|path| programs.resolve(&path))
        .filter(|real| programs.is_shown(real));
    let mask = |target: PathBuf| match target.is_dir() {
        true => entries(&target).next().map(|_| Mount::Hide { target }),
        false => Some(Mount::File {
            target,
            contents: Vec::new(),
        }),
    };
    // From the inside out, so that no mask takes away the place of another.
    let shown: BTreeSet<_> = shown.collect();
    shown.into_iter().rev().filter_map(mask).collect()
}
