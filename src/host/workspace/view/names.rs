//! What a path in a running cage's folders is: ordinary, guarded or closed to changes.
//!
//! The broker and the patrol share this, since each learns things that the other must know.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{FileType, Stat};

use super::harmless;
use super::plan::Cover;
use super::runners;
use super::survey::{Survey, in_build};
use crate::base::links;
use crate::base::text::printable_path;
use crate::cage::mounts::Access;
use crate::host::git::Repo;
use crate::host::git::roles::Role;
use crate::host::git::settings::Settings;
use crate::policy::{Policy, Treatment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Care {
    Ordinary,
    /// A change is a draft.
    Guarded,
    Refused,
}

/// How the agent left a file with a secret's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Authorship {
    Changing,
    /// With this inode and ctime.
    Left(u64, (i64, u32)),
}

pub struct Names {
    pub(super) policy: Arc<Policy>,
    home: PathBuf,
    pub(super) survey: Arc<Survey>,
    learnt: Mutex<Learnt>,
}

#[derive(Default)]
pub(super) struct Learnt {
    /// The mounts that hide the host's files.
    pub covers: BTreeMap<PathBuf, Cover>,
    /// As [`Survey::implied`], and what links and git configs that have landed since add to it.
    implied: BTreeSet<PathBuf>,
    agents: HashMap<OsString, Authorship>,
}

impl Names {
    pub(super) fn new(
        policy: Arc<Policy>,
        home: PathBuf,
        survey: Arc<Survey>,
        covers: BTreeMap<PathBuf, Cover>,
    ) -> Self {
        let learnt = Learnt {
            covers,
            implied: survey.implied.clone(),
            agents: HashMap::new(),
        };
        Self {
            policy,
            home,
            survey,
            learnt: Mutex::new(learnt),
        }
    }

    pub(super) fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn brokered(&self) -> impl Iterator<Item = &Path> {
        let roots = self.survey.roots.iter();
        roots
            .filter(|root| root.access == Access::Brokered)
            .map(|root| root.path.as_path())
    }

    /// The innermost root that holds `path`, if the broker makes the changes there.
    pub fn brokered_root(&self, path: &Path) -> Option<&Path> {
        let (_, root) = self.survey.root_of(path)?;
        (root.access == Access::Brokered).then_some(&root.path)
    }

    /// For making, changing or removing a file of this kind at `path`.
    pub fn care(&self, path: &Path, kind: FileType) -> Care {
        let treatment = self.policy.treatment(path, kind.is_dir());
        let is_within = |set: &BTreeSet<PathBuf>| {
            !set.is_empty() && path.ancestors().any(|above| set.contains(above))
        };
        if treatment == Treatment::ReadOnly
            || is_within(&self.survey.read_only)
            || harmless::has_no_placeholder(path)
        {
            return Care::Refused;
        }
        // A folder is judged by what is in it.
        if kind.is_dir() {
            return Care::Ordinary;
        }
        match self.git_file(path).map(|file| file.role) {
            // The broker has ways of its own for these, and none of them may have a placeholder.
            Some(role) if role.is_object() && role != Role::Promise => return Care::Refused,
            Some(Role::Cache | Role::Table | Role::Log) => return Care::Refused,
            Some(Role::Temporary | Role::Text | Role::Data | Role::Promise) => {}
            Some(_) if !harmless::by_name(path) => return Care::Guarded,
            _ => {}
        }
        let by_name = match treatment {
            Treatment::Protected => true,
            Treatment::MaskedIfSecret => self.policy.is_protected(path, false),
            // Many packages ship an idle `.env`.
            Treatment::Masked => {
                !self.is_build_output(path) || self.policy.is_protected(path, false)
            }
            Treatment::Ordinary | Treatment::ReadOnly => false,
        };
        let is_implied = || {
            let implied = &self.learnt().implied;
            // Comparing bytes is far quicker than comparing paths, and this runs for every change.
            implied
                .iter()
                .any(|named| is_at_or_below(named, path) || is_at_or_below(path, named))
        };
        match (by_name || is_implied() || runners::would_stand_in(path, &self.policy))
            && !self.is_gits_own(path)
        {
            true => Care::Guarded,
            false => Care::Ordinary,
        }
    }

    /// By the policy's names, or by what git's config or a link says of it.
    pub fn is_protected(&self, path: &Path, is_folder: bool) -> bool {
        let covers =
            |named: &PathBuf| path.starts_with(named) || !is_folder && named.starts_with(path);
        self.policy.is_protected(path, is_folder)
            || self.learnt().implied.iter().any(covers)
            || !is_folder && runners::would_stand_in(path, &self.policy)
    }

    /// Whether git makes this name in its everyday work. What is protected for another reason, such as
    /// an `.envrc` among the refs, is not.
    fn is_gits_own(&self, path: &Path) -> bool {
        let is_git = |name: &&OsStr| name.as_bytes().ends_with(b".git");
        let without_git: PathBuf = path.iter().filter(|name| !is_git(name)).collect();
        harmless::by_name(path)
            && self.policy.treatment(&without_git, false) == Treatment::Ordinary
            && !self.learnt().implied.contains(path)
    }

