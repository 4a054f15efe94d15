//! What the folders that a cage shows hold: secrets, protected names and repositories.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rustix::fs::FileType;

use super::cache::{Cache, CacheFile, Stamp};
use super::harmless;
use super::vendored::is_installed;
use super::walk::{Notable, Walk, Walked};
use crate::base::dirs::Dirs;
use crate::base::{links, text};
use crate::cage::mounts::Access;
use crate::host::git::Repo;
use crate::policy::secrets;
use crate::policy::{Policy, Treatment};

/// A host file or folder that the cage shows.
#[derive(Clone, Debug)]
pub struct Root {
    pub path: PathBuf,
    pub access: Access,
    /// The project or its git folder, as opposed to a path that the policy adds.
    pub is_tree: bool,
}

/// Why something is masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Secret,
    /// A key that came with an installed package.
    Packaged,
    /// A socket or a pipe, with a host process behind it, or a folder that cannot be searched.
    Unknown,
}

#[derive(Default)]
pub struct Survey {
    pub roots: Vec<Root>,
    pub masked: BTreeMap<PathBuf, Cause>,
    /// What the policy protects by name.
    pub protected: BTreeSet<PathBuf>,
    /// What is protected for what git's config or a link says of it. It need not exist.
    pub implied: BTreeSet<PathBuf>,
    pub read_only: BTreeSet<PathBuf>,
    /// The files that have a key's name, and held none at the start.
    pub key_like: Vec<PathBuf>,
    /// The files whose content may make them secret, until they have been searched.
    pub searched: Vec<PathBuf>,
    /// The files that hold a secret and are not masked.
    pub readable_secrets: Vec<PathBuf>,
    /// The secrets by name that are committed among the tests, and so not masked.
    pub fixtures: BTreeSet<PathBuf>,
    /// The folders in the project that the cage has its own of.
    pub cages_own: Vec<PathBuf>,
    pub manifests: Vec<PathBuf>,
    pub repos: Vec<Repo>,
    /// Every folder, and its stamp if that would show any later change.
    pub folders: Vec<(PathBuf, Option<Stamp>)>,
    pub mount_points: Vec<PathBuf>,
    /// Folders whose user or group is not their tree's.
    pub foreign: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Survey {
    /// With `remember`, the walk is cached for the next one.
    pub fn take(dirs: &Dirs, policy: &Policy, roots: Vec<Root>, remember: bool) -> Result<Self> {
        let mut survey = Self {
            roots: roots.clone(),
            ..Self::default()
        };
        let all: Vec<_> = roots.iter().map(|root| root.path.as_path()).collect();
        let folders = roots.iter().filter(|root| root.path.is_dir());
        for root in folders.clone() {
            let file = CacheFile::of(dirs, policy, &root.path);
            let records = file.load().unwrap_or_default();
            let (cache, inodes) = (&Cache::parse(&records), &HashSet::new());
            let walked = Walk {
                policy,
                root: &root.path,
                skip: &all,
                cache,
                inodes,
            }
            .run()?;
            if remember {
                // A cache that cannot be written only makes the next start slower.
                let _ = file.save(&walked.folders);
            }
            survey.absorb(policy, root, walked, file.started);
        }
        survey.readable_secrets = super::search::run(dirs, policy, &mut survey, remember);
        for file in survey
            .protected
            .iter()
            .chain(&survey.manifests)
            .flat_map(|file| super::runners::named_by(file, policy))
            .collect::<Vec<_>>()
        {
            survey.imply(&file);
        }
        survey.find_hard_links(policy, folders.map(|root| root.path.as_path()), &all)?;
        Ok(survey)
    }

    /// The innermost root that holds `path`, and its place among the roots.
    pub fn root_of(&self, path: &Path) -> Option<(usize, &Root)> {
        let holding = self
            .roots
            .iter()
            .enumerate()
            .filter(|(_, root)| path.starts_with(&root.path));
        holding.max_by_key(|(_, root)| root.path.as_os_str().len())
    }

    /// The innermost repository whose work tree holds `path`.
    pub fn repo_of(&self, path: &Path) -> Option<&Repo> {
        let holding = self
            .repos
            .iter()
            .filter(|repo| path.starts_with(&repo.work_tree));
        holding.max_by_key(|repo| repo.work_tree.as_os_str().len())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &PathBuf> {
        let secrets = self
            .masked
            .iter()
            .filter(|(_, cause)| **cause == Cause::Secret);
        secrets.map(|(path, _)| path)
    }

    pub fn is_masked(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|above| self.masked.contains_key(above))
    }

    /// Protects what `path` leads to, whether or not that exists, and the links on the way.
    pub fn imply(&mut self, path: &Path) {
        let way = links::on_host(path);
        for found in way.links.into_iter().map(|(link, _)| link).chain([way.end]) {
            if self.is_inside(&found) {
                self.implied.insert(found);
            }
        }
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.root_of(path)
            .is_some_and(|(_, root)| root.path != path)
    }

    fn absorb(&mut self, policy: &Policy, root: &Root, walked: Walked, started: SystemTime) {
        let owner = walked.folders.first().map(|top| top.owner);
        for folder in walked.folders {
            if root.is_tree && folder.is_mount {
                self.mount_points.push(folder.path.clone());
            }
            if folder.listing.is_none() {
                self.masked.insert(folder.path, Cause::Unknown);
                continue;
            }
            if root.is_tree && Some(folder.owner) != owner {
                self.foreign.push(folder.path.clone());
            }
            let stamp = folder.stamp.is_settled(started).then_some(folder.stamp);
            self.folders.push((folder.path, stamp));
        }
        for entry in walked.notable {
            if let Some(top) = entry.path.parent().filter(|_| entry.path.ends_with(".git")) {
                self.repos.extend(Repo::at(top).ok().flatten());
            }
            self.sort(policy, entry);
        }
    }

    fn sort(
        &mut self,
        policy: &Policy,
        Notable {
            path,
            kind,
            treatment,
        }: Notable,
    ) {
        let real = match kind {
            FileType::Symlink => links::resolve(&path),
            FileType::Socket | FileType::Fifo => {
                self.masked.insert(path, Cause::Unknown);
                return;
            }
            _ => path.clone(),
        };
        let cause = cause(&real, treatment).filter(|_| self.is_inside(&real));
        if cause.is_none()
            && kind == FileType::RegularFile
            && !harmless::is_in_git(&path)
            && !policy.is_build_output(&path)
        {
            self.manifests
                .extend(super::dependencies::is_manifest(&path).then(|| path.clone()));
            self.searched.push(path.clone());
        }
        if cause.is_none() && treatment == Treatment::MaskedIfSecret {
            self.key_like.push(real.clone());
        }
        if let Some(cause) = cause {
            self.masked.insert(real, cause);
            // With one of these links changed, the next run would not know the file for a secret.
            if kind == FileType::Symlink {
                for (link, _) in links::on_host(&path).links {
                    let keeps = link != path && self.is_inside(&link);
                    self.implied.extend(keeps.then_some(link));
                }
            }
        } else if treatment == Treatment::ReadOnly && self.is_inside(&real) {
            self.read_only.extend([path, real]);
        } else if treatment == Treatment::Protected
            || treatment == Treatment::MaskedIfSecret && policy.is_protected(&path, false)
        {
            if kind == FileType::Symlink {
                self.imply(&path);
            }
            self.protected.insert(path);
        }
    }

    /// Gives the other names of a masked or protected file the same treatment. This takes a second
    /// walk, which only a project with such a file pays for.
    fn find_hard_links<'a>(
        &mut self,
        policy: &Policy,
        roots: impl Iterator<Item = &'a Path>,
        skip: &[&Path],
    ) -> Result<()> {
        let linked = |path: &Path| {
            let file = path.symlink_metadata().ok()?;
            (file.is_file() && file.nlink() > 1).then(|| (file.dev(), file.ino()))
        };
        let secret = self
            .masked
            .keys()
            .chain(&policy.allowed_secrets)
            .map(|path| (path, true));
        let kept = self
            .protected
            .iter()
            .chain(&self.read_only)
            .map(|path| (path, false));
        let files: HashMap<_, _> = (kept.chain(secret))
            .filter_map(|(path, is_secret)| {
                Some((linked(path).filter(|_| !is_installed(path))?, is_secret))
            })
            .collect();
        let (cache, inodes) = (
            &Cache::default(),
            &files.keys().map(|file| file.1).collect(),
        );
        for root in roots.filter(|_| !files.is_empty()) {
            for Notable { path, .. } in (Walk {
                policy,
                root,
                skip,
                cache,
                inodes,
            })
            .run()?
            .notable
            {
                match linked(&path).and_then(|file| files.get(&file)) {
                    Some(true) => drop(self.masked.insert(path, Cause::Secret)),
                    Some(false) => self.implied.extend([path]),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

/// Why a file or folder with this treatment is masked, if it is.
pub fn cause(path: &Path, treatment: Treatment) -> Option<Cause> {
    let contents = || text::read_bytes(path, secrets::SIZE_LIMIT);
    match treatment {
        // A mask cannot be removed, and many packages ship an idle `.env`.
        Treatment::Masked
            if is_installed(path) && contents().is_ok_and(|file| secrets::is_trivial(&file)) =>
        {
            None
        }
        Treatment::Masked => path.exists().then_some(Cause::Secret),
        Treatment::MaskedIfSecret if path.is_file() => {
            let cause = if is_installed(path) {
                Cause::Packaged
            } else {
                Cause::Secret
            };
            contents()
                .map_or(true, |file| secrets::holds_secret(&file))
                .then_some(cause)
        }
        _ => None,
    }
}

/// Whether a path lies in build output, be it in a repository that was checked out there.
pub fn in_build(policy: &Policy, path: &Path) -> bool {
    let git_dir = path
        .ancestors()
        .filter(|above| above.ends_with(".git"))
        .last();
    policy.is_build_output(git_dir.and_then(Path::parent).unwrap_or(path))
}
