//! What a tool's folder holds that the cage must not see.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::path::entries;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::policy::secrets;
use crate::policy::{Policy, Treatment};

/// The secrets, sockets and pipes at the top of these folders, and in the subfolders of a `bin`. To search an installation to its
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
    let below = |entry: &std::fs::DirEntry| {
        let is_owners = entry.file_type().is_ok_and(|kind| kind.is_dir())
            && entry
                .path()
                .parent()
                .is_some_and(|folder| folder.ends_with("bin"));
        if is_owners {
            tree(&entry.path(), 4)
        } else {
            Vec::new()
        }
    };
    let top = Vec::from_iter(folders.iter().flat_map(|folder| entries(folder)));
    let deeper = Vec::from_iter(top.iter().flat_map(below));
    let all = top.into_iter().chain(deeper);
    all.filter(is_secret).map(|entry| entry.path()).collect()
}

fn tree(folder: &std::path::Path, depth: usize) -> Vec<std::fs::DirEntry> {
    let mut found = Vec::from_iter(entries(folder).take(500));
    let is_entered = |entry: &&std::fs::DirEntry| {
        depth > 1
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && ![".git", "node_modules", "lib"]
                .iter()
                .any(|name| entry.file_name() == *name)
    };
    let deeper = Vec::from_iter(
        found
            .iter()
            .filter(is_entered)
            .take(20)
            .flat_map(|entry| tree(&entry.path(), depth - 1)),
    );
    found.extend(deeper);
    found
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
