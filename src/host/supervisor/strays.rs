//! Work that the agent saved in the cage's own home, or beside the project. It ends with the cage.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, OFlags};

use super::Launch;
use crate::base::handles::names;
use crate::base::text::printable_path;
use crate::cage::mounts::Mount;
use crate::host::workspace::view::CageTree;

const MOST_NAMED: usize = 3;
/// The search ends after this many entries.
const MOST_SEEN: usize = 2000;
const LONGEST_NAME: usize = 100;
/// The folders of an agent's settings in which a user may ask it to save something.
const SET_UP: [&str; 6] = [
    "agents",
    "commands",
    "output-styles",
    "prompts",
    "skills",
    "workflows",
];

impl Launch {
    /// The warning about them, if there are any.
    pub(super) fn strays(&self, cage: &CageTree, mounts: &[Mount]) -> Option<String> {
        let is_temporary = |folder: &&Path| {
            ["/tmp", "/var/tmp"]
                .iter()
                .any(|temporary| *folder == Path::new(temporary))
        };
        let beside = self
            .policy
            .subject
            .project
            .parent()
            .filter(|folder| !is_temporary(folder));
        let home = self.dirs.home.as_path();
        let tops = beside
            .filter(|folder| !folder.starts_with(home))
            .into_iter()
            .chain([home])
            .chain(mounts.iter().map(Mount::target).filter(|folder| {
                folder.starts_with(home) && SET_UP.iter().any(|name| folder.ends_with(name))
            }));
        let strays = find(cage, mounts, tops.map(Path::to_owned).collect());
        let name =
            |path: &PathBuf| String::from_iter(printable_path(path).chars().take(LONGEST_NAME));
        let named = strays
            .iter()
            .take(MOST_NAMED)
            .map(name)
            .reduce(|all, name| format!("{all}, {name}"))?;
        let more = if strays.len() > MOST_NAMED {
            " and more"
        } else {
            ""
        };
        Some(format!(
            "saved outside the project, and gone with the cage: {named}{more}; --allow-write FOLDER keeps such files"
        ))
    }
}

/// The files in the cage's memory below these folders. Hidden ones are caches and settings.
fn find(cage: &CageTree, mounts: &[Mount], mut folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_scratch = |path: &Path| {
        let innermost = mounts
            .iter()
            .filter(|mount| path.starts_with(mount.target()))
            .max_by_key(|mount| mount.target().as_os_str().len());
        matches!(innermost, Some(Mount::Scratch { .. }))
    };
    let (mut strays, mut seen) = (Vec::new(), 0);
    while let Some(path) = folders
        .pop()
        .filter(|_| seen < MOST_SEEN && strays.len() <= MOST_NAMED)
    {
        let Some(folder) = is_scratch(&path)
            .then(|| cage.open(&path, OFlags::DIRECTORY).ok())
            .flatten()
        else {
            continue;
        };
        let visible = names(folder.as_fd())
            .into_iter()
            .flatten()
            .filter(|name| !name.as_bytes().starts_with(b"."));
        for name in visible.take(MOST_SEEN) {
            seen += 1;
            let found = fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW);
            match (
                found.map(|found| FileType::from_raw_mode(found.st_mode)),
                path.join(name),
            ) {
                // Go keeps its modules there.
                (Ok(FileType::Directory), path) if !path.ends_with("go/pkg") => folders.push(path),
                (Ok(FileType::RegularFile), path) if is_scratch(&path) => strays.push(path),
                _ => {}
            }
        }
    }
    strays.sort();
    strays.dedup();
    strays
}
