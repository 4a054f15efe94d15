//! The journal of what the agent did to the host's files.
//!
//! The `recorder` writes it while the supervisor makes each change. `fold` turns it into the run's
//! changes, whether the run ended or was killed.

mod aliases;
mod fold;
mod moves;
mod placing;
mod recorder;
mod writers;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::aliases::Aliases;
pub use self::fold::{Folded, fold};
pub use self::recorder::{Recorder, unknown};
use super::node::Node;
use crate::host::runs::Run;

/// The file starts with this, from its first entry on.
const HEADER: &[u8] = b"blindado journal 1\n";

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(with = "crate::base::os_path")]
    path: PathBuf,
    step: Step,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// What stood at the path before the agent changed it, for the first time or for the first time
    /// since someone else did. It is written before the change is made.
    Found(Option<Node>),
    /// What the agent left there.
    Left(Option<Node>),
    /// The path has a draft, which replaces any earlier one.
    Draft(Draft),
    /// Its draft has landed, or was dropped.
    Settled,
    /// This version of a protected file needs no further yes.
    Accepted(Option<Node>),
    /// A ref or an index of this git folder, which the judge has passed, goes from one version to the other.
    Moved(std::ffi::OsString, Option<Node>, Option<Node>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    /// Its name in the run's [`drafts`] folder. A draft that deletes the file has none.
    pub file: Option<u32>,
    /// What the host had when the draft began.
    pub base: Option<Node>,
    /// The empty file that was made for the draft to be mounted on.
    pub placeholder: Option<Node>,
    /// It is a git config that the agent saw without its tokens.
    pub is_scrubbed: bool,
    /// It holds refs, or is an index.
    pub is_pointer: bool,
}

pub fn file(run: &Run) -> PathBuf {
    run.dir.join("steps")
}

pub fn drafts(run: &Run) -> PathBuf {
    run.dir.join("drafts")
}

struct Journal {
    file: File,
    /// The entries that are not yet in the file, each after its length as a little-endian `u32`.
    unwritten: Vec<u8>,
    is_empty: bool,
}

impl Journal {
    fn create(run: &Run) -> io::Result<Self> {
        let mut options = File::options();
        options.append(true).create_new(true).mode(0o600);
        Ok(Self {
            file: options.open(file(run))?,
            unwritten: Vec::new(),
            is_empty: true,
        })
    }

    fn add(&mut self, path: &std::path::Path, step: Step) -> io::Result<()> {
        let path = path.to_owned();
        let entry = postcard::to_stdvec(&Entry { path, step }).map_err(io::Error::other)?;
        if std::mem::take(&mut self.is_empty) {
            self.unwritten.extend(HEADER);
        }
        self.unwritten.extend((entry.len() as u32).to_le_bytes());
        self.unwritten.extend(entry);
        Ok(())
    }

    /// After a failure, the next call goes on where this one stopped.
    fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
        }
        Ok(())
    }
}

/// The entries up to the first that a crash cut short.
fn entries(bytes: &[u8]) -> anyhow::Result<impl Iterator<Item = Entry>> {
    let known = bytes.starts_with(HEADER) || HEADER.starts_with(bytes);
    anyhow::ensure!(known, "its journal is damaged, or from a later blindado");
    let mut rest = bytes.get(HEADER.len()..).unwrap_or_default();
    Ok(std::iter::from_fn(move || {
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        postcard::from_bytes(rest.split_off(..length as usize)?).ok()
    }))
}
