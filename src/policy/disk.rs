//! Decisions that also look at the disk, as the kernel would.

use std::path::{Path, PathBuf};

use super::files::Content;
use super::path::{Spelled, collapse};
use super::rule::Kinds;
use super::{Action, Decision, Policy, State};
use crate::base::text;

const MAX_KEY_BYTES: u64 = 4 << 20;

impl Policy {
    /// The project, and what else is shown writable.
    pub fn changeable(&self) -> impl Iterator<Item = &Path> {
        let all = self.writable.iter().chain([&self.subject.project]);
        all.map(AsRef::as_ref)
    }

    /// Whether this absolute path is, or leads, where a cage can write.
    pub fn cage_may_change(&self, path: &Path) -> bool {
        let real = real_path(path);
        self.changeable()
            .any(|folder| path.starts_with(folder) || real.starts_with(folder))
    }

    /// Whether this absolute path is, or leads, where a cage sees the owner's files, masked or not.
    pub fn cage_may_see(&self, path: &Path) -> bool {
        let real = real_path(path);
        let mut shown = self.readable.iter().chain(&self.allowed_secrets);
        self.cage_may_change(path) || shown.any(|folder| real.starts_with(folder))
    }

    /// PATH for a command of the owner's that runs on the host during a run. It leaves out folders
    /// such as the project's `.venv/bin`, where the agent could plant a program of the same name.
    pub fn host_path(&self) -> std::ffi::OsString {
        let owners = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&owners);
        let safe = folders.filter(|folder| folder.is_absolute() && !self.cage_may_change(folder));
        std::env::join_paths(safe).unwrap_or_default()
    }

    /// As [`Policy::decide`], but a file is also judged by where its links lead, and one with a
    /// key-like name by what it holds.
    pub fn decide_on_disk(&self, action: &Action, state: &State) -> Decision {
        let (kind, path) = match action {
            Action::Read(path) => (Kinds::READ, path),
            Action::Write(path) => (Kinds::WRITE, path),
            _ => return self.decide(action, state),
        };
        let path = self.roots.project.join(path);
        let judge = |path: &Path| self.decide_file(kind, path, self.content_of(path), state);
        let (spelled, real) = (judge(&collapse(&path, &path)), judge(&real_path(&path)));
        // A link from outside into the project is not refused for having no rule of its own.
        if spelled.rule.is_some() && spelled.verdict >= real.verdict {
            spelled
        } else {
            real
        }
    }

    fn content_of(&self, path: &Path) -> Content {
        if !self.is_named_key(&Spelled::new(path, false, &self.roots)) {
            return Content::Unknown;
        }
        match text::read_bytes(path, MAX_KEY_BYTES) {
            Ok(bytes) if crate::policy::secrets::holds_secret(&bytes) => Content::Secret,
            Ok(_) => Content::Harmless,
            Err(_) if path.is_dir() => Content::Harmless,
            Err(_) => Content::Unknown,
        }
    }
}

/// Where a path leads once its links are followed, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    // A link to a file that does not exist yet still says where a write would go.
    for _ in 0..40 {
        let Ok(target) = path.read_link() else { break };
        path = path.with_file_name(target);
    }
    let existing = path.ancestors().find_map(|above| {
        let rest = path.strip_prefix(above).ok()?;
        Some(collapse(&above.canonicalize().ok()?, rest))
    });
    existing.unwrap_or(path)
}
