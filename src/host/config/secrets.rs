//! Reading the owner's secret files, so that their values can be recognised elsewhere.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::base::text;
use crate::policy::Policy;
use crate::policy::secrets::{Known, SIZE_LIMIT};

const FILE_LIMIT: usize = 10_000;

/// A folder stands for the files in it. What cannot be read is left out.
pub fn read_secrets(files: &[PathBuf]) -> Known {
    read(files, |_, bytes| bytes)
}

/// The same, less the values that the owner has marked as for development.
pub fn read_secrets_under(policy: &Policy, files: &[PathBuf]) -> Known {
    read(files, |path, bytes| policy.secret_part(path, bytes))
}

/// A secret file of the project. A link is not followed, since it could lead to any other.
pub fn read_plain(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file =
        fs::File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?);
    file.metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() <= SIZE_LIMIT)?;
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT)
        .read_to_end(&mut bytes)
        .ok()
        .map(|_| bytes)
}

/// What the cage reads in the place of a secret file, if that is more than a notice.
pub fn stand_in(policy: &Policy, path: &Path) -> Option<Vec<u8>> {
    policy
        .has_stand_in(path)
        .then(|| Some(policy.stand_in(path, &read_plain(path)?)))?
}

fn read(files: &[PathBuf], secret_part: impl Fn(&Path, Vec<u8>) -> Vec<u8>) -> Known {
    let mut known = Known::default();
    let mut waiting = files.to_vec();
    for _ in 0..FILE_LIMIT {
        let Some(path) = waiting.pop() else { break };
        match text::read_bytes(&path, SIZE_LIMIT) {
            Ok(bytes) => known.learn(&secret_part(&path, bytes)),
            Err(_) => drop(waiting.splice(..0, children(&path))),
        }
    }
    known
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    real.map(|entry| entry.path()).take(FILE_LIMIT)
}
