//! The read-only, live and staged views of the project.

pub mod added;
mod apart;
mod cache;
mod dependencies;
mod git_files;
mod git_inside;
mod guard;
mod harmless;
mod history;
mod masks;
mod names;
mod pins;
mod plan;
mod repos;
mod roots;
pub mod runners;
mod search;
mod sources;
mod staged;
mod survey;
mod vendored;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

pub use self::apart::Apart;
pub use self::git_files::GitFile;
use self::git_inside::GitInside;
pub use self::guard::{CageTree, EndsTheCage, Guard, Renames};
pub use self::names::{Authorship, Care, Names};
pub use self::pins::pinned_in;
use self::plan::{Cover, Planner};
use self::repos::Repos;
pub use self::survey::in_build;
use self::survey::{Cause, Survey};
pub use self::walk::open_plain;
use crate::base::dirs::Dirs;
use crate::base::text::printable_path;
use crate::cage::Watch;
use crate::cage::mounts::{Access, Mount};
use crate::host::runs::Run;
use crate::policy::Policy;
use crate::policy::sections::workspace::Dependencies;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    ReadOnly,
    Live,
    Staged,
}

/// A host folder that the agent may change: the project, or a git folder of its that lies outside.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Tree {
    pub root: PathBuf,
    /// In a staged run, the overlay's store; the agent's changes are in its `upper` folder.
    pub store: Option<PathBuf>,
}

pub struct View {
    pub kind: Kind,
    pub trees: Vec<Tree>,
    /// The files and folders whose content the agent does not get. They never count as changed.
    pub masked: Vec<PathBuf>,
    /// Paths that are protected for what git's config says of them, such as `core.hooksPath`.
    pub protected: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Settings for git in the cage.
    pub git_config: Vec<(String, String)>,
    pub warnings: Vec<String>,
    /// Files outside the masks whose secret values are to be recognised.
    pub known: Vec<PathBuf>,
    /// For a run with a checkout of its own.
    pub apart: Option<Apart>,
    /// The files that hold git's settings.
    git_files: Vec<Mount>,
    dir: PathBuf,
    covers: BTreeMap<PathBuf, Cover>,
    survey: Arc<Survey>,
    scrubbed: Vec<PathBuf>,
}

impl View {
    /// Walks the project once. Writes only into the run's folder and the project's state, and
    /// nothing at all without a run, as for `--dry-run`. Leaves no thread running. With `base`, the
    /// project is shown as a checkout that rests on that folder.
    pub fn prepare(
        dirs: &Dirs,
        policy: &Policy,
        run: Option<&Run>,
        kind: Kind,
        base: Option<PathBuf>,
    ) -> Result<Self> {
        let (mut survey, repos) = examine_all(dirs, policy, kind, run.is_some())?;
        if kind == Kind::Staged {
            staged::check(&mut survey)?;
        }
        let project = &policy.subject.project;
        let dir = match run {
            Some(run) if kind == Kind::Staged => staged::place(run, &mut survey.warnings)?,
            Some(run) => run.view_folder(),
            None => dirs.project_state(project).join("runs/RUN/view"),
        };
        let apart = base
            .map(|base| Apart::new(policy, &mut survey, base, &dir))
            .transpose()?;
        let planner = Planner {
            apart: apart.as_ref(),
            policy,
            survey: &survey,
            repos: &repos,
            kind,
            dir: dir.clone(),
            is_dry: run.is_none(),
        };
        let mut plan = planner.plan()?;
        let dependencies = apart.iter().flat_map(|apart| &apart.dependencies);
        let uncommitted: Vec<_> = policy
            .allowed_secrets
            .iter()
            .chain(dependencies)
            .cloned()
            .collect();
        let git = GitInside::new(&dirs.home, &survey, &repos, &uncommitted);
        let git_files = git
            .mounts
            .iter()
            .filter(|_| apart.is_some())
            .cloned()
            .collect();
        plan.mounts.extend(git.mounts);
        let is_apart = policy.sections.workspace.dependencies == Dependencies::Cage
            && kind != Kind::ReadOnly
            && apart.is_none();
        if is_apart && run.is_some() {
            let passing = (!policy.allowed_secrets.is_empty()).then(|| dir.join("dependencies"));
            let mounts = dependencies::mounts(dirs, policy, &mut survey, passing.as_deref())?;
            plan.mounts.retain(|mount| {
                !mounts
                    .iter()
                    .any(|own| mount.target().starts_with(own.target()))
            });
            plan.covers
                .retain(|path, _| !mounts.iter().any(|own| path.starts_with(own.target())));
            survey.cages_own = mounts.iter().map(|own| own.target().to_owned()).collect();
            plan.mounts.extend(mounts);
        }
        let mut warnings = std::mem::take(&mut survey.warnings);
        let mut known = survey.readable_secrets.clone();
        if run.is_some() {
            warnings.extend(readable_warnings(
                dirs, policy, &survey, &repos, &mut known,
            )?);
        }
        warnings.extend(committed_warning(project, &found(&survey, &repos)));
        let allowed = policy
            .allowed_secrets
            .iter()
            .filter(|secret| survey.root_of(secret).is_some());
        Ok(Self {
            kind,
            trees: plan.trees,
            masked: survey.masked.keys().chain(allowed).cloned().collect(),
            protected: survey.implied.iter().cloned().collect(),
            mounts: plan.mounts,
            git_config: git.overrides,
            warnings,
            known,
            apart,
            git_files,
            dir,
            covers: plan.covers,
            survey: Arc::new(survey),
            scrubbed: repos.scrubbed.into_keys().collect(),
        })
    }