    /// Whether a link at `path` could bring a protected name into being, as one called `.vscode` would
    /// with a folder that holds a `tasks.json`.
    pub fn may_lead_to_settings(&self, path: &Path, to: &Path) -> bool {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"."));
        let is_to_file = || path.with_file_name("").join(to).is_file();
        harmless::is_in_git(path)
            || self.policy.is_protected(path, true)
            || is_hidden && !self.is_build_output(path) && !is_to_file()
    }

    pub fn is_build_output(&self, path: &Path) -> bool {
        in_build(&self.policy, path)
    }

    /// Whether a mask or another root lies in this folder.
    pub fn has_mount_below(&self, folder: &Path) -> bool {
        let learnt = self.learnt();
        let mut covers = learnt.covers.range(folder.to_owned()..);
        covers
            .next()
            .is_some_and(|(path, _)| path.starts_with(folder))
            || self
                .survey
                .roots
                .iter()
                .any(|root| root.path.starts_with(folder))
    }

    /// Whether a path is in one of the cage's own dependency folders, which the host never gets.
    pub fn is_cages_own(&self, path: &Path) -> bool {
        self.survey
            .cages_own
            .iter()
            .any(|own| path.starts_with(own))
    }

    /// The copy without tokens that the agent sees in place of this git config or reflog.
    pub fn scrubbed(&self, path: &Path) -> Option<PathBuf> {
        match self.learnt().covers.get(path)? {
            Cover::Scrubbed(copy) => Some(copy.clone()),
            _ => None,
        }
    }

    pub fn is_judged_by_content(&self, path: &Path) -> bool {
        harmless::judged_by_content(path)
    }

    /// Whether one of git's own files may get this content without a yes.
    /// `is_new` tells the branches that the run has made.
    pub fn is_harmless(
        &self,
        path: &Path,
        old: Option<&[u8]>,
        new: &[u8],
        is_new: &dyn Fn(&str) -> bool,
    ) -> bool {
        harmless::by_content(path, old, new, &self.survey.repos, is_new)
    }

    /// What the host has at a new protected path while its draft waits.
    pub fn placeholder(&self, path: &Path) -> &'static [u8] {
        harmless::placeholder(path)
    }

    /// Protects what a link or a git config that has just landed points to.
    pub fn learn(&self, path: &Path) {
        let mut named = Vec::from_iter(path.is_symlink().then(|| path.to_owned()));
        named.extend(runners::named_by(path, &self.policy));
        let top = path
            .ancestors()
            .find(|above| above.ends_with(".git"))
            .and_then(Path::parent);
        if let Some(repo) = top
            .filter(|_| path.ends_with("config"))
            .and_then(|top| Repo::at(top).ok()?)
            && let Ok(settings) = Settings::of_repo(&repo, &self.home)
        {
            named.extend(settings.files);
            named.extend(super::repos::hook_places(
                &settings.hook_paths,
                &repo.work_tree,
            ));
        }
        for way in named.iter().map(|path| links::on_host(path)) {
            let found = way.links.into_iter().map(|(link, _)| link).chain([way.end]);
            let is_inside =
                |path: &PathBuf| self.brokered_root(path).is_some_and(|root| root != path);
            self.learnt().implied.extend(found.filter(is_inside));
        }
    }

    /// The work tree that holds `path`, if it belongs to a repository that the owner had at the start.
    pub fn repository_of(&self, path: &Path) -> Option<Repo> {
        let mut above = path
            .ancestors()
            .skip(1)
            .take_while(|above| self.survey.root_of(above).is_some());
        let repo = above.find_map(|folder| Repo::at(folder).ok()?)?;
        self.survey
            .repos
            .iter()
            .any(|known| known.common_dir == repo.common_dir)
            .then_some(repo)
    }

    /// A path as the owner knows it.
    pub fn short(&self, path: &Path) -> String {
        printable_path(
            path.strip_prefix(&self.policy.subject.project)
                .unwrap_or(path),
        )
    }

    pub fn may_be_secret(&self, path: &Path) -> bool {
        let is_named = |is_dir| {
            matches!(
                self.policy.treatment(path, is_dir),
                Treatment::Masked | Treatment::MaskedIfSecret
            )
        };
        is_named(false) || is_named(true)
    }

    /// Tells the patrol that a file is the agent's own, and so no secret from it.
    pub fn note_agents(&self, path: &Path, authorship: Authorship) {
        self.learnt().agents.insert(path.into(), authorship);
    }

    pub(super) fn was_agents(&self, path: &Path) -> bool {
        self.learnt().agents.contains_key(path.as_os_str())
    }

    pub(super) fn is_agents(&self, path: &Path, now: &Stat) -> bool {
        let left = Authorship::Left(now.st_ino, (now.st_ctime, now.st_ctime_nsec as u32));
        let learnt = self.learnt();
        // A folder's ctime changes with its entries, which are judged one by one.
        let is_folder = FileType::from_raw_mode(now.st_mode).is_dir();
        learnt
            .agents
            .get(path.as_os_str())
            .is_some_and(|known| is_folder || [Authorship::Changing, left].contains(known))
    }
}

/// For paths without dots or doubled slashes.
fn is_at_or_below(path: &Path, folder: &Path) -> bool {
    let rest = path
        .as_os_str()
        .as_bytes()
        .strip_prefix(folder.as_os_str().as_bytes());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
}
