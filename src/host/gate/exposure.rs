//! A secret that one run has read closes the runs that could get it from there.
//!
//! Such a run leaves a mark in the project's state. The mark closes every later run with the same agent's state,
//! and, for a live run, every run beside it.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Gate, lock};
use crate::base::{dirs, text};
use crate::host::runs::Run;

const FOLDER: &str = "exposed";

/// What a run shares with others.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sharing {
    /// The name of its agent's lasting state.
    pub state: Option<String>,
    /// Whether its writes reach the project at once.
    pub is_live: bool,
}

#[derive(Deserialize, Serialize)]
struct Mark {
    version: u32,
    cause: String,
    sharing: Sharing,
}

#[derive(Default)]
pub(super) struct Exposure {
    own: OnceLock<(PathBuf, Sharing)>,
    /// The marks that were looked at, and those among them that this run inherited.
    seen: Mutex<(Vec<PathBuf>, Vec<PathBuf>)>,
    started: OnceLock<SystemTime>,
}

/// Forgets that any state of this project was exposed. Returns how many marks there were.
pub fn forgive(project_state: &Path) -> std::io::Result<usize> {
    let marks = Vec::from_iter(marks_in(&project_state.join(FOLDER)));
    marks
        .iter()
        .try_for_each(std::fs::remove_file)
        .map(|()| marks.len())
}

fn marks_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "json"))
}

impl Gate {
    /// Called before the command starts.
    pub fn share(&self, project_state: &Path, sharing: Sharing) {
        let _ = (
            self.exposure.own.set((project_state.join(FOLDER), sharing)),
            self.exposure.started.set(SystemTime::now()),
        );
        self.heed_marks();
    }

    fn own_mark(&self) -> Option<(PathBuf, &Sharing)> {
        let (folder, sharing) = self.exposure.own.get()?;
        Some((folder.join(format!("{}.json", self.run.id)), sharing))
    }

    pub(super) fn leave_mark(&self, cause: &str) {
        let Some((path, sharing)) = self
            .own_mark()
            .filter(|(_, sharing)| sharing.is_live || sharing.state.is_some())
        else {
            return;
        };
        let mark = Mark {
            version: 1,
            cause: cause.into(),
            sharing: sharing.clone(),
        };
        let write = || {
            dirs::create_private(path.parent().unwrap_or(&path))?;
            dirs::write_private(&path, &serde_json::to_vec(&mark)?)
        };
        if let Err(error) = write() {
            text::warn(format!(
                "later runs cannot be told that this one read a secret: {error:#}"
            ));
        }
    }

    /// The owner has said that this run may go on, and so may the ended runs whose state it has.
    pub(super) fn lift_marks(&self) {
        let closing = std::mem::take(&mut lock(&self.exposure.seen).1);
        for path in closing
            .into_iter()
            .chain(self.own_mark().map(|(path, _)| path))
        {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Closes this run for each new mark that concerns it. Without a mark, this is one failed `open`.
    pub(super) fn heed_marks(&self) {
        let Some((own, sharing)) = self.own_mark() else {
            return;
        };
        for path in marks_in(own.parent().unwrap_or(&own)).filter(|path| *path != own) {
            if lock(&self.exposure.seen).0.contains(&path) {
                continue;
            }
            let id = path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let mark = text::read(&path, 1 << 20)
                .ok()
                .and_then(|text| serde_json::from_str::<Mark>(&text).ok());
            let other = id.parse().ok().map(|id| Run {
                dir: self
                    .run
                    .dir
                    .with_file_name(path.file_stem().unwrap_or_default()),
                id,
            });
            let is_new = path
                .metadata()
                .and_then(|found| found.modified())
                .ok()
                .as_ref()
                >= self.exposure.started.get();
            let is_beside = is_new || other.is_some_and(|run| run.is_active());
            let cause = match &mark {
                Some(mark)
                    if mark.sharing.state.is_some() && mark.sharing.state == sharing.state =>
                {
                    Some(format!(
                        "the agent's state may hold a secret from run {id} ({}; see `blindado state clear`)",
                        mark.cause
                    ))
                }
                Some(mark) if mark.sharing.is_live && is_beside => Some(format!(
                    "the live run {id} beside this one has a secret ({})",
                    mark.cause
                )),
                Some(_) => None,
                None => Some(format!(
                    "run {id} has left a mark of a secret that cannot be read (see `blindado state clear`)"
                )),
            };
            let is_inherited = !is_beside
                && mark
                    .as_ref()
                    .is_none_or(|mark| mark.sharing.state == sharing.state);
            if mark.is_some_and(|mark| mark.sharing.state.is_none()) && !is_beside {
                let _ = std::fs::remove_file(&path);
            }
            lock(&self.exposure.seen).0.push(path.clone());
            if let Some(cause) = cause {
                lock(&self.exposure.seen)
                    .1
                    .extend(is_inherited.then_some(path));
                self.expose(cause);
            }
        }
    }
}