    /// For a checkout: its overlay, that of its git folder, and git's settings.
    pub fn mounts_for_git(&self) -> Vec<Mount> {
        let roots = self
            .apart
            .iter()
            .flat_map(|apart| [&apart.repo.work_tree, &apart.repo.common_dir]);
        let overlay = |root: &PathBuf| {
            self.mounts
                .iter()
                .find(|mount| matches!(mount, Mount::Overlay { target, .. } if target == root))
        };
        roots
            .filter_map(overlay)
            .chain(&self.git_files)
            .cloned()
            .collect()
    }

    /// Leaves out the mounts that a checkout has no place for.
    pub fn fit(&self, mounts: &mut Vec<Mount>) {
        self.apart.iter().for_each(|apart| apart.fit(mounts));
    }

    pub fn manifests(&self) -> &[PathBuf] {
        &self.survey.manifests
    }

    /// The masked files and folders that hold the owner's secrets.
    pub fn secrets(&self) -> Vec<PathBuf> {
        self.survey.secrets().cloned().collect()
    }

    /// The work folders of a staged view's overlays. Drop them when the cage has ended.
    pub fn work_folders(&self) -> WorkFolders {
        let stores = self.trees.iter().filter_map(|tree| tree.store.as_ref());
        WorkFolders(stores.map(|store| store.join("work")).collect())
    }

    /// The host's files and folders in which the supervisor makes the agent's changes.
    pub fn brokered(&self) -> Vec<PathBuf> {
        let roots = self
            .survey
            .roots
            .iter()
            .filter(|root| root.access == Access::Brokered);
        roots.map(|root| root.path.clone()).collect()
    }

    /// The cage's calls that the supervisor has to see.
    pub fn watch(&self) -> Watch {
        match self.kind {
            _ if !self.brokered().is_empty() => Watch::Changes,
            Kind::Staged => Watch::Renames,
            _ => Watch::Nothing,
        }
    }

    pub fn names(&self, dirs: &Dirs, policy: Arc<Policy>) -> Arc<Names> {
        Arc::new(Names::new(
            policy,
            dirs.home.clone(),
            self.survey.clone(),
            self.covers.clone(),
        ))
    }
}

/// Unlocks them when dropped, so that a launch that fails leaves none that its owner cannot remove.
pub struct WorkFolders(Vec<PathBuf>);

impl Drop for WorkFolders {
    fn drop(&mut self) {
        for work in &self.0 {
            crate::base::dirs::unlock_overlay_work(work);
        }
    }
}

