//! Working out what a new version of a ref's file or of an index would do, and putting that to the judge.

use super::repository::Repository;
use crate::host::git::refs::{Kind, Move};
use crate::host::git::roles::{Role, place_of};
use crate::host::git::stage::Stage as Index;
use crate::host::workspace::live::Broker;
use crate::host::workspace::settle::git::{FILE_LIMIT, Folder, Judge, Objection, Shift};
use crate::host::workspace::settle::{Node, in_memory};
use crate::host::workspace::view::GitFile;
use std::fs::File;

/// What the host is to get.
#[derive(Default)]
pub struct Passed {
    /// Nothing, if the file is removed.
    pub content: Option<Vec<u8>>,
    pub moves: Vec<Move>,
    /// The moves that take a tip off its ref.
    pub losses: Vec<Move>,
    /// The host's index, if the new one stages something else.
    pub restaged: Option<Vec<u8>>,
}

impl Broker {
    pub(super) fn pass(
        &mut self,
        file: &GitFile,
        content: Option<&File>,
        agreed: bool,
    ) -> std::result::Result<Passed, Objection> {
        let read = |content: &File| -> anyhow::Result<Vec<u8>> {
            let size = content.metadata()?.len();
            anyhow::ensure!(size <= FILE_LIMIT, "it is larger than 256 MiB");
            let mut bytes = vec![0; size as usize];
            std::os::unix::fs::FileExt::read_exact_at(content, &mut bytes, 0)?;
            Ok(bytes)
        };
        let mut passed = Passed {
            content: content.map(read).transpose()?,
            ..Passed::default()
        };
        if !self.is_owners_repository(&file.folder) {
            if let Some(bytes) = passed.content.as_mut().filter(|_| file.role == Role::Index) {
                let index = [40, 64]
                    .into_iter()
                    .find_map(|digits| Index::parse(bytes, digits));
                *bytes = index
                    .ok_or(anyhow::anyhow!("its index cannot be read"))?
                    .cleaned(None);
            }
            return Ok(passed);
        }
        let files = self.recorder.files().map_err(anyhow::Error::from)?;
        let repository = self.repository(&files, &file.folder)?;
        let host = self.host_folder(&files, &file.folder);
        let judged = self.with_judge(&repository, &host, |judge| {
            self.put_to(judge, &repository, &host, file, &mut passed)
        })?;
        match judged {
            Err(Objection::NeedsYes { .. }) if agreed => Ok(passed),
            judged => judged.map(|()| passed),
        }
    }

    /// Fills in `passed` even if there is an objection.
    fn put_to(
        &self,
        judge: &Judge,
        repository: &Repository,
        host: &Folder,
        file: &GitFile,
        passed: &mut Passed,
    ) -> std::result::Result<(), Objection> {
        let (probe, inner) = (&repository.probe, &file.inner);
        let bytes = passed.content.clone().unwrap_or_default();
        if file.role == Role::Index {
            let old = host.read(inner, FILE_LIMIT)?.unwrap_or_default();
            let is_emptied = passed.content.is_some() && bytes.is_empty();
            let new =
                Index::parse(&bytes, probe.digits).filter(|new| !is_emptied && new.is_sound());
            let new = new.ok_or(Objection::Broken(
                "is not an index that git could have written".into(),
            ))?;
            let owners = Index::parse(&old, probe.digits)
                .or_else(|| Index::parse(&[], probe.digits))
                .ok_or(anyhow::anyhow!("no index"))?;
            passed.content = passed.content.take().map(|_| new.cleaned(Some(&owners)));
            if owners.differences(&new).is_empty() {
                return Ok(());
            }
            let name = place_of(inner).join("HEAD").to_string_lossy().into_owned();
            let head = host.refs_near(probe, inner)?.pointer(&name);
            passed.moves.push(Move {
                name,
                from: head.clone(),
                to: head,
            });
            let verdict = judge.index(&owners, &new);
            passed.restaged = Some(old);
            return verdict;
        } else if file.role.is_working_file() {
            return judge.working_file(inner, &bytes);
        }
        let (mut new, saved) = (
            host.clone(),
            passed
                .content
                .as_ref()
                .map(|bytes| self.save_bytes(bytes))
                .transpose(),
        );
        new.replace(inner, saved.map_err(anyhow::Error::from)?.as_ref());
        if file.role == Role::Shallow {
            return judge.shallow(host, &new);
        }
        let [before, after] = host.compare(&new, probe, inner)?;
        passed.moves = before.moves_to(&after);
        for step in &passed.moves {
            // What the agent stashed and takes back, or passed through on a detached `HEAD`, was never the owner's.
            let is_agents = self
                .recorder
                .moved(&file.folder.join(&step.name))
                .is_some_and(|(is_new, left)| match step.kind() {
                    Kind::Stash => *is_new,
                    kind => {
                        kind == Kind::Head && left.as_ref().and_then(Node::pointer) == step.from
                    }
                });
            if !is_agents
                && step.old_id().is_some()
                && Shift::loses_tip(probe, &judge.refs()?[0], step)
            {
                passed.losses.push(step.clone());
            }
        }
        // A value that a loose ref hides would come out once that is removed.
        let mut hidden = match file.role {
            Role::PackedRefs => host.packed()?.moves_to(&new.packed()?),
            _ => Vec::new(),
        };
        hidden.retain(|step| {
            step.to.is_some()
                && step.to != before.pointer(&step.name)
                && before
                    .stashes
                    .iter()
                    .all(|stash| Some(&*stash.value) != step.new_id())
        });
        judge.moves(passed.moves.iter().chain(&hidden))?;
        if file.role == Role::Tables {
            let [old, now] = [host, &new].map(|folder| folder.logged(probe, &place_of(inner)));
            let is_branch = |name: &str| {
                [&before, &after]
                    .iter()
                    .any(|refs| refs.values.contains_key(&format!("refs/heads/{name}")))
            };
            let lines: String = now?.difference(&old?).map(String::as_str).collect();
            judge
                .log(lines.as_bytes(), is_branch)
                .map_err(|_| Objection::to("has a reflog that leads to what needs a yes"))?;
        }
        let targets = passed
            .moves
            .iter()
            .filter(|step| step.changes_value())
            .filter_map(|step| step.to.as_ref()?.target());
        match targets
            .map(|target| file.folder.join(target))
            .find(|branch| self.gits.held.contains_key(branch) && self.drafts.has(branch))
        {
            Some(branch) => Err(Objection::NeedsYes {
                reason: "follows a branch that is held".into(),
                paths: vec![branch],
                details: Vec::new(),
            }),
            None => Ok(()),
        }
    }

    pub(super) fn save_bytes(&self, bytes: &[u8]) -> std::io::Result<Node> {
        self.recorder.save(&in_memory(bytes)?)
    }
}
