//! Asking the owner about drafts: one question for all that a burst of writes has left.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Broker;
use super::drafts::{Drafts, Stage};
use crate::host::gate::{Choice, Ticket};
use crate::host::workspace::settle::{self, Node};

/// A burst has ended when no draft has been written for this long.
const QUIET: Duration = Duration::from_millis(600);

pub struct Asked {
    versions: Vec<(PathBuf, Option<Node>)>,
    ticket: Ticket,
}

impl Asked {
    pub fn is_about(&self, path: &Path) -> bool {
        self.versions.iter().any(|(asked, _)| asked == path)
    }
}

impl Drafts {
    /// The drafts that have not changed are asked about again, with the next burst.
    pub fn withdraw_question(&mut self) {
        for (path, version) in self
            .asked
            .take()
            .into_iter()
            .flat_map(|asked| asked.versions)
        {
            if let Some(draft) = self
                .all
                .get_mut(&path)
                .filter(|draft| matches!(draft.stage, Stage::Asked))
            {
                draft.stage = Stage::Unasked(version);
            }
        }
    }
}

impl Broker {
    pub(super) fn ask(&mut self) {
        self.take_answer();
        if self.drafts.asked.is_some() || self.drafts.written.elapsed() < QUIET {
            return;
        }
        let mut versions = Vec::new();
        for (path, draft) in &mut self.drafts.all {
            if let Stage::Unasked(version) = &mut draft.stage {
                versions.push((path.clone(), version.take()));
                draft.stage = Stage::Asked;
            }
        }
        if !versions.is_empty() {
            let ticket = self.gate.ask_about_drafts(self.describe(&versions));
            self.drafts.asked = Some(Asked { versions, ticket });
        }
    }

    /// Every file by name first, so that a long diff hides none of them.
    fn describe(&self, versions: &[(PathBuf, Option<Node>)]) -> Vec<String> {
        let (mut heads, mut diffs) = (Vec::new(), Vec::new());
        for (path, new) in versions {
            if let Some((head, details)) = self
                .gits
                .held
                .get(path)
                .and_then(|lines| lines.split_first())
            {
                heads.push(head.clone());
                diffs.extend_from_slice(details);
                continue;
            }
            let old = self
                .drafts
                .all
                .get(path)
                .and_then(|draft| draft.record.base.as_ref());
            let verb = match (old, new) {
                (None, _) => "creates",
                (_, None) => "deletes",
                _ => "changes",
            };
            let name = self.names.short(path);
            heads.push(format!("{verb} {name}"));
            let text = |node: &Node| match node.link() {
                Some(to) => Some(format!("a link to {}\n", to.display()).into_bytes()),
                None => self.recorder.store.bytes(node, u64::MAX),
            };
            let before = self
                .shown_before(path, old)
                .or_else(|| text(old?))
                .unwrap_or_default();
            let after = new.as_ref().and_then(text).unwrap_or_default();
            diffs.push(format!("--- {name}"));
            let can_run = |node: &Node| node.is_file() && node.mode & 0o111 != 0;
            if new.as_ref().is_some_and(can_run) && !old.is_some_and(can_run) {
                diffs.push("(it becomes executable)".to_owned());
            }
            diffs.extend(settle::changed_lines(&before, &after));
        }
        heads.extend(diffs);
        heads
    }

    pub(super) fn take_answer(&mut self) {
        let Some(choice) = self
            .drafts
            .asked
            .as_mut()
            .and_then(|asked| asked.ticket.answer())
        else {
            return;
        };
        for (path, version) in self
            .drafts
            .asked
            .take()
            .into_iter()
            .flat_map(|asked| asked.versions)
        {
            let pointer = self
                .names
                .git_file(&path)
                .filter(|_| self.gits.held.contains_key(&path));
            if !matches!(choice, Choice::Yes) {
                self.drafts.answered.insert(path.clone());
            }
            match choice {
                Choice::Yes if let Some(file) = &pointer => {
                    self.drafts
                        .all
                        .entry(path.clone())
                        .and_modify(|draft| draft.stage = Stage::Later);
                    self.ripen_pointer(&path, file, true);
                    self.judge_held_again();
                }
                Choice::Yes | Choice::Project | Choice::Always => {
                    self.land(&path, version.as_ref(), "you agreed");
                    if !self.drafts.has(&path) {
                        self.tell_model(&path, "is now changed for the owner too, who agreed");
                    }
                }
                // The agent's git has gone on from its commit, so that waits for the end.
                Choice::No if pointer.is_none() && self.drop_draft(&path).is_ok() => {
                    self.drafts
                        .doomed
                        .retain(|folder| !path.starts_with(folder));
                    self.refuse(&path, "the owner said no to the change");
                    self.tell_model(
                        &path,
                        "is back as it was: the owner refused your change. Do not make it again",
                    );
                }
                Choice::No | Choice::Never | Choice::Later => {
                    self.drafts
                        .all
                        .entry(path)
                        .and_modify(|draft| draft.stage = Stage::Later);
                }
            }
        }
    }
}