fn examine_all(
    dirs: &Dirs,
    policy: &Policy,
    kind: Kind,
    remember: bool,
) -> Result<(Survey, Repos)> {
    let mut warnings = Vec::new();
    let roots = roots::choose(dirs, policy, kind, &mut warnings)?;
    let (mut survey, repos) = examine(dirs, policy, roots, kind, remember)?;
    survey.warnings.splice(..0, warnings);
    Ok((survey, repos))
}

fn examine(
    dirs: &Dirs,
    policy: &Policy,
    roots: Vec<survey::Root>,
    kind: Kind,
    remember: bool,
) -> Result<(Survey, Repos)> {
    let mut survey = Survey::take(dirs, policy, roots, remember)?;
    let mut repos = Repos::examine(dirs, &mut survey);
    // A mount would keep a live run from reinstalling the package, whose keys are public anyway.
    let is_needed = |path: &Path, cause: Cause| {
        (cause != Cause::Packaged || kind != Kind::Live)
            && !policy
                .allowed_secrets
                .iter()
                .any(|secret| path.starts_with(secret))
    };
    for (path, cause) in std::mem::take(&mut survey.masked) {
        if is_needed(&path, cause) && !survey.is_masked(&path) {
            survey.masked.insert(path, cause);
        }
    }
    repos.find_tracked(&mut survey, &policy.allowed_secrets);
    Ok((survey, repos))
}

/// A secret file or folder that a cage would mask.
#[derive(Clone, Debug, serde::Serialize)]
pub struct FoundSecret {
    pub path: PathBuf,
    /// git tracks it, so its committed content can be read in spite of the mask.
    pub committed: bool,
}

/// The secrets in the project, and in the other folders that the policy shows.
pub fn secrets_found(dirs: &Dirs, policy: &Policy) -> Result<Vec<FoundSecret>> {
    let (survey, repos) = examine_all(dirs, policy, Kind::ReadOnly, false)?;
    Ok(found(&survey, &repos))
}

fn found(survey: &Survey, repos: &Repos) -> Vec<FoundSecret> {
    let found = |path: &PathBuf| FoundSecret {
        path: path.clone(),
        committed: repos.is_tracked(path),
    };
    survey.secrets().map(found).collect()
}

/// What the owner has not yet been told of the secrets that cannot be masked. Adds those of the history to `known`.
fn readable_warnings(
    dirs: &Dirs,
    policy: &Policy,
    survey: &Survey,
    repos: &Repos,
    known: &mut Vec<PathBuf>,
) -> Result<Vec<String>> {
    let (project, state) = (
        &policy.subject.project,
        dirs.project_state(&policy.subject.project),
    );
    let name = |path: &PathBuf| printable_path(path.strip_prefix(project).unwrap_or(path));
    let mut notes = Vec::from_iter(known.iter().take(20).map(|path| {
        format!("{} holds a credential, and stays readable since git tracks it or a tool needs it; move the credential out", name(path))
    }));
    if let Some(repo) = survey.repos.iter().find(|repo| repo.work_tree == *project) {
        let (names, store) = history::secrets_in(repo, policy, &state)?;
        let is_news = |name: &&String| {
            !repos.is_tracked(&project.join(name)) && !known.contains(&project.join(name))
        };
        notes.extend(names.iter().filter(is_news).take(20).map(|name| {
            format!("{} was once committed, so the agent can read it from git's history; replace its secrets", crate::base::text::printable(name))
        }));
        known.extend((!names.is_empty()).then_some(store));
    }
    crate::base::once::untold(&state.join("told"), &notes)
}

fn committed_warning(project: &Path, secrets: &[FoundSecret]) -> Option<String> {
    let mut committed = secrets.iter().filter(|secret| secret.committed);
    let name = |secret: &FoundSecret| {
        printable_path(secret.path.strip_prefix(project).unwrap_or(&secret.path))
    };
    let names = committed
        .by_ref()
        .take(3)
        .map(name)
        .reduce(|names, name| format!("{names}, {name}"))?;
    let more = match committed.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "masked, but committed, so the agent can read it from git's history: {names}{more}"
    ))
}
