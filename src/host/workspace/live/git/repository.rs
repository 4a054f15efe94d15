//! What the broker keeps of each repository, to put the agent's changes to the judge.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use crate::cage::mounts::Access;
use crate::host::git::top_of;
use crate::host::workspace::live::Broker;
use crate::host::workspace::settle::git::{Blob, Folder, Judge, Probe, Upstream, WorkTree};
use crate::host::workspace::settle::{Files, Node, Store};
use crate::policy::Policy;

/// So many repositories keep their confined git running.
const MOST_AWAKE: usize = 8;

pub struct Repository {
    pub probe: Probe,
    upstream: Upstream,
    top: PathBuf,
    passed: RefCell<(HashSet<String>, HashSet<String>)>,
}

impl Broker {
    pub(super) fn repository(&mut self, files: &Files, folder: &Path) -> Result<Rc<Repository>> {
        if let Some(known) = self.gits.repositories.get(folder) {
            return Ok(known.clone());
        }
        if self.gits.repositories.len().is_multiple_of(MOST_AWAKE) {
            self.gits
                .repositories
                .values()
                .for_each(|other| other.probe.shell.rest());
        }
        let host = self.host_folder(files, folder);
        let probe = Probe::new(self.gate.run(), Some((folder, Access::ReadOnly)), &host)?;
        let repository = Rc::new(Repository {
            upstream: Upstream::of(&host.config(), &host.refs(&probe)?),
            top: top_of(folder, &self.policy().subject.project),
            probe,
            passed: RefCell::default(),
        });
        self.gits
            .repositories
            .insert(folder.to_owned(), repository.clone());
        Ok(repository)
    }

    /// The host's git folder, without the placeholders of drafts.
    pub(super) fn host_folder<'a>(&'a self, files: &'a Files, folder: &Path) -> Folder<'a> {
        let mut host = Folder::new(files, &self.recorder.store, folder);
        for (path, draft) in self.drafts.all.range(folder.to_owned()..) {
            let Ok(inner) = path.strip_prefix(folder) else {
                break;
            };
            let now = files.look(path).ok().flatten();
            if now
                .zip(draft.record.placeholder.as_ref())
                .is_some_and(|(now, ours)| now.is_untouched(ours))
            {
                host.replace(inner, None);
            }
        }
        host
    }

    pub(super) fn with_judge<T>(
        &self,
        repository: &Repository,
        host: &Folder,
        work: impl FnOnce(&Judge) -> T,
    ) -> Result<T> {
        repository.probe.set_shallow(host)?;
        Ok(work(&Judge {
            probe: &repository.probe,
            run: self.gate.run(),
            upstream: &repository.upstream,
            fetches: &self.gate.fetched(),
            tree: self,
            top: &repository.top,
            read_refs: &|| Ok(vec![host.refs(&repository.probe)?]),
            refs: OnceCell::new(),
            passed: &repository.passed,
        }))
    }

    /// For each version, whether a commit of the owner's has it at that path. In doubt it has not.
    pub(in super::super) fn committed(&mut self, versions: &[(PathBuf, Node)]) -> Vec<bool> {
        let mut by_folder = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (at, (path, node)) in versions.iter().enumerate() {
            if let Some(repo) = self.names.repository_of(path)
                && let Ok(name) = path.strip_prefix(&repo.work_tree)
                && !name.starts_with(".git")
            {
                by_folder
                    .entry(repo.common_dir)
                    .or_default()
                    .push((at, name, node));
            }
        }
        let mut found = vec![false; versions.len()];
        for (folder, asked) in by_folder {
            let mut ask = || -> Result<()> {
                let files = self.recorder.files()?;
                let repository = self.repository(&files, &folder)?;
                let blob = |(at, name, node): &(usize, &Path, &Node)| {
                    Some((
                        *at,
                        Blob::of(&self.recorder.store, name, node, repository.probe.digits)?,
                    ))
                };
                let (places, blobs): (Vec<_>, Vec<_>) = asked.iter().filter_map(blob).unzip();
                let have = |judge: &Judge| judge.owners()?.have(&Vec::from_iter(&blobs));
                let answers =
                    self.with_judge(&repository, &self.host_folder(&files, &folder), have)??;
                places
                    .into_iter()
                    .zip(answers)
                    .for_each(|(at, has)| found[at] = has);
                Ok(())
            };
            if let Err(error) = ask() {
                tracing::debug!("cannot look for a draft in git's history: {error:#}");
            }
        }
        found
    }
}

impl WorkTree for Broker {
    fn policy(&self) -> &Policy {
        self.gate.policy()
    }

    fn store(&self) -> &Store {
        &self.recorder.store
    }

    fn is_protected(&self, path: &Path, is_folder: bool) -> bool {
        self.names.is_protected(path, is_folder)
    }

    fn approved(&self, path: &Path) -> Vec<Option<Node>> {
        match self
            .drafts
            .all
            .get(path)
            .filter(|draft| draft.record.placeholder.is_some())
        {
            Some(_) => vec![None],
            None => self.recorder.approved(path),
        }
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        self.recorder.look(path).ok()??.link()
    }
}
