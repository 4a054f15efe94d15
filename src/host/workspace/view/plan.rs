//! From what the survey found to the mounts that show it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::apart::Apart;
use super::masks::StandIns;
use super::pins::Pins;
use super::repos::Repos;
use super::survey::{Root, Survey, in_build};
use super::{Kind, Tree, staged};
use crate::base::dirs;
use crate::base::text::{self, printable_path};
use crate::cage::mounts::{Access, Mount};
use crate::host::config::stand_in;
use crate::policy::Policy;
use crate::policy::secrets;

/// The kernel allows a namespace 100,000 mounts, and each one slows the start.
const MOUNT_LIMIT: usize = 20_000;

/// A mount that the host drops when it replaces the file beneath.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cover {
    /// This stand-in.
    Mask(PathBuf),
    /// This copy of a git config, without its tokens.
    Scrubbed(PathBuf),
    /// The copy of a secret that the agent may read.
    Allowed,
    /// In a staged view, the file itself.
    ReadOnly,
}

pub struct Planner<'a> {
    pub policy: &'a Policy,
    pub survey: &'a Survey,
    pub repos: &'a Repos,
    pub kind: Kind,
    pub apart: Option<&'a Apart>,
    /// Holds a store for each root.
    pub dir: PathBuf,
    pub is_dry: bool,
}

#[derive(Default)]
pub struct Plan {
    pub mounts: Vec<Mount>,
    pub trees: Vec<Tree>,
    /// The mounts on host folders, for the guard to keep.
    pub covers: BTreeMap<PathBuf, Cover>,
}

