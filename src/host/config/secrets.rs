//! Reading the owner's secret files, so that their values can be recognised elsewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::text;
use crate::policy::secrets::{Known, SIZE_LIMIT};

const FILE_LIMIT: usize = 10_000;

/// A folder stands for the files in it. What cannot be read is left out.
pub fn read_secrets(files: &[PathBuf]) -> Known {
    let mut known = Known::default();
    let mut waiting = files.to_vec();
    for _ in 0..FILE_LIMIT {
        let Some(path) = waiting.pop() else { break };
        match text::read_bytes(&path, SIZE_LIMIT) {
            Ok(bytes) => known.learn(&bytes),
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
