//! The file that `--report` writes.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::summary::{FAILED, Summary, VERSION};
use crate::base::handles::proc_name;

/// The folder is opened before the run, and the file is replaced by a rename after it. So a symlink
/// that the agent plants in the path cannot redirect the write.
pub struct ReportFile {
    folder: File,
    name: OsString,
}

impl ReportFile {
    pub fn prepare(path: &Path) -> Result<Self> {
        let prepare = || -> Result<Self> {
            let path = std::path::absolute(path)?;
            let (folder, name) = path
                .parent()
                .zip(path.file_name())
                .context("it names no file")?;
            ensure!(!path.exists() || path.is_file(), "it is not a regular file");
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
            Ok(Self {
                folder: File::open(folder)?,
                name: name.to_owned(),
            })
        };
        prepare().with_context(|| format!("cannot write the report to {}", path.display()))
    }

    /// A run that could not start has a report too, or an older report would be taken for its own.
    pub fn write(&self, outcome: &Result<Summary>) -> Result<()> {
        match outcome {
            Ok(summary) => self.replace(summary),
            Err(error) => self.replace(
                &json!({"version": VERSION, "status": FAILED, "error": format!("{error:#}")}),
            ),
        }
    }

    fn replace(&self, report: &impl Serialize) -> Result<()> {
        let folder = PathBuf::from(proc_name(&self.folder));
        let text = serde_json::to_string_pretty(report)? + "\n";
        crate::base::dirs::write_private(&folder.join(&self.name), text.as_bytes())
            .context("cannot write the report")
    }
}
