//! Refs, indexes, and the working files that name commits.
//!
//! One that the judge passes is installed under git's lock. One that needs a yes becomes a draft, and is
//! judged again whenever the owner has agreed to something.

use std::fs::File;
use std::io::Seek;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::is_judged;
use super::repository::Repository;
use crate::host::git::refs::{Kind, Move, Pointer};
use crate::host::git::roles::{Role, place_of};
use crate::host::git::stage::Stage as Index;
use crate::host::workspace::live::drafts::{Content, Stage};
use crate::host::workspace::live::locate::Place;
use crate::host::workspace::live::opens::open_at_once;
use crate::host::workspace::live::{Broker, errno};
use crate::host::workspace::settle::git::{FILE_LIMIT, Folder, Judge, Objection, Shift};
use crate::host::workspace::settle::{Node, Step, Time, in_memory};
use crate::host::workspace::view::GitFile;
use crate::sys::{lease, remount};

/// What the host is to get.
#[derive(Default)]
struct Passed {
    /// Nothing, if the file is removed.
    content: Option<Vec<u8>>,
    moves: Vec<Move>,
    /// The moves that take a tip off its ref.
    losses: Vec<Move>,
    /// The host's index, if the new one stages something else.
    restaged: Option<Vec<u8>>,
}

impl Broker {
    /// Without `content`, the file is removed.
    pub(super) fn put_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        mut content: Option<File>,
    ) -> Result<()> {
        self.keep_dropped_draft(place, file);
        match self.try_pointer(place, file, content.as_ref(), false)? {
            Ok(()) => Ok(()),
            // Neither has a form in which the agent could go on without the host.
            Err(objection)
                if matches!(objection, Objection::Broken(_))
                    || file.role == Role::PackedRefs
                    || content.is_none() =>
            {
                self.refuse(&place.path, objection.reason());
                Err(Errno::PERM)
            }
            Err(objection) => {
                content
                    .iter_mut()
                    .try_for_each(Seek::rewind)
                    .map_err(|error| errno(&error))?;
                self.begin_draft(
                    &self.place_of(place.path.clone())?,
                    content.map(Content::File),
                )?;
                self.hold_pointer(&place.path, file, objection);
                Ok(())
            }
        }
    }

    fn hold_pointer(&mut self, path: &Path, file: &GitFile, objection: Objection) {
        let Objection::NeedsYes {
            reason,
            paths,
            details,
        } = objection
        else {
            return;
        };
        // The question about a file's own draft settles this one too.
        let is_own_matter = file.role.holds_refs()
            && !self.drafts.answered.contains(path)
            && !paths
                .iter()
                .any(|path| self.drafts.has(path) || self.drafts.answered.contains(path));
        let is_asked = self.gits.held.iter().any(|(other, lines)| {
            let is_open = self
                .drafts
                .all
                .get(other)
                .is_some_and(|draft| matches!(draft.stage, Stage::Unasked(_) | Stage::Asked));
            other != path && is_open && !details.is_empty() && lines.get(1..) == Some(&details[..])
        });
        let head = format!("{}: {reason}", self.names.short(path));
        self.gits
            .held
            .insert(path.to_owned(), [head].into_iter().chain(details).collect());
        let stage = match is_own_matter && !is_asked && self.gate.asks_owner() {
            true => Stage::Unasked(None),
            false => Stage::Later,
        };
        self.drafts
            .all
            .entry(path.to_owned())
            .and_modify(|draft| draft.stage = stage);
        if file.role.holds_refs() {
            self.tell_model(
                path,
                &format!(
                    "{reason}: you see it, and the owner's repository gets it only after their yes"
                ),
            );
        }
    }

    /// Judges the drafts in git folders that the agent has closed.
    pub(in super::super) fn ripen_pointers(&mut self) {
        let drafts = self.drafts.all.iter().filter(|(path, draft)| {
            matches!(draft.stage, Stage::Fresh(_)) || self.gits.held.contains_key(*path)
        });
        let drafts = drafts.filter_map(|(path, draft)| {
            Some((
                path.clone(),
                matches!(draft.stage, Stage::Fresh(_)),
                self.names.git_file(path)?,
            ))
        });
        for (path, is_fresh, file) in drafts.collect::<Vec<_>>() {
            match is_fresh {
                true if is_judged(file.role) => self.ripen_pointer(&path, &file, false),
                // No one is asked about the rest before the end, unless the policy protects it.
                true if file.role.is_working_file()
                    || file.role == Role::Control && !self.names.is_protected(&path, false) =>
                {
                    self.drafts
                        .all
                        .entry(path)
                        .and_modify(|draft| draft.stage = Stage::Later);
                }
                true => {}
                false => self.cover_again(&path, &file),
            }
        }
    }

    /// With `agreed`, the owner has said yes to the draft as it is.
    pub(in super::super) fn ripen_pointer(&mut self, path: &Path, file: &GitFile, agreed: bool) {
        let Some((number, stage)) = self
            .drafts
            .all
            .get(path)
            .map(|draft| (draft.number, matches!(draft.stage, Stage::Fresh(_))))
        else {
            return;
        };
        let content = crate::host::workspace::view::open_plain(
            fs::CWD,
            &self.drafts.file(number),
            OFlags::NONBLOCK,
        )
        .map(File::from);
        if content
            .as_ref()
            .is_ok_and(|content| lease::has_writer(content.as_fd()).unwrap_or(false))
        {
            return;
        }
        let place =
            self.place_of(path.to_owned())
                .and_then(|place| match self.is_mounted(path, number) {
                    true => Ok(place),
                    false => Err(Errno::STALE),
                });
        match place.and_then(|place| self.try_pointer(&place, file, Some(&content?), agreed)) {
            Ok(Ok(())) => self.gate.withdraw_news(path),
            Ok(Err(Objection::Broken(reason))) => {
                self.refuse(path, &reason);
                self.tell_model(path, &format!("is back as it was: what you wrote {reason}"));
                let _ = self.drop_draft(path);
            }
            Ok(Err(objection)) if stage => self.hold_pointer(path, file, objection),
            // Another git has the lock.
            Err(Errno::EXIST) if stage => {}
            Ok(Err(_)) => {}
            Err(_) => drop(
                self.drafts
                    .all
                    .entry(path.to_owned())
                    .and_modify(|draft| draft.stage = Stage::Later),
            ),
        }
    }

    /// What has just landed may be what a held commit was waiting for. Branches come before what rests on them.
    pub(in super::super) fn judge_held_again(&mut self) {
        self.gits
            .held
            .retain(|path, _| self.drafts.all.contains_key(path));
        let held = self
            .gits
            .held
            .keys()
            .filter_map(|path| Some((path.clone(), self.names.git_file(path)?)));
        let mut held: Vec<_> = held.collect();
        held.sort_by_key(|(_, file)| {
            (
                file.role != Role::Stashes,
                file.role != Role::Ref,
                file.role != Role::Head,
            )
        });
        held.iter()
            .for_each(|(path, file)| self.ripen_pointer(path, file, false));
    }

    /// The owner's `git status` replaces the index, and so drops the mount, without changing anything.
    fn cover_again(&mut self, path: &Path, file: &GitFile) {
        let Some(draft) = self
            .drafts
            .all
            .get(path)
            .filter(|draft| file.role == Role::Index && !self.is_mounted(path, draft.number))
        else {
            return;
        };
        let base = draft
            .record
            .base
            .as_ref()
            .and_then(|base| self.recorder.store.bytes(base, FILE_LIMIT));
        let now = self
            .recorder
            .files()
            .ok()
            .and_then(|files| files.bytes(path, FILE_LIMIT));
        match base
            .zip(now)
            .is_some_and(|(base, now)| crate::host::git::index::same_entries(&base, &now))
        {
            true => drop(remount::cover(
                &self.cage.namespaces,
                Some(&self.drafts.file(draft.number)),
                path,
            )),
            false => drop(self.gits.held.remove(path)),
        }
    }

    /// The owner has moved a branch on which a commit of the agent's was held, and the agent goes on from there.
    fn keep_dropped_draft(&mut self, place: &Place, file: &GitFile) {
        let draft = self
            .drafts
            .all
            .get(&place.path)
            .filter(|_| !place.covered && file.role == Role::Ref);
        if let Some(id) =
            draft.and_then(|draft| std::fs::read_to_string(self.drafts.file(draft.number)).ok())
        {
            let name = file.inner.to_string_lossy().into_owned();
            self.keep_tips(
                &file.folder,
                &[Move {
                    name,
                    from: Some(Pointer::to(id.trim_end())),
                    to: None,
                }],
            );
        }
    }

    fn keep_tips(&self, folder: &Path, moves: &[Move]) {
        let keep = || -> anyhow::Result<()> {
            let mut shift = Shift::new(
                &self.recorder.files()?,
                &self.recorder.store,
                self.gate.run(),
                folder,
            )?;
            moves.iter().try_for_each(|step| shift.keep(step))
        };
        if !moves.is_empty()
            && let Err(error) = keep()
        {
            crate::base::text::warn(format!(
                "cannot keep a tip under refs/blindado, so only the reflog has it: {error:#}"
            ));
        }
    }

    /// What the host has at a new path while its draft waits. git has to be able to read it.
    pub(in super::super) fn placeholder_in_git(&mut self, path: &Path) -> Option<Vec<u8>> {
        let file = self
            .names
            .git_file(path)
            .filter(|file| matches!(file.role, Role::Ref | Role::Head | Role::Index))?;
        let files = self.recorder.files().ok()?;
        let known = self
            .is_owners_repository(&file.folder)
            .then(|| self.repository(&files, &file.folder).ok())
            .flatten();
        if file.role == Role::Index {
            return Some(
                Index::parse(&[], known.map_or(40, |known| known.probe.digits))?.cleaned(None),
            );
        }
        let refs = known.and_then(|known| {
            self.host_folder(&files, &file.folder)
                .refs_near(&known.probe, &file.inner)
                .ok()
        });
        let id = refs
            .as_ref()
            .and_then(|refs| refs.resolve(file.inner.to_str()?).or(refs.resolve("HEAD")));
        Some(format!("{}\n", id.unwrap_or("ref: refs/heads/unborn")).into())
    }

    fn try_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: Option<&File>,
        agreed: bool,
    ) -> Result<std::result::Result<(), Objection>> {
        let lock = PathBuf::from(place.name()).with_added_extension("lock");
        let is_locked = self
            .recorder
            .is_made_by_agent(&place.path.with_file_name(&lock));
        if !is_locked {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
            self.identity
                .act(|| open_at_once(&place.folder, &lock, flags, Mode::from(0o644)))?;
        }
        let mut losses = Vec::new();
        let outcome = match self.pass(file, content, agreed) {
            Ok(mut passed) => {
                losses = std::mem::take(&mut passed.losses);
                self.land_pointer(place, file, content, passed).map(Ok)
            }
            Err(objection) => Ok(Err(objection)),
        };
        if !is_locked {
            let _ = self
                .identity
                .act(|| fs::unlinkat(&place.folder, &lock, AtFlags::empty()));
        }
        // A reftable has one lock for all refs, and git gives it up with this very rename.
        match file.role == Role::Tables && is_locked {
            true => self
                .gits
                .unkept
                .extend(losses.into_iter().map(|step| (file.folder.clone(), step))),
            false => self.keep_tips(&file.folder, &losses),
        }
        outcome
    }

    pub(super) fn keep_unkept(&mut self) {
        for (folder, step) in std::mem::take(&mut self.gits.unkept) {
            self.keep_tips(&folder, &[step]);
        }
    }

    fn pass(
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

    fn save_bytes(&self, bytes: &[u8]) -> std::io::Result<Node> {
        self.recorder.save(&in_memory(bytes)?)
    }

    fn land_pointer(
        &mut self,
        place: &Place,
        file: &GitFile,
        content: Option<&File>,
        passed: Passed,
    ) -> Result<()> {
        let failed = |error: std::io::Error| errno(&error);
        let is_recorded =
            self.is_in_new_place(file) || !file.role.holds_refs() && file.role != Role::Index;
        let like = content.map(File::metadata).transpose().map_err(failed)?;
        let tables = (file.role == Role::Tables && !is_recorded)
            .then(|| std::fs::read_to_string(&place.path).unwrap_or_default());
        self.gits.held.remove(&place.path);
        self.drop_draft(&place.path).map_err(failed)?;
        self.note_moves(file, &passed, is_recorded)
            .map_err(failed)?;
        match passed.content.as_ref().zip(like) {
            Some((bytes, like)) => self.install(place, &bytes[..], &like, is_recorded)?,
            None => {
                let remove = || fs::unlinkat(&place.folder, place.name(), AtFlags::empty());
                let removed = if is_recorded {
                    self.change(place.paths(), false, remove)
                } else {
                    self.identity.act(remove)
                };
                removed.or_else(|error| (error == Errno::NOENT).then_some(()).ok_or(error))?;
            }
        }
        if is_recorded {
            let landed = self.recorder.look_and_save(&place.path).map_err(failed)?;
            self.recorder
                .note(&place.path, Step::Accepted(landed))
                .map_err(failed)?;
        }
        // The agent's git cannot remove the tables that it has merged.
        let listed = String::from_utf8_lossy(passed.content.as_deref().unwrap_or_default());
        for table in tables
            .iter()
            .flat_map(|old| old.lines())
            .filter(|old| !old.contains('/') && !listed.lines().any(|new| new == *old))
        {
            let _ = self
                .identity
                .act(|| fs::unlinkat(&place.folder, table, AtFlags::empty()));
        }
        Ok(())
    }

    fn note_moves(
        &mut self,
        file: &GitFile,
        passed: &Passed,
        is_recorded: bool,
    ) -> std::io::Result<()> {
        let folder = || file.folder.clone().into_os_string();
        for step in &passed.moves {
            if !self.is_in_new_place(&GitFile {
                inner: step.name.clone().into(),
                ..file.clone()
            }) {
                let [from, to] =
                    [&step.from, &step.to].map(|end| Some(Node::of_ref(end.clone()?, Time::now())));
                self.recorder.note(
                    &file.folder.join(&step.name),
                    Step::Moved(folder(), from, to),
                )?;
            }
        }
        if let Some(old) = passed.restaged.as_ref().filter(|_| !is_recorded) {
            let path = file.folder.join(&file.inner);
            let like = self.recorder.look(&path)?;
            let save = |bytes: &Vec<u8>| {
                Ok::<_, std::io::Error>(Node {
                    mode: 0o644,
                    ..self
                        .recorder
                        .as_owners(&path, self.save_bytes(bytes)?, like.as_ref())
                })
            };
            let from = Some(old)
                .filter(|old| !old.is_empty())
                .map(save)
                .transpose()?;
            let to = passed.content.as_ref().map(save).transpose()?;
            self.recorder.note(&path, Step::Moved(folder(), from, to))?;
        }
        Ok(())
    }
}