impl Planner<'_> {
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut roots: Vec<_> = self.survey.roots.iter().enumerate().collect();
        let store = |number: usize| self.dir.join(number.to_string());
        for (number, root) in roots
            .iter()
            .filter(|(_, root)| root.is_tree && self.kind != Kind::ReadOnly)
        {
            let store = self.is_staged(root).then(|| store(*number));
            plan.trees.push(Tree {
                root: root.path.clone(),
                store,
            });
        }
        roots.sort_by_key(|(_, root)| &root.path);
        for (number, root) in roots {
            let name = || format!("cannot prepare the view of {}", printable_path(&root.path));
            self.show(root, &store(number), &mut plan)
                .with_context(name)?;
        }
        // Only the cage can open a copy in its memory, so every open of it is the agent's.
        for target in self.policy.allowed_secrets.iter().cloned() {
            let contents = match self.is_dry {
                true => Vec::new(),
                false => text::read_bytes(&target, 16 * secrets::SIZE_LIMIT)?,
            };
            plan.mounts.push(Mount::File { target, contents });
        }
        ensure!(
            plan.mounts.len() <= MOUNT_LIMIT,
            "more than the limit of {MOUNT_LIMIT} files are masked or read-only; let the rules name their folders instead"
        );
        Ok(plan)
    }

    fn is_staged(&self, root: &Root) -> bool {
        root.is_tree && self.kind == Kind::Staged
    }

    fn show(&self, root: &Root, store: &Path, plan: &mut Plan) -> Result<()> {
        let mut layer = StandIns::new(&root.path, store)?;
        let covers = self.covers(root, &layer);
        let pinned = self.pinned(root);
        let checkout = self.checkout_at(root);
        let has_layer = !pinned.is_empty()
            || checkout.is_some()
            || covers.values().any(|cover| *cover != Cover::ReadOnly);
        let mut below = vec![root.path.clone()];
        if !self.is_dry && (has_layer || self.is_staged(root)) {
            dirs::create_private(store)?;
            if self.is_staged(root) {
                staged::make_store(&root.path, store, &layer)?;
            }
            self.write_masks(root, &covers, &mut layer)?;
            if !pinned.is_empty() {
                let (layer, survey) = (&mut layer, self.survey);
                Pins {
                    layer,
                    survey,
                    apart: self.apart.map(|apart| &*apart.repo.git_dir),
                }
                .write(&pinned, store)?;
            }
            if let Some(apart) = checkout {
                below = apart.layers(&mut layer)?.into();
            }
            layer.finish()?;
        }
        if self.is_staged(root) {
            let lowers = has_layer
                .then_some(layer.dir)
                .into_iter()
                .chain(below)
                .collect();
            plan.mounts.push(Mount::Overlay {
                lowers,
                store: store.to_owned(),
                target: root.path.clone(),
            });
            // A mask that could be removed or overwritten would mislead git and the agent, but
            // build output has to stay removable.
            let is_fixed = |(path, cover): &(PathBuf, Cover)| match cover {
                Cover::Mask(_) => !in_build(self.policy, path),
                cover => *cover == Cover::ReadOnly,
            };
            plan.mounts.extend(
                covers
                    .into_iter()
                    .filter(is_fixed)
                    .map(|(target, _)| Mount::Pin { target }),
            );
        } else {
            plan.mounts.extend(self.bind(root, &covers));
            plan.covers.extend(covers);
        }
        Ok(())
    }

    fn checkout_at(&self, root: &Root) -> Option<&Apart> {
        self.apart.filter(|apart| apart.repo.work_tree == root.path)
    }

    /// The git folders in a staged root. Those in build output are files like any other.
    fn pinned(&self, root: &Root) -> BTreeSet<&Path> {
        let is_own = |folder: &&Path| {
            self.is_staged(root)
                && self
                    .survey
                    .root_of(folder)
                    .is_some_and(|(_, found)| found.path == root.path)
                && !in_build(self.policy, &folder.join("HEAD"))
                && !self.survey.is_masked(folder)
        };
        self.survey
            .repos
            .iter()
            .map(|repo| &*repo.common_dir)
            .filter(is_own)
            .collect()
    }

    /// What goes over which path of a root. Nothing lies below a mask.
    fn covers(&self, root: &Root, layer: &StandIns) -> BTreeMap<PathBuf, Cover> {
        let survey = self.survey;
        let is_own = |path: &&PathBuf| {
            survey
                .root_of(path)
                .is_some_and(|(_, found)| found.path == root.path)
        };
        let mut covers = BTreeMap::new();
        // The broker needs no mount to refuse a change.
        if self.is_staged(root) {
            let fixed = survey.read_only.iter().filter(is_own);
            for path in fixed {
                let is_covered = path.ancestors().any(|above| covers.contains_key(above));
                let exists = || {
                    path.symlink_metadata()
                        .is_ok_and(|found| !found.is_symlink())
                };
                if !is_covered && !survey.is_masked(path) && exists() {
                    covers.insert(path.clone(), Cover::ReadOnly);
                }
            }
        }
        let is_shown = |path: &&PathBuf| is_own(path) && !survey.is_masked(path);
        for config in self.repos.scrubbed.keys().filter(is_shown) {
            covers.insert(config.clone(), Cover::Scrubbed(layer.source(config)));
        }
        for secret in self.policy.allowed_secrets.iter().filter(is_shown) {
            covers.insert(secret.clone(), Cover::Allowed);
        }
        // A checkout has only what git tracks.
        let is_there =
            |path: &&PathBuf| self.checkout_at(root).is_none() || self.repos.is_tracked(path);
        for path in survey.masked.keys().filter(is_own).filter(is_there) {
            covers.insert(path.clone(), Cover::Mask(layer.source(path)));
        }
        covers
    }

    fn write_masks(
        &self,
        root: &Root,
        covers: &BTreeMap<PathBuf, Cover>,
        layer: &mut StandIns,
    ) -> Result<()> {
        for (path, cover) in covers {
            match cover {
                Cover::ReadOnly => {}
                Cover::Scrubbed(_) => {
                    let mode = path.metadata()?.mode();
                    let mode = if self.is_staged(root) {
                        mode & 0o777
                    } else {
                        0o644
                    };
                    layer.file(path, self.repos.scrubbed[path].as_bytes(), mode)?;
                }
                Cover::Mask(_) if path.is_dir() => {
                    layer.folder(path)?;
                    if self.is_staged(root) {
                        layer.make_opaque(path)?;
                    }
                    // git would take the files that it tracks in there for deleted.
                    let allowed = self
                        .policy
                        .allowed_secrets
                        .iter()
                        .map(|secret| (secret, None));
                    let tracked = self
                        .repos
                        .tracked_in(path)
                        .map(|(file, entry)| (file, Some(entry)));
                    let inside: BTreeMap<_, _> = allowed.chain(tracked).collect();
                    for (file, entry) in inside
                        .into_iter()
                        .filter(|(file, _)| file.starts_with(path) && *file != path)
                    {
                        layer.mask(file, entry, stand_in(self.policy, file))?;
                    }
                }
                Cover::Mask(_) | Cover::Allowed => layer.mask(
                    path,
                    self.repos.tracked.get(path),
                    stand_in(self.policy, path).filter(|_| *cover != Cover::Allowed),
                )?,
            }
        }
        Ok(())
    }

    fn bind(&self, root: &Root, covers: &BTreeMap<PathBuf, Cover>) -> Vec<Mount> {
        let bind = |source: &Path, target: &Path, access| Mount::Bind {
            source: source.to_owned(),
            target: target.to_owned(),
            access,
        };
        let mut mounts = vec![bind(&root.path, &root.path, root.access)];
        mounts.extend(covers.iter().filter_map(|(path, cover)| match cover {
            Cover::Mask(source) | Cover::Scrubbed(source) => {
                Some(bind(source, path, Access::ReadOnly))
            }
            Cover::ReadOnly | Cover::Allowed => None,
        }));
        mounts
    }
}
