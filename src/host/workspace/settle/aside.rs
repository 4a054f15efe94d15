//! The protected files that a live run of blindado 0.1 moved out of the project.
//!
//! `view/aside/<n>` is a file or a link, and the link `view/aside/<n>.from` holds the path that it had.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::host::runs::Run;

pub struct SetAside {
    pub path: PathBuf,
    /// Where it is now, inside the run's folder.
    pub kept_at: PathBuf,
}

/// Oldest first.
pub fn set_aside(run: &Run) -> Result<Vec<SetAside>> {
    let dir = run.dir.join("view/aside");
    let Ok(version) = std::fs::read_to_string(dir.join("version")) else {
        return Ok(Vec::new());
    };
    ensure!(
        version == "1\n",
        "{} was written by another version of blindado",
        dir.display()
    );
    let entry = |number: usize| {
        let kept_at = dir.join(number.to_string());
        let path = kept_at.with_extension("from").read_link().ok()?;
        Some(SetAside { path, kept_at })
    };
    Ok((0..)
        .map_while(entry)
        .filter(|entry| entry.kept_at.symlink_metadata().is_ok())
        .collect())
}
