//! This project's memory and conversations. The host's are copied into the cage at each start, without
//! their secrets. The cage's go back only by `blindado state export`.

mod bring;
mod export;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use export::Change;

use crate::base::dirs::write_private;
use crate::base::folder::Folder;
use crate::base::text;
use crate::host::agents::state::State;

const VERSION: u32 = 1;
/// The largest conversation, and the largest file of memory.
const MAX_CONVERSATION: u64 = 256 << 20;
const MAX_MEMORY: u64 = 1 << 20;

pub struct History {
    /// The owner's folder of Claude Code, and the one that stands in for it.
    owners: PathBuf,
    cages: Folder,
    /// The project's folder in both, and that of the current folder if it is another.
    places: Vec<PathBuf>,
    record: Record,
    record_path: PathBuf,
}

/// The files that were last the same on both sides.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    files: BTreeMap<PathBuf, Copied>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Copied {
    /// When the host's file was last changed.
    modified: SystemTime,
    /// Of the cage's copy.
    length: u64,
    sha256: String,
}

impl History {
    pub(in crate::host::agents) fn open(state: &State, project: &Path, cwd: &Path) -> Result<Self> {
        let record_path = state.record("history.json");
        let record = text::read(&record_path, 16 << 20).ok();
        let mut places = Vec::from([project, cwd].map(place));
        places.dedup();
        Ok(Self {
            owners: state.owners.clone(),
            cages: Folder::open(&state.on_host)?,
            places,
            record: record
                .and_then(|text| serde_json::from_str(&text).ok())
                .unwrap_or_default(),
            record_path,
        })
    }

    fn note_copy(&mut self, path: &Path, modified: SystemTime, cages: &[u8]) {
        let (length, sha256) = (cages.len() as u64, crate::base::token::sha256(cages));
        (self.record.files).insert(
            path.to_owned(),
            Copied {
                modified,
                length,
                sha256,
            },
        );
    }

    fn save(&mut self) -> Result<()> {
        self.record.version = VERSION;
        write_private(&self.record_path, &serde_json::to_vec(&self.record)?)
    }
}

/// Where Claude Code keeps what belongs to a folder. It shortens a long name, and adds a hash.
fn place(folder: &Path) -> PathBuf {
    let units: Vec<u16> = folder.to_string_lossy().encode_utf16().collect();
    let plain = |unit: &u16| u8::try_from(*unit).ok().filter(u8::is_ascii_alphanumeric);
    let mut name = String::from_iter(units.iter().map(|unit| plain(unit).map_or('-', char::from)));
    if name.len() > 200 {
        let hash = (units.iter()).fold(0i32, |hash, &unit| {
            hash.wrapping_mul(31).wrapping_add(unit.into())
        });
        let rests = std::iter::successors(Some(hash.unsigned_abs()), |rest| {
            (*rest >= 36).then_some(rest / 36)
        });
        let digits = Vec::from_iter(rests.filter_map(|rest| char::from_digit(rest % 36, 36)));
        name = format!(
            "{}-{}",
            &name[..200],
            String::from_iter(digits.iter().rev())
        );
    }
    Path::new("projects").join(name)
}

fn is_conversation(path: &Path) -> bool {
    path.extension() == Some("jsonl".as_ref())
}

fn is_memory(path: &Path) -> bool {
    path.extension() == Some("md".as_ref())
        && path
            .parent()
            .is_some_and(|folder| folder.ends_with("memory"))
}
