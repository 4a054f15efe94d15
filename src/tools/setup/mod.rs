//! Putting the program and its companion files in place, for `blindado setup` and the packages.

mod files;

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use self::files::{Layout, Scope};
use crate::base::atomic::{self, Durability, Mode};
use crate::base::text::printable_path;

/// Root's PATH may not be the one that sudo was given.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

pub struct File {
    path: PathBuf,
    contents: Vec<u8>,
    mode: u32,
}

pub enum Step {
    Create(File),
    Replace(File),
    Remove(PathBuf),
    Run(Vec<String>),
}

impl Layout {
    /// What is still to do to install. `cli` is the source of the manual and the completions.
    pub fn installation(&self, cli: clap::Command) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for file in self.files(cli)? {
            match fs::read(&file.path) {
                Ok(present) if present == file.contents => {}
                Err(error) if error.kind() == ErrorKind::NotFound => steps.push(Step::Create(file)),
                _ => steps.push(Step::Replace(file)),
            }
        }
        // Each can be repeated, so running them always also finishes a setup that failed halfway.
        steps.extend(self.activation().into_iter().map(Step::Run));
        Ok(steps)
    }

    pub fn removal(&self, cli: clap::Command) -> Result<Vec<Step>> {
        let paths = self.files(cli)?.into_iter().map(|file| file.path);
        let present = paths.filter(|path| path.symlink_metadata().is_ok());
        Ok(present.map(Step::Remove).collect())
    }
}

impl Step {
    pub fn carry_out(&self) -> Result<()> {
        match self {
            Self::Create(file) | Self::Replace(file) => file.write(),
            Self::Remove(path) => fs::remove_file(path).map_err(Into::into),
            Self::Run(command) => run(command),
        }
        .with_context(|| format!("cannot {self}"))
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Create(file) => write!(f, "create {}", printable_path(&file.path)),
            Self::Replace(file) => write!(f, "replace {}", printable_path(&file.path)),
            Self::Remove(path) => write!(f, "remove {}", printable_path(path)),
            Self::Run(command) => write!(f, "run {}", command.join(" ")),
        }
    }
}

impl File {
    /// Writes by rename, so that a running program can be replaced.
    fn write(&self) -> Result<()> {
        let folder: &Path = self.path.parent().context("it has no folder")?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(folder)?;
        let mode = Mode::Exactly(self.mode);
        atomic::replace(&self.path, &self.contents, mode, Durability::Synced)
    }
}

fn run(command: &[String]) -> Result<()> {
    let status = std::process::Command::new(&command[0])
        .args(&command[1..])
        .env("PATH", SYSTEM_PATH)
        .status()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
