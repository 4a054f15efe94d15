//! The drafts of refs, indexes and working files: those that the judge has held, and those that the
//! agent has written directly. They are judged again whenever the owner has agreed to something.

use super::is_judged;
use crate::host::git::refs::{Move, Pointer};
use crate::host::git::roles::Role;
use crate::host::git::stage::Stage as Index;
use crate::host::workspace::live::Broker;
use crate::host::workspace::live::drafts::Stage;
use crate::host::workspace::live::locate::Place;
use crate::host::workspace::settle::git::{FILE_LIMIT, Objection};
use crate::host::workspace::view::GitFile;
use crate::sys::{lease, remount};
use rustix::fs::{self, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

impl Broker {
    pub(super) fn hold_pointer(&mut self, path: &Path, file: &GitFile, objection: Objection) {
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
    pub(super) fn keep_dropped_draft(&mut self, place: &Place, file: &GitFile) {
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
}
