//! The folder that each run keeps in the state directory: `projects/<hash>/runs/<id>/`.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};

use crate::base::dirs::{self, Dirs};

const UNSTARTED: &str = "unstarted";
const AUXILIARY: &str = "auxiliary";

/// UTC date, time with milliseconds, and a random tail: `20260131-093000123-ab12`. Sorts by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct RunId(String);

impl RunId {
    fn new() -> Self {
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let digits: String = now.chars().filter(char::is_ascii_digit).collect();
        Self(format!(
            "{}-{}-{}",
            &digits[..8],
            &digits[8..],
            crate::base::token::random(2)
        ))
    }

    /// Its last part, which is random.
    pub fn suffix(&self) -> &str {
        self.0.rsplit('-').next().unwrap_or(&self.0)
    }
}

impl FromStr for RunId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = text.len() == 23 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        ensure!(
            valid,
            "`{text}` is not a run id; `blindado runs` lists them"
        );
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub dir: PathBuf,
}

/// Marks a run as in progress until it is dropped or its process dies.
pub struct Active(#[allow(dead_code, reason = "held for its lock")] File);

impl Run {
    pub fn create(dirs: &Dirs, project: &Path) -> Result<(Self, Active)> {
        let id = RunId::new();
        let dir = dirs.project_state(project).join("runs").join(&id.0);
        dirs::create_private(&dir)?;
        let lock = File::open(&dir)?;
        flock(&lock, FlockOperation::LockExclusive)?;
        Ok((Self { id, dir }, Active(lock)))
    }

    /// Whether the process that made this run is still at work on it.
    pub fn is_active(&self) -> bool {
        File::open(&self.dir)
            .is_ok_and(|dir| flock(&dir, FlockOperation::NonBlockingLockShared).is_err())
    }

    /// Keeps this run from being taken for its project's last one, and lets `tag` find it.
    pub fn mark_auxiliary(&self, tag: &str) -> Result<()> {
        Ok(fs::write(self.dir.join(AUXILIARY), tag)?)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        fs::read_to_string(self.dir.join(AUXILIARY)).is_ok_and(|found| found == tag)
    }

    /// One project's runs, oldest first.
    pub fn of_project(dirs: &Dirs, project: &Path) -> Result<Vec<Self>> {
        Self::under(&dirs.project_state(project))
    }

    /// Every project's runs, oldest first.
    pub fn all(dirs: &Dirs) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        for project in children(&dirs.state.join("projects"))? {
            runs.extend(Self::under(&project)?);
        }
        runs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(runs)
    }

    /// The named run, of any project, or else this project's last one.
    pub fn find(dirs: &Dirs, project: &Path, id: Option<&RunId>) -> Result<Self> {
        let found = match id {
            Some(id) => Self::all(dirs)?.into_iter().find(|run| run.id == *id),
            None => Self::of_project(dirs, project)?
                .into_iter()
                .rfind(|run| !run.dir.join(AUXILIARY).exists()),
        };
        match (found, id) {
            (Some(run), _) => Ok(run),
            (None, Some(id)) => bail!("there is no run {id}; `blindado runs` lists them"),
            (None, None) => bail!("{} has no runs yet", project.display()),
        }
    }

    /// Where its masks and overlays are. That is a link if the state folder cannot hold an overlay.
    pub fn view_folder(&self) -> PathBuf {
        let view = self.dir.join("view");
        view.read_link().unwrap_or(view)
    }

    /// Notes that the command never ran.
    pub fn mark_unstarted(&self) {
        let _ = std::fs::write(self.dir.join(UNSTARTED), "");
    }

    /// Whether `diff` and the like may take this for the project's last run.
    pub fn counts_as_last(&self) -> bool {
        !self.dir.join(AUXILIARY).exists() && !self.dir.join(UNSTARTED).exists()
    }

    /// The runs of this run's project, oldest first.
    pub fn siblings(&self) -> Result<Vec<Self>> {
        Self::under(self.dir.ancestors().nth(2).unwrap_or(&self.dir))
    }

    /// The runs in one project's state folder, oldest first.
    pub fn under(project_state: &Path) -> Result<Vec<Self>> {
        let run = |dir: PathBuf| {
            Some(Self {
                id: dir.file_name()?.to_str()?.parse().ok()?,
                dir,
            })
        };
        let mut runs: Vec<_> = children(&project_state.join("runs"))?
            .into_iter()
            .filter_map(run)
            .collect();
        runs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(runs)
    }
}

/// The lock of `run --lock`, or none while another process holds it.
pub fn lock_project(dirs: &Dirs, project: &Path) -> Result<Option<Active>> {
    Ok(dirs::try_lock(&dirs.project_state(project).join("lock"))?.map(Active))
}

fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => listing
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {}", dir.display())),
    }
}
