//! The grants that last: a project's, and those for every project. Both are in the state folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::base::dirs::{self, Dirs};
use crate::base::text;
use crate::policy::config_file::MAX_BYTES;
use crate::policy::{Grant, Policy};

const VERSION: u32 = 1;
const NAME: &str = "grants.json";

#[derive(Default, Deserialize, Serialize)]
pub struct Kept {
    version: u32,
    pub granted: Vec<Grant>,
    /// What the owner does not want to be asked about again.
    pub refused: Vec<Grant>,
}

#[derive(Clone)]
pub struct File(PathBuf);

impl File {
    pub fn of_project(dirs: &Dirs, project: &Path) -> Self {
        Self(dirs.project_state(project).join(NAME))
    }

    pub fn of_all(dirs: &Dirs) -> Self {
        Self(dirs.state.join(NAME))
    }

    pub fn read(&self) -> Result<Kept> {
        let unusable = || {
            format!(
                "cannot use {}; mend it, or delete it to be asked afresh",
                self.0.display()
            )
        };
        let kept: Kept = match text::read(&self.0, MAX_BYTES) {
            Err(error) if text::is_not_found(&error) => return Ok(Kept::default()),
            text => serde_json::from_str(&text?).with_context(unusable)?,
        };
        ensure!(kept.version == VERSION, unusable());
        Ok(kept)
    }

    /// Keeps a yes or a no, or with none forgets the answer. Returns whether there was one before.
    pub fn answer(&self, grant: &Grant, is_granted: Option<bool>) -> Result<bool> {
        let folder = self.0.parent().context("no folder")?;
        dirs::create_private(folder)?;
        let lock = std::fs::File::create(self.0.with_extension("lock"))?;
        lock.lock()?;
        let mut kept = Kept {
            version: VERSION,
            ..self.read()?
        };
        let was_known = kept.granted.contains(grant) || kept.refused.contains(grant);
        for (list, wanted) in [(&mut kept.granted, true), (&mut kept.refused, false)] {
            list.retain(|known| known != grant);
            list.extend((is_granted == Some(wanted)).then(|| grant.clone()));
        }
        dirs::save_private(&self.0, &serde_json::to_vec_pretty(&kept)?)?;
        Ok(was_known)
    }
}

/// Adds the lasting grants that hold from a run's start. A port is published once its server is there,
/// and a run moves up once it has something to publish; both happen only at a terminal.
pub(super) fn apply(dirs: &Dirs, policy: &mut Policy) -> Result<()> {
    for file in [
        File::of_all(dirs),
        File::of_project(dirs, &policy.subject.project),
    ] {
        for grant in file.read()?.granted {
            let holds = match &grant {
                Grant::Publish(_) | Grant::Publicador => false,
                Grant::Host(_) | Grant::Repository(_) | Grant::Binding { .. } => {
                    policy.configured_hosts
                }
                Grant::HostPort(port) => policy.configured_hosts && !policy.publish.contains(port),
                Grant::Read(path) => {
                    path.canonicalize().is_ok_and(|real| real == *path)
                        && !policy.subject.project.starts_with(path)
                }
                Grant::Signing | Grant::Tool(_) | Grant::Development { .. } => true,
            };
            if holds {
                policy
                    .extend(&grant)
                    .with_context(|| format!("the grant {grant} in {}", file.0.display()))?;
            }
        }
    }
    Ok(())
}
