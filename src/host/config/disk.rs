//! Decisions that also look at the disk, as the kernel would.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::links::{self, collapse, resolve};
use crate::base::text;
use crate::policy::build::Disk;
use crate::policy::{
    Action, Content, Decision, Policy, Question, State, Test, Treatment, Verdict, secrets,
};
use crate::workers::shell::with_analysis;

const MAX_KEY_BYTES: u64 = 4 << 20;

pub struct HostDisk;

impl Disk for HostDisk {
    fn canonical(&self, path: &Path) -> std::io::Result<PathBuf> {
        links::canonical(path)
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }
}

/// The questions that a [`Policy`] cannot answer alone.
pub trait OnDisk {
    /// Whether this absolute path is, or leads, where a cage can write.
    fn cage_may_change(&self, path: &Path) -> bool;

    /// Whether this absolute path is, or leads, where a cage sees the owner's files, masked or not.
    fn cage_may_see(&self, path: &Path) -> bool;

    /// PATH for a command of the owner's that runs on the host during a run. It leaves out folders
    /// such as the project's `.venv/bin`, where the agent could plant a program of the same name.
    fn host_path(&self) -> OsString;

    /// The existing paths outside the project that rules name without wildcards, and that must be
    /// hidden or read-only wherever the cage shows a folder above them.
    fn restricted(&self) -> Vec<(PathBuf, Treatment)>;

    /// As [`Policy::decide`], but a file is also judged by where its links lead, and one with a
    /// key-like name by what it holds.
    fn decide_on_disk(&self, action: &Action, state: &State) -> Decision;

    /// Answers for a cage started now, in `cwd`: links are followed, and key-like files read.
    fn answer(&self, question: &Question<'_>, cwd: &Path, state: &State) -> Result<Decision>;

    /// What the rules alone answer to one of the policy's tests, whatever is on the disk.
    fn answer_test(&self, test: &Test) -> Result<Decision>;
}

impl OnDisk for Policy {
    fn cage_may_change(&self, path: &Path) -> bool {
        let real = resolve(path);
        self.changeable()
            .any(|folder| path.starts_with(folder) || real.starts_with(folder))
    }

    fn cage_may_see(&self, path: &Path) -> bool {
        let real = resolve(path);
        let mut shown = self.readable.iter().chain(&self.allowed_secrets);
        self.cage_may_change(path) || shown.any(|folder| real.starts_with(folder))
    }

    fn host_path(&self) -> OsString {
        let owners = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&owners);
        let safe = folders.filter(|folder| folder.is_absolute() && !self.cage_may_change(folder));
        std::env::join_paths(safe).unwrap_or_default()
    }

    fn restricted(&self) -> Vec<(PathBuf, Treatment)> {
        let mut found: Vec<_> = (self.restricted_candidates())
            .filter_map(|path| {
                let is_dir = path.metadata().ok()?.is_dir();
                Some((links::canonical(path).ok()?, self.treatment(path, is_dir)))
            })
            .filter(|(_, how)| matches!(how, Treatment::Masked | Treatment::ReadOnly))
            .collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup();
        found
    }

    fn decide_on_disk(&self, action: &Action, state: &State) -> Decision {
        let (on_file, path): (fn(PathBuf) -> Action, _) = match action {
            Action::Read(path) => (Action::Read, path),
            Action::Write(path) => (Action::Write, path),
            _ => return self.decide(&with_analysis(action.clone(), self), state),
        };
        let path = self.subject.project.join(path);
        let judge = |path: PathBuf| {
            let content = content_of(self, &path);
            self.decide_knowing(&on_file(path), content, state)
        };
        let (spelled, real) = (judge(collapse(&path, &path)), judge(resolve(&path)));
        // A link from outside into the project is not refused for having no rule of its own.
        if spelled.rule.is_some() && spelled.verdict >= real.verdict {
            spelled
        } else {
            real
        }
    }

    fn answer(&self, question: &Question<'_>, cwd: &Path, state: &State) -> Result<Decision> {
        let action = self.action(question, cwd)?;
        let decision = self.decide_on_disk(&action, state);
        let (flag, path, needed) = match &action {
            Action::Read(path) | Action::Delete(path) => ("read", path, Some(&**path)),
            Action::Write(path) => ("write", path, path.parent()),
            _ => return Ok(decision),
        };
        // The cage's /tmp starts empty, so what the host has in its own is not there.
        let hosts_own = needed.map(resolve).is_some_and(|needed| {
            let inside = needed
                .parent()
                .is_some_and(|above| self.is_temporary(above));
            inside && needed.exists() && !self.shows(&resolve(path))
        });
        if hosts_own && decision.verdict == Verdict::Permit && !self.is_complete() {
            let reason = "the cage has temporary folders of its own, without the host's files";
            let remedy = format!("--allow-{flag} {}", text::shell_word(&decision.resource));
            return Ok(Decision::unmatched(
                decision.resource,
                reason.to_owned(),
                Some(remedy),
            ));
        }
        Ok(decision)
    }

    fn answer_test(&self, test: &Test) -> Result<Decision> {
        let (action, state) = self.test_case(test)?;
        Ok(self.decide(&with_analysis(action, self), &state))
    }
}

fn content_of(policy: &Policy, path: &Path) -> Content {
    if !policy.has_key_name(path) {
        return Content::Unknown;
    }
    match text::read_bytes(path, MAX_KEY_BYTES) {
        Ok(bytes) if secrets::holds_secret(&bytes) => Content::Secret,
        Ok(_) => Content::Harmless,
        Err(_) if path.is_dir() => Content::Harmless,
        Err(_) => Content::Unknown,
    }
}
